"""The examples for other job APIs, with their controllers played by tests/support/controllers.py."""

import json

import pytest

from rallypoint_operator.gang.conditions import is_true
from support import controllers
from support.cluster import Namespace, eventually
from support.injected import COUNTS, Injected, example

JOB_SETS, PYTORCH_JOBS, VOLCANO_JOBS, LEADER_WORKER_SETS = controllers.CRDS
LAST_RANK_IS_LATE = f"if RANK == 1:\n    pause(); os.remove('/tmp/proceed')\n{COUNTS}"


def condition(kind):
    return {"conditions": [{"type": kind, "status": "True"}]}


# The resource, the worker container, rank 1's pod, and the status that says that the workload has finished.
BATCH = {
    "jobset": (JOB_SETS, "main", "jobset-workers-1-0-", condition("Completed")),
    "trainjob": (JOB_SETS, "node", "trainjob-node-0-1-", condition("Completed")),
    "pytorchjob": (PYTORCH_JOBS, "pytorch", "pytorchjob-worker-0", condition("Succeeded")),
    "volcano": (VOLCANO_JOBS, "main", "volcano-worker-0", {"state": {"phase": "Completed"}}),
}
TARGETS = {"jobset": "jobset", "trainjob": "trainjob", "pytorchjob": "pytorchjob", "volcano": "vcjob"}


@pytest.fixture(scope="module")
def _crds():
    cluster = Namespace("default")
    real = cluster.kubectl("get", "crd", "-l", f"!{controllers.STAND_IN}", "-o", "name").stdout
    if any(name in real for name in controllers.CRDS):
        pytest.skip("this cluster has one of the real controllers")
    cluster.apply(*map(controllers.stand_in_crd, controllers.CRDS))
    cluster.kubectl("wait", "--for=condition=Established", "crd", *controllers.CRDS, "--timeout=120s")
    yield
    cluster.kubectl("delete", "crd", *controllers.CRDS, "--wait=false")


@pytest.fixture(scope="module")
def started(_crds, namespace):
    for system in BATCH:
        getattr(controllers, system)(namespace, LAST_RANK_IS_LATE)
    return namespace


def patch(namespace, resource, name, **changes):
    namespace.kubectl("patch", resource, name, "--type=merge", "-p", json.dumps(changes))


@pytest.mark.parametrize("system", BATCH)
def test_missing_rank_is_named_and_then_all_meet_in_one_store(started, system):
    resource, container, late, _ = BATCH[system]
    gang = Injected(started, system, container)
    status = gang.wait(
        lambda status: status.get("ranks", {}).get("joined") and is_true(status, "StoreReady"),
        phase="Rendezvous",
    )
    assert status["ranks"] == {"joined": 1, "expected": 2, "missing": "1"}
    assert status["message"].startswith(f"waiting for rank 1: pod {late}")
    assert f"waiting for rank 1: pod {late}" in gang.shown(f"{TARGETS[system]}/{system}")

    uid = started.kubectl("get", resource, system, "-o", "jsonpath={.metadata.uid}").stdout
    (shard_set,) = gang.children("StatefulSet")
    assert [owner["uid"] for owner in shard_set["metadata"]["ownerReferences"]] == [uid]
    gang.wait_for_logs("paused", pods=1, container=container)
    gang.proceed(gang.workers()[1], container=container)
    assert gang.counts() == ["count 1", "count 2"]
    assert gang.event("RendezvousComplete")["involvedObject"]["uid"] == uid

    gang.proceed(container=container)
    patch(started, resource, system, status=BATCH[system][3])
    gang.wait(phase="Succeeded", attempt=0)
    gang.wait_for_release()
    started.kubectl("delete", resource, system)


def test_job_set_that_is_resumed_under_the_same_labels_sees_no_earlier_keys(_crds, new_namespace):
    gang = Injected(new_namespace(), "jobset")
    jobs = controllers.jobset(gang.namespace, COUNTS)
    assert gang.counts() == ["count 1", "count 2"]
    earlier, shards = gang.worker_uids(), gang.shard_uids()
    gang.namespace.kubectl("delete", "jobs", "--all", "--cascade=foreground")
    gang.namespace.apply(*jobs)
    assert gang.counts(other_than=earlier) == ["count 1", "count 2"]
    assert gang.shard_uids() == shards
    gang.namespace.remove()


def test_each_group_of_a_leader_worker_set_has_its_own_store(_crds, namespace):
    controllers.leaderworkerset(namespace, COUNTS)
    first, second = (Injected(namespace, f"serving-{index}") for index in range(2))
    for group in first, second:
        assert group.counts() == ["count 1", "count 2"]
        group.wait(phase="Running")
    assert first.shown("lws/serving").count("all 2 ranks joined") == 2
    assert first.event("RendezvousComplete", on="serving")["involvedObject"]["kind"] == "LeaderWorkerSet"

    patch(namespace, LEADER_WORKER_SETS, "serving", spec={"replicas": 1})
    namespace.patch("StatefulSet", "serving", {"spec": {"replicas": 1}})
    eventually(lambda: not second.children("Pod") and not second.status(), "the second group's store to go")
    assert first.status()["phase"] == "Running"
    eventually(lambda: not second.children("Secret"), "the second group's password to go")
    assert len(first.children("Secret")) == 1

    earlier = first.worker_uids()
    namespace.kubectl("delete", LEADER_WORKER_SETS, "serving")
    for group in first, second:
        group.wait_until_nothing_is_left()
    controllers.leaderworkerset(namespace, COUNTS)
    assert first.counts(other_than=earlier) == ["count 1", "count 2"]
    namespace.kubectl("delete", LEADER_WORKER_SETS, "serving")


def test_template_without_the_label_is_named(_crds, namespace):
    body = json.loads(json.dumps(example("pytorchjob")[-1] | {"metadata": {"name": "half"}}))
    del body["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["metadata"]
    controllers.pytorchjob(namespace, "pause()", body)
    assert (
        "template of master lacks the label" in Injected(namespace, "half").event("PartlyLabelled")["message"]
    )
    namespace.kubectl("delete", PYTORCH_JOBS, "half")


def test_nothing_is_left_of_the_deleted_workloads(started):
    for system, (resource, *_) in BATCH.items():
        started.kubectl("delete", resource, system, "--ignore-not-found")
    for system in BATCH:
        Injected(started, system).wait_until_nothing_is_left()


@pytest.mark.parametrize(
    "system",
    [
        pytest.param(system, marks=() if system == "trainjob" else pytest.mark.full)
        for system in [*BATCH, "leaderworkerset"]
    ],
)
def test_example_runs_with_pytorch(_crds, new_namespace, system):
    namespace = new_namespace()
    getattr(controllers, system)(namespace, None)
    gang = Injected(namespace, system if system in BATCH else "serving-0")
    gang.wait_for_logs("counts 2 ranks", pods=2, container=BATCH[system][1] if system in BATCH else "main")
    status = gang.wait(lambda status: gang.condition("RendezvousComplete", status)["status"] == "True")
    assert status["ranks"]["joined"] == 2
    namespace.remove()
