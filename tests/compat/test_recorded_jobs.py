"""The current operator, given the release's rosters and the statuses that the release's operator left."""

import json

import pytest

from compat import internals
from compat.recordings import ROSTERS, STATUSES, recorded, without_additions
from compat.scenes import PASSES, Scene

each_state = pytest.mark.parametrize("state", PASSES)


def assert_as_released(current, released):
    assert without_additions(json.loads(json.dumps(current)), released) == released


def opened(outcome):
    """With the JSON in the ConfigMap read."""
    data = {name: json.loads(text) for name, text in outcome["stored"]["data"].items()}
    return outcome | {"stored": outcome["stored"] | {"data": data}}


def take_out_the_loss(status):
    """The release had no condition for it."""
    (intact,) = [one for one in status["conditions"] if one["type"] == "StoreIntact"]
    assert (intact["status"], intact["reason"]) == ("False", "DataNeeded")
    status["conditions"].remove(intact)
    return intact["message"]


@each_state
def test_the_releases_roster_gets_the_same_diagnosis(state):
    released, before = recorded("diagnoses"), PASSES[state]
    diagnosis = Scene.of(state, ROSTERS, STATUSES).diagnosis(released[before]["status"] if before else {})
    assert_as_released(diagnosis, released[state])


@each_state
def test_a_distributed_job_carries_on_from_the_releases_status(state):
    released, before = recorded("job-passes"), PASSES[state]
    outcome = internals.job_pass(Scene.of(state, ROSTERS, STATUSES), before and released[before]["stored"])
    if state == "lost":
        loss = take_out_the_loss(outcome["stored"])
        assert outcome["events"].pop() == {"type": "Warning", "reason": "StoreLost", "message": loss}
        released[state]["stored"]["message"] += f"; warning: {loss}"
    assert_as_released(outcome, released[state])


@each_state
def test_an_injected_job_carries_on_from_the_releases_config_map(state):
    released, before = recorded("injected-passes"), PASSES[state]
    outcome = internals.injected_pass(
        Scene.of(state, ROSTERS, STATUSES), before and released[before]["stored"]
    )
    outcome = opened(outcome)
    if state == "lost":
        take_out_the_loss(outcome["stored"]["data"]["status.json"])
    assert_as_released(outcome, opened(released[state]))
