"""What an owner says of its gang, and what the operator then does with the store."""

from dataclasses import replace

import pytest

from rallypoint_contracts.status import Phase
from rallypoint_operator.control.mirror import Mirror
from rallypoint_operator.diagnosis.workers import Exit, Worker
from rallypoint_operator.gang.observed import Observed, Pod, ShardSet
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.injection import placement
from rallypoint_operator.injection.decide import LINGER_SECONDS, decide
from rallypoint_operator.injection.scene import Member, Scene
from rallypoint_operator.injection.workloads import READERS, Workload
from rallypoint_operator.names import COMPONENT_LABEL, ROLE_LABEL
from rallypoint_operator.spec.model import Store
from support.admissions import indexed_pod
from support.injected import example

T0 = 1_800_000_000
TWO = Workload({"worker": 2})


def pod(index, created=T0, failed_at=None, role="worker", **fields):
    name, failure = f"pod-{index}-{created}", Exit(failed_at, 3) if failed_at else None
    state = Worker(name, role, index if role else 0, created=created, started=created + 1, failure=failure)
    common = {"kind": "Pod", "name": name, "uid": name, "component": "worker", "attempt": 0}
    return Pod(**common, owner_uid="owner", state=state, **{"ended": bool(failed_at)} | fields)


def plan(pods, now, after=None, workload=TWO, shards=None, **scene):
    counts = shards or [1] * len(pods)
    members = {one.uid: Member(Store(), count) for one, count in zip(pods, counts, strict=True)}
    common = {"kind": "StatefulSet", "name": "store", "uid": "store", "component": "shard", "attempt": 0}
    observed = Observed(workers=pods, shard_set=ShardSet(**common, replicas=1, image="any", tuned=False))
    return decide(Scene(workload, members, observed, after.status if after else {}, now, **scene))


def test_attempt_ends_only_when_every_pod_has_been_replaced():
    first = plan([pod(0), pod(1, failed_at=T0 + 5)], T0 + 6)
    assert "crashed" in first.status["message"]
    partly = plan([pod(0), pod(1, failed_at=T0 + 5), pod(1, T0 + 15)], T0 + 17, first)
    assert partly.status["attempt"] == 0
    assert "crashed" not in partly.status["message"]
    pods = [pod(0, failed_at=T0 + 20), pod(1, failed_at=T0 + 5), pod(1, T0 + 15), pod(0, T0 + 30)]
    second = plan(pods, T0 + 31, partly)
    assert (second.status["attempt"], second.status["restartsByCause"]) == (1, {"WorkerFailed": 1})
    assert second.status["firstFailure"]["attempt"] == 0
    assert plan(pods, T0 + 32, second).status == second.status


def kept(index, attempt, started=T0 + 1, failed_at=None):
    """A pod whose containers JobSet restarts in place."""
    one = pod(index, failed_at=failed_at, ended=False, in_place_attempt=attempt)
    return replace(one, state=replace(one.state, started=started, restarted=started > (failed_at or T0 + 1)))


def test_job_sets_restart_in_place_is_a_new_attempt_once_every_pod_has_reached_it():
    step = plan([kept(0, 0), kept(1, 0, failed_at=T0 + 50)], T0 + 51)
    step = plan([kept(0, 0), kept(1, 1, T0 + 52, T0 + 50)], T0 + 53, step)
    assert step.status["attempt"] == 0
    again = [kept(0, 1, T0 + 55, T0 + 54), kept(1, 1, T0 + 52, T0 + 50)]
    step = plan(again, T0 + 56, step)
    assert (step.status["attempt"], step.status["restartsByCause"]) == (1, {"WorkerFailed": 1})
    assert [(entry["attempt"], entry["rank"]) for entry in step.status["history"]] == [(0, 1)]
    assert step.status["firstFailure"]["attempt"] == 0
    assert "NoPod" not in [group["cause"] for group in step.status["missing"]]
    assert plan(again, T0 + 57, step).status == step.status

    unseen = plan([kept(0, 4, T0 + 99, T0 + 98), kept(1, 4, T0 + 99, T0 + 97)], T0 + 100, step)
    assert (unseen.status["attempt"], unseen.status["restartsByCause"]) == (4, {"WorkerFailed": 4})


def test_a_job_set_that_recreates_its_pods_and_then_numbers_them_has_restarted_once():
    step = plan([kept(0, 0), kept(1, 0, failed_at=T0 + 50)], T0 + 51)
    for number in None, 1:
        step = plan([pod(index, T0 + 60, in_place_attempt=number) for index in (0, 1)], T0 + 62, step)
        assert step.status["attempt"] == 1


@pytest.mark.parametrize("phase", [Phase.SUCCEEDED, Phase.FAILED, Phase.SUSPENDED])
def test_store_stays_until_the_last_pod_of_a_stopped_workload_has_ended(phase):
    stopped, running = replace(TWO, stopped=phase), plan([pod(0), pod(1)], T0 + 2)
    assert running.store == "provide"
    stopping = plan([pod(0, ended=True), pod(1, deleting=True)], T0 + 9, running, stopped)
    assert (stopping.status["phase"], stopping.store) == (phase, "leave")
    assert plan([pod(0, ended=True), pod(1, gone=True)], T0 + 10, stopping, stopped).store == "release"


def test_store_lingers_while_more_pods_may_come():
    idle = plan([], T0 + 5, plan([pod(0), pod(1)], T0 + 2))
    assert idle.store == "leave"
    assert plan([], T0 + 5 + LINGER_SECONDS, idle).store == "release"


def test_owner_of_an_unknown_kind_has_stopped_once_its_pods_have_long_ended():
    opaque, failed = Workload(opaque=True), [pod(0, role="", failed_at=T0 + 4)]
    running = plan([pod(0, role="")], T0 + 2, workload=opaque)
    for pods, phase in (failed, Phase.FAILED), ([], Phase.SUSPENDED):
        over = plan(pods, T0 + 5 + LINGER_SECONDS, plan(pods, T0 + 5, running, opaque), opaque)
        assert (over.status["phase"], over.store) == (phase, "release")
        again = plan([pod(0, T0 + 99, role="")], T0 + 100, over, opaque)
        assert (again.status["attempt"], again.store) == (1, "provide")


def test_pods_that_disagree_on_the_shards_are_told_and_a_new_count_replaces_the_store():
    mixed = plan([pod(0), pod(1)], T0 + 2, shards=[1, 3])
    assert "some pods ask for 1 shard and others for 3" in mixed.status["message"]
    assert [event.reason for event in mixed.events] == ["ShardCountMismatch"]
    assert mixed.store == "provide"
    assert plan([pod(0), pod(1)], T0 + 2, shards=[3, 3]).store == "release"


def test_refusal_that_the_pods_own_job_met_is_the_reason_for_a_missing_pod():
    mirror, body = Mirror(), indexed_pod(name="set-gpu-0-0", uid="child-job")
    body["metadata"] |= {"namespace": "team", "uid": "pod", "resourceVersion": "1"}
    body["metadata"]["labels"] = {COMPONENT_LABEL: "worker", ROLE_LABEL: "worker"}
    key = mirror.note(body)
    mirror.note_rejection({"involvedObject": {"uid": "child-job"}, "message": "exceeded quota"})
    assert (
        "not created yet (exceeded quota)"
        in decide(Scene(TWO, {}, mirror.observed(key), {}, T0)).status["message"]
    )


def test_store_gets_the_priority_of_its_pods():
    body = indexed_pod()
    body["spec"]["priorityClassName"] = "urgent"
    assert Member.of(body).priority_class == "urgent"


def test_lost_data_is_reported():
    lost = plan(
        [pod(0), pod(1)],
        T0 + 2,
        reports=StoreReports({"store-0": {"lost": True, "attempt": 0, "backlog": 1}}),
    )
    assert [event.reason for event in lost.events] == ["StoreLost"]


def test_pods_without_numbers_are_counted_against_their_owner():
    status = plan([pod(0, role=""), pod(1, role="")], T0 + 2, workload=Workload(unnumbered=3)).status
    assert status["ranks"]["expected"] == 3
    assert [group["podCount"] for group in status["missing"] if group["cause"] == "NoPod"] == [1]


def test_pod_that_a_smaller_size_removes_is_no_failure():
    status = plan([pod(0), pod(1), pod(2, failed_at=T0 + 5, deleting=True)], T0 + 6).status
    assert "firstFailure" not in status


@pytest.mark.parametrize(
    ("name", "roles", "spec", "failed"),
    [
        ("job", {"worker": 2}, {"suspend": True}, True),
        ("statefulset", {"worker": 2}, {"replicas": 0}, False),
        ("jobset", {"workers-0": 1, "workers-1": 1}, {"suspend": True}, True),
        ("pytorchjob", {"master": 1, "worker": 1}, {"runPolicy": {"suspend": True}}, True),
    ],
)
def test_owner_gives_roles_suspension_and_failure(name, roles, spec, failed):
    body = example(name)[-1]
    owner = placement.Owner(body["apiVersion"], body["kind"], name, "uid")
    read = READERS[owner.type][1]
    assert read(body, owner) == Workload(roles)
    assert read(body | {"spec": body["spec"] | spec}, owner).stopped is Phase.SUSPENDED
    status = {"conditions": [{"type": "Succeeded", "status": "False"}, {"type": "Failed", "status": "True"}]}
    assert read(body | {"status": status}, owner).stopped is (Phase.FAILED if failed else None)


@pytest.mark.parametrize(
    ("phase", "stopped"), [("Restarting", None), ("Aborted", Phase.SUSPENDED), ("Terminated", Phase.FAILED)]
)
def test_volcano_phases(phase, stopped):
    body = example("volcano")[-1] | {"status": {"state": {"phase": phase}}}
    body["spec"]["tasks"].reverse()
    workload = READERS[placement.VOLCANO_JOB][1](body, None)
    assert (list(workload.roles), workload.stopped) == (["master", "worker"], stopped)
