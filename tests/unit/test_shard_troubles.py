"""What the status says, and what becomes of the job, when a shard is not ready or has lost its data."""

from dataclasses import replace

import pytest

from rallypoint_operator.diagnosis import Cause, Exit
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.conditions import find
from rallypoint_operator.gang.observed import Observed, Pod, WorkerJob, record
from rallypoint_operator.gang.store_state import StoreReports, store_ready
from rallypoint_operator.injection import decide as injection
from rallypoint_operator.injection.scene import Member, Scene
from rallypoint_operator.injection.workloads import Workload
from rallypoint_operator.lifecycle import decide as lifecycle
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.model import Store
from rallypoint_operator.spec.validation import parse_job
from support.observed import SHARD_SET
from support.rosters import T0, join, roster, worker
from support.specs import document

NOW = T0 + 100
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
RUNNING = {"running": {"startedAt": timestamp(NOW - 30)}}
BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}
OOM = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": timestamp(NOW - 31)}}
CRASH = {"terminated": {"exitCode": 1, "message": "cannot keep data", "finishedAt": timestamp(NOW - 31)}}


def shard(state=RUNNING, last=None, ready=False, since=NOW - 30, condition=None, node="node", **status):
    conditions = [{"type": "Ready", "status": str(ready)}, *filter(None, [condition])]
    status["conditions"] = [one | {"lastTransitionTime": timestamp(since)} for one in conditions]
    status["containerStatuses"] = [{"name": "shard", "state": state, "lastState": last}] if node else []
    metadata = {"name": "store-0", "uid": "0", "creationTimestamp": timestamp(T0)}
    metadata["ownerReferences"] = [{"uid": "set", "controller": True}]
    return record({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}, "status": status})


NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"}
TROUBLES = {
    "just killed": (shard(OOM), "OOMKilled", "more memory in store.resources"),
    "backing off": (shard(BACKING_OFF, OOM), "OOMKilled", "more memory in store.resources"),
    "loading its data again": (shard(RUNNING, OOM), "OOMKilled", "more memory in store.resources"),
    "crash loop": (shard(BACKING_OFF, CRASH), "Crashed", "exit code 1 (cannot keep data): see kubectl logs"),
    "long after a crash": (shard(RUNNING, OOM, since=NOW - 5), "Unhealthy", "check its node, node"),
    "no room": (shard(node=None, condition=NO_ROOM), "Unschedulable", "0/1 nodes): make room"),
    "gated": (shard(node=None), "NotScheduled", "scheduling gates"),
    "image": (shard({"waiting": {"reason": "ErrImagePull"}}), "ImagePull", "imagePullSecrets"),
    "secret": (shard({"waiting": {"reason": "CreateContainerConfigError"}}), "CannotStart", "ConfigError"),
    "volume": (shard({"waiting": {"reason": "ContainerCreating"}}), "Starting", "slow to start on node"),
    "evicted": (shard(condition=EVICTED), "Disrupted", "EvictionByEvictionAPI"),
    "node pressure": (
        shard({}, phase="Failed", reason="Evicted", message="low disk"),
        "Disrupted",
        "low disk",
    ),
}


@pytest.mark.parametrize("name", TROUBLES)
def test_every_reason_for_which_a_shard_is_not_ready_is_named(name):
    pod, reason, words = TROUBLES[name]
    ready = store_ready(Observed(shard_set=SHARD_SET, shards=[pod]), now=NOW)
    assert (ready.holds, ready.reason) == (False, reason)
    assert "shard store-0" in ready.message
    assert words in ready.message


@pytest.mark.parametrize("name", ["gated", "volume"])
def test_a_shard_that_is_only_starting_is_no_news(name):
    assert (
        store_ready(Observed(shard_set=SHARD_SET, shards=[TROUBLES[name][0]]), now=T0 + 5).reason
        == "ShardsNotReady"
    )


WELL = shard(ready=True)
GONE = replace(shard(condition=EVICTED), uid="old", gone=True)
REFUSED = Exit(NOW, 1, last_words="DistNetworkError: Failed to recv, got 0 bytes")
OLD_REFUSAL = "RuntimeError: rallypoint: the store cannot serve this job any more: data was lost"
MET = roster([0, 1], joins=[join(2, sealed_at=T0 + 20)])
HALF = roster([0], joins=[join(2, missing=[1])])


def reports(seen=None, generation=0, **status):
    status = {"backlog": 65535, "attempt": generation, "lost": False, "data_lost": False} | status
    return StoreReports({"store-0": status}, seen)


def pods(*states):
    common = {"kind": "Pod", "component": "worker", "attempt": 0, "owner_uid": "job"}
    return [Pod(**common, name=one.name, uid=one.name, state=one, ended=one.failed) for one in states]


BOTH = pods(worker(0), worker(1))


def own_job(status, workers, told, shards=(WELL,), now=NOW):
    job = WorkerJob(kind="Job", name="job", uid="job", component="worker", attempt=0, role="worker", pods=2)
    status = status or {"phase": "Pending", "attempt": 0, "launchTime": timestamp(T0)}
    observed = Observed([job], workers, SHARD_SET, list(shards))
    return lifecycle.decide(Facts(parse_job(document()), status, observed, now, told))


def injected(status, workers, told, shards=(WELL,), now=NOW):
    members = {pod.uid: Member(Store(), 1) for pod in workers}
    observed = Observed([], workers, SHARD_SET, list(shards))
    return injection.decide(Scene(Workload({"worker": 2}), members, observed, status or {}, now, told))


def conditions(plan):
    return {one["type"]: one["status"] for one in plan.status["conditions"]}


@pytest.mark.parametrize(
    ("workers", "seen"),
    [
        (pods(worker(0), worker(1, started=None, obstacle=Cause.STARTING)), HALF),
        (pods(worker(0), worker(1, started=None, obstacle=Cause.STARTING)), None),
        (pods(worker(0)), None),
        (BOTH, HALF),
        (pods(worker(0, failure=replace(REFUSED, at=NOW - 10)), worker(1)), None),
        (pods(worker(0, failure=Exit(NOW - 10, 1, last_words=OLD_REFUSAL)), worker(1)), None),
    ],
    ids=[
        "a pod is late",
        "and the roster is lost too",
        "a pod is missing",
        "a rank is late",
        "a join was refused",
        "on a PyTorch without DistStoreError",
    ],
)
@pytest.mark.parametrize(("shards", "cause"), [([WELL], "StoreLost"), ([GONE, WELL], "Disruption")])
def test_a_loss_before_the_ranks_have_met_restarts_at_once_and_blames_no_rank(workers, seen, shards, cause):
    status = own_job(None, workers, reports(seen, data_lost=True), shards).status
    assert (status["restartsByCause"], status["restarts"]) == ({cause: 1}, cause == "StoreLost")
    assert (status["firstFailure"]["reason"], status["firstFailure"].get("pod")) == (cause, None)
    assert find(status, "StoreIntact")["status"] == "True"


def test_a_loss_in_an_earlier_attempt_ends_nothing():
    plan = own_job({"attempt": 0, "launchTime": timestamp(T0)}, [], reports(generation=-1, data_lost=True))
    assert (plan.status["attempt"], "StoreIntact" in conditions(plan)) == (0, False)


@pytest.mark.parametrize("decide", [own_job, injected])
@pytest.mark.parametrize(
    "seen",
    [MET, roster([]), roster([0, 1], first_arrival_at=T0 + 10), roster([0, 1])],
    ids=["joined", "no hook", "no fixed world", "never joins"],
)
def test_a_job_that_runs_goes_on_and_its_status_forgets_nothing(decide, seen):
    before = plan = decide(None, BOTH, reports(seen))
    events = []
    away = [(StoreReports(), [GONE]), (reports(generation=None), [GONE, WELL])]
    for told, shards in [*away, *[(reports(data_lost=True), [WELL])] * 2]:
        plan = decide(plan.status, BOTH, told, shards)
        events += [event.reason for event in plan.events]
        assert (plan.status["attempt"], plan.status["phase"]) == (0, before.status["phase"])
        if plan.status["phase"] == "Running":
            assert (plan.status["ranks"], plan.status.get("missing")) == (before.status["ranks"], None)
            assert find(plan.status, "HookActive") == find(before.status, "HookActive")
    assert conditions(plan).items() >= {"StoreReady": "True", "StoreIntact": "False"}.items()
    assert conditions(plan)["RendezvousComplete"] == conditions(before)["RendezvousComplete"]
    assert "shard store-0 lost its data" in plan.status["message"]
    assert "StoreLost" in events


@pytest.mark.parametrize(
    ("failure", "told", "shards", "cause"),
    [
        (Exit(NOW, 1), reports(lost=True), [WELL], "Disruption"),
        (REFUSED, reports(data_lost=True), [WELL], "Disruption"),
        (REFUSED, StoreReports(), [shard(node=None, condition=NO_ROOM)], "Disruption"),
        (Exit(NOW, 1, last_words="ValueError: bad batch"), reports(data_lost=True), [WELL], "WorkerFailed"),
    ],
    ids=["a key", "a second init", "the shard finds no node", "its own bug"],
)
def test_hours_after_an_eviction_only_a_rank_that_needs_the_store_restarts_for_free(
    failure, told, shards, cause
):
    evicted = own_job(own_job(None, BOTH, reports(MET)).status, BOTH, StoreReports(), [GONE])
    failed = pods(worker(0, failure=failure), worker(1))
    assert own_job(evicted.status, failed, told, shards, NOW + 7200).status["restartsByCause"] == {cause: 1}


def test_a_job_that_has_not_joined_is_blamed_for_its_own_bug_hours_after_a_loss():
    plan = own_job(None, BOTH, reports(roster([0, 1])))
    plan = own_job(plan.status, BOTH, reports(data_lost=True), [GONE, WELL])
    assert plan.status["phase"] == "Rendezvous"
    failed = pods(worker(0, failure=Exit(NOW + 7200, 1, last_words="ValueError: bad batch")), worker(1))
    status = own_job(plan.status, failed, reports(data_lost=True), now=NOW + 7200).status
    assert status["restartsByCause"] == {"WorkerFailed": 1}
    assert "ValueError: bad batch" in status["firstFailure"]["message"]


def test_an_eviction_that_cost_no_data_does_not_excuse_a_later_loss():
    plan = own_job(None, BOTH, reports(MET), [GONE, WELL])
    plan = own_job(plan.status, BOTH, reports(MET))
    plan = own_job(plan.status, pods(worker(0, failure=REFUSED), worker(1)), reports(lost=True))
    assert plan.status["restartsByCause"] == {"StoreLost": 1}


@pytest.mark.parametrize(("shards", "cause"), [([WELL], "StoreLost"), ([GONE, WELL], "Disruption")])
def test_an_injected_workloads_restart_is_put_down_to_the_store_although_that_was_renewed(shards, cause):
    failed = pods(worker(0, failure=REFUSED), worker(1, failure=REFUSED))
    plan = injected(None, BOTH, reports(MET))
    plan = injected(plan.status, BOTH, reports(data_lost=True), shards)
    for later in 2, 3:
        plan = injected(plan.status, failed, reports(generation=1), shards, NOW + later)
        assert (plan.status["firstFailure"]["reason"], plan.status["firstFailure"].get("pod")) == (
            cause,
            None,
        )
        told = [
            plan.status["message"],
            plan.status["timeline"][-1]["failure"],
            *(e.message for e in plan.events),
        ]
        assert not any("crashed" in words for words in told)
    assert find(plan.status, "StoreIntact")["reason"] == "Renewed"
    fresh = pods(*(worker(index, created=NOW + 5) for index in (0, 1)))
    assert injected(plan.status, fresh, reports(generation=1), now=NOW + 6).status["restartsByCause"] == {
        cause: 1
    }


@pytest.mark.parametrize("decide", [own_job, injected])
def test_a_shard_that_was_oom_killed_gets_an_event_even_if_it_is_back(decide):
    plan = decide(None, BOTH, reports(MET), [shard(RUNNING, OOM, ready=True)])
    [event] = [event for event in plan.events if event.reason == "ShardFailed"]
    assert "store-0 was OOM-killed" in event.message
