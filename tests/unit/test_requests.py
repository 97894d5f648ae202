"""A restart or a retry that is asked for, and going on with an edited spec."""

from dataclasses import replace

import pytest

from rallypoint_operator.diagnosis import Worker
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.observed import Observed, Pod, WorkerJob
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.validation import parse_job
from support.observed import SHARD_SET
from support.specs import document, role

NOW = 1_000_000
THEN = timestamp(NOW - 60)
OF_ATTEMPT = {"component": "worker", "attempt": 1}
JOB = WorkerJob(kind="Job", name="job-1", uid="job", role="worker", pods=1, **OF_ATTEMPT)
STATE = Worker("pod", "worker", 0, "node", started=NOW - 50)
POD = Pod(kind="Pod", name="pod", uid="pod", owner_uid="job", state=STATE, running=True, **OF_ATTEMPT)
RUNNING = {
    "phase": "Running",
    "attempt": 1,
    "restarts": 1,
    "shards": 1,
    "launchTime": THEN,
    "startTime": THEN,
}
HISTORY = [{"attempt": 1, "time": THEN, "cause": "WorkerFailed"}]
FAILED = RUNNING | {
    "phase": "Failed",
    "completionTime": THEN,
    "history": HISTORY,
    "failureTally": {"streak": 2},
    "conditions": [{"type": "Failed", "status": "True"}],
}


def plan(status, observed=None, **spec):
    return decide(Facts(parse_job(document(**spec)), status, observed or Observed(), NOW))


@pytest.mark.parametrize("strategy", ["Recreate", "InPlace"])
def test_a_restart_is_served_once_and_is_neither_counted_nor_blamed(strategy):
    gang = Observed([replace(JOB, supervised=strategy == "InPlace")], [POD], SHARD_SET)
    spec = {"restartToken": "a", "maxRestarts": 1, "restartStrategy": strategy}
    first = plan(RUNNING, gang, **spec)
    assert {"phase": "Restarting", "attempt": 2, "restarts": 1}.items() <= first.status.items()
    assert not first.status.keys() & {"firstFailure", "history", "restartsByCause"}
    assert [(event.type, event.reason) for event in first.events] == [("Normal", "RestartRequested")]
    second = plan(first.status, gang, **spec)
    assert (second.status["attempt"], second.delete) == (2, gang.jobs)


def test_a_first_token_and_a_removed_one_restart_nothing():
    assert {"attempt": 0, "restartToken": "a"}.items() <= plan({}, restartToken="a").status.items()
    served = RUNNING | {"restartToken": "a"}
    assert plan(served, Observed([JOB], [POD], SHARD_SET), nodes=1).status["attempt"] == 1
    assert plan(FAILED | {"restartToken": "a"}).status["phase"] == "Failed"


def test_a_restart_cuts_a_back_off_short_and_keeps_a_place_in_a_queue():
    waiting = {"phase": "Restarting", "attempt": 2, "restarts": 2, "nextAttemptTime": timestamp(NOW + 500)}
    assert not plan(waiting).launch
    asked = plan(waiting, restartToken="a")
    assert (asked.launch, asked.status["attempt"]) == (True, 2)
    queued = plan(RUNNING | {"phase": "Pending"}, Observed([replace(JOB, held=True)]), restartToken="a")
    assert (queued.status["attempt"], queued.status["restartToken"], queued.delete) == (1, "a", ())


def test_a_retry_clears_the_old_children_away_and_keeps_the_history():
    spec = {"restartToken": "a", "store": {"shards": 3}, "ttlSecondsAfterFinished": 1}
    stopping = plan(FAILED, Observed([JOB], [POD], SHARD_SET), **spec)
    assert (stopping.delete, stopping.store, stopping.expired) == ([JOB], "leave", False)
    assert plan(FAILED, Observed(shard_set=SHARD_SET), **spec).store == "release"
    status = plan(FAILED, **spec).status
    expected = {"phase": "Pending", "attempt": 2, "restarts": 0, "shards": 3, "history": HISTORY}
    assert expected.items() <= status.items()
    assert not (status.keys() & {"completionTime", "failureTally"} or status["conditions"])
    assert plan(status, **spec).launch


def test_a_resumed_job_never_gets_the_store_of_its_old_spec():
    no_command = {"type": "RestartsInPlace", "status": "False", "reason": "NoPython"}
    suspended = RUNNING | {"phase": "Suspended", "conditions": [no_command]}
    waiting = plan(suspended, Observed(shard_set=SHARD_SET), store={"shards": 2})
    assert (waiting.status["phase"], waiting.store) == ("Suspended", "release")
    status = plan(suspended, store={"shards": 2}).status
    assert (status["phase"], status["shards"]) == ("Pending", 2)
    assert "RestartsInPlace" not in [one["type"] for one in status["conditions"]]


def test_a_failed_job_may_lose_the_role_that_its_pods_still_have():
    gang = Observed([replace(JOB, supervised=True)], [POD])
    assert plan(FAILED, gang, restartStrategy="InPlace", roles=[role("other")]).status["phase"] == "Failed"


@pytest.mark.parametrize("strategy", ["InPlace", "Recreate"])
def test_a_job_that_failed_in_place_keeps_its_pods_whatever_its_strategy_becomes(strategy):
    gang = Observed([replace(JOB, attempt=0, supervised=True, stopped=True)])
    assert not plan(FAILED, gang, restartStrategy=strategy).delete
