"""What the diagnosis says when the store or a sidecar has stopped telling."""

from dataclasses import replace

import pytest

from rallypoint.local.children import LocalProcess
from rallypoint.local.watch import Watch
from rallypoint_contracts import journal
from rallypoint_operator.diagnosis import Exit, diagnose
from rallypoint_operator.worker_env import JobShape
from rallypoint_registrar.registrar import Registrar
from support.gangs import Gang
from support.rosters import T0

NOW = T0 + 60


def after_the_loss(gang, how):
    gang.registrar = Registrar(0)
    if how == "sidecars are back":
        for pod, node in enumerate(gang.nodes):
            gang.send(pod, journal.Up(NOW + 1, node, "host"))
    return replace(gang.seen(), roster=None) if how == "absent" else gang.seen()


@pytest.mark.parametrize("problem", [None, "shard 0 lost its data"])
@pytest.mark.parametrize("how", ["absent", "empty", "sidecars are back"])
@pytest.mark.parametrize("world", ["fixed", "none"])
def test_a_running_job_whose_store_lost_its_data_still_runs(world, how, problem):
    gang = Gang("numbered", 3)
    gang.join(range(3) if world == "fixed" else [0])
    if world == "none":
        gang.send(0, journal.Released([gang.ticket(0)]))
    result = diagnose(gang.seen(), {}, NOW)
    assert (result.running, result.hook.holds) == (True, True)
    ranks, lost = result.status["ranks"], replace(after_the_loss(gang, how), store_problem=problem)
    for later in 10, 100:
        result = diagnose(lost, result.status, NOW + later)
        assert (result.running, result.hook.holds, result.failure, result.events) == (True, None, None, [])
        assert (result.status["ranks"], result.status.get("missing")) == (ranks, None)
        assert "hook" not in result.status["message"]
        assert (problem or "") in result.status["message"]


@pytest.mark.parametrize("how", ["absent", "empty"])
def test_ranks_that_were_waiting_are_not_accused_when_the_store_stops_telling(how):
    gang = Gang("numbered", 3)
    gang.join(range(2))
    before = diagnose(gang.seen(), {}, NOW)
    result = diagnose(after_the_loss(gang, how), before.status, NOW + 10)
    assert (result.running, result.hook.holds) == (False, None)
    assert result.status["message"].endswith("started, but the store has not reported")


def test_a_job_that_never_had_the_hook_is_still_told_so_at_its_end():
    gang = Gang("numbered", 2, unhooked=range(2))
    assert diagnose(gang.seen(), {}, NOW).hook.reason == "NotLoaded"
    for pod in range(2):
        gang.send(pod, journal.Down(NOW))
        gang.workers[pod] = replace(gang.workers[pod], succeeded=True)
    assert diagnose(gang.seen(), {}, NOW).hook.reason == "NotLoaded"


@pytest.mark.parametrize("froze", ["before Python started", "while its rank waited"])
def test_a_silent_sidecar_is_the_cause_of_its_missing_ranks(froze):
    early = froze == "before Python started"
    gang = Gang("numbered", 3, unhooked=[1] * early)
    gang.join([0, 2] if early else [0, 1])
    gang.fall_silent(1)
    result = diagnose(gang.seen(rendezvous_timeout=1), {}, NOW)
    group = result.status["missing"][0]
    assert (group["cause"], group["ranks"], result.verdict["rank"]) == ("StoreUnreachable", "1", 1)
    assert group["message"].endswith("cannot reach the store (its sidecar does not answer)")
    assert result.hook.holds


def test_a_silent_sidecar_of_a_running_job_is_a_warning_while_it_lasts():
    gang = Gang("numbered", 2)
    gang.join(range(2))
    gang.fall_silent(1)
    result = diagnose(gang.seen(), {}, NOW)
    assert "warning: pod pod-worker-1 on node host: its sidecar does not answer" in result.status["message"]
    assert "SidecarSilent" in [event.reason for event in result.events]
    assert "findings" not in diagnose(gang.seen(store_problem="shard 0 is down"), {}, NOW).status
    gang.send(1)
    assert diagnose(gang.seen(), result.status, NOW).status["message"] == "all 2 ranks joined"


@pytest.mark.parametrize(
    ("words", "blamed"), [("", True), ("DistStoreError: wait timeout", True), ("KeyError: 'lr'", False)]
)
def test_a_rank_that_fails_behind_a_silent_sidecar(words, blamed):
    gang = Gang("numbered", 2)
    gang.join(range(2))
    gang.fall_silent(1)
    gang.workers[1] = replace(gang.workers[1], failure=Exit(NOW, 1, last_words=words))
    failure = diagnose(gang.seen(), {}, NOW).failure
    assert (failure["reason"], failure["rank"]) == ("Crashed", 1)
    assert failure["message"].endswith("lost the store, since its sidecar does not answer") == blamed


@pytest.mark.parametrize(("joined", "code"), [(True, 42), (False, 1)], ids=["after init", "before the hook"])
@pytest.mark.parametrize("comes", [True, False])
def test_run_waits_briefly_for_last_words_that_an_exit_has_overtaken(joined, code, comes):
    gang = Gang("numbered", 1, unhooked=() if joined else [0])
    if joined:
        gang.join([0])
    watch = Watch(JobShape(gang.roles, "127.0.0.1", 1), [LocalProcess(None, T0, NOW, code)], 600)
    assert watch.step(gang.seen().roster, NOW + 0.1).exit_code is None
    if comes:
        ending = {"node": gang.nodes[0], "pid": 7, "at": NOW - 0.1, "how": "raised", "code": code}
        ending |= {"text": "KeyError: 1", "place": "train.py:9"} | ({"rank": 0} if joined else {})
        gang.send(0, journal.Parted([ending]))
    step = watch.step(gang.seen().roster, NOW + (0.2 if comes else 2))
    assert (step.exit_code, "train.py:9" in step.lines[-1]) == (code, comes)


def test_run_says_once_that_its_only_sidecar_does_not_answer():
    gang, nodes = Gang("numbered", 2), [LocalProcess(None, T0), LocalProcess(None, T0)]
    gang.join(range(2))
    watch = Watch(JobShape(gang.roles, "127.0.0.1"), nodes, 600)
    assert watch.step(gang.seen().roster, NOW, "sidecar 0").lines == []
    said = [watch.step(None, NOW + later, "sidecar 0").lines for later in (2, 6, 8)]
    assert said == [[], ["sidecar 0 does not answer"], []]
    nodes[1].code, nodes[1].ended_at = 1, NOW + 9
    [line] = watch.step(None, NOW + 9, "sidecar 0").lines
    assert line.startswith("sidecar 0 does not answer, and then rank 1 ")


@pytest.mark.parametrize(("expected", "advised"), [(3, True), (2, False)])
def test_nnodes_is_suspected_only_if_it_exceeds_the_job(expected, advised):
    gang = Gang("numbered", 2)
    gang.launch(range(2), expected)
    assert ("--nnodes" in diagnose(gang.seen(), {}, NOW).status["message"]) == advised
