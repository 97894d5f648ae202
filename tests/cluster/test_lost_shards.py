"""A shard's pod is lost before the job has started, evicted while it trains, or out of memory."""

import pytest

from rallypoint_operator.control.api import RESOURCES
from support.cluster import SYSTEM_NAMESPACE, WORKER_IMAGE, Namespace, djob, eventually, request, template
from support.injected import Injected, from_field, indexed_job

_INDEX = from_field("INDEX", "metadata.annotations['batch.kubernetes.io/job-completion-index']")
_ATTEMPT = from_field("ATTEMPT", "metadata.labels['rallypoint.dev/attempt']")
_PAUSE = "trap exit TERM; until [ -e /tmp/proceed ]; do sleep 0.2; done"
# Holds back pod 1 of the first attempt.
DOWNLOAD = {
    "name": "download",
    "image": WORKER_IMAGE,
    "env": [_INDEX, _ATTEMPT],
    "command": ["sh", "-c", f'[ "$INDEX/${{ATTEMPT:-0}}" = 1/0 ] || exit 0; {_PAUSE}'],
}


def late_injected():
    body = indexed_job("latecomer", backoffLimit=2)
    body["spec"]["template"]["spec"]["initContainers"] = [DOWNLOAD]
    return body


def reasons(job):
    return [event["reason"] for event in job.events()]


@pytest.mark.starts(
    djob("early", nodes=2, template=template("join()", initContainers=[DOWNLOAD]), store={"shards": 2})
)
def test_shard_is_lost_before_every_pod_has_started(job, namespace):
    job.wait(lambda status: status.get("ranks", {}).get("joined") == 1)
    namespace.delete("Pod", "early-store-1")
    status = job.wait(phase="Succeeded", attempt=1, restartsByCause={"StoreLost": 1})
    assert status["firstFailure"]["message"] == "shard early-store-1 lost data that the job needs"


@pytest.mark.starts(late_injected())
def test_injected_workload_starts_although_its_only_shard_was_lost_on_the_way(job, namespace):
    job = Injected(namespace, job.name)
    job.wait(lambda status: status.get("ranks", {}).get("joined") == 1)
    late, (shard,) = job.workers()[1], job.children("Pod", component="shard")
    namespace.delete("Pod", shard["metadata"]["name"])
    eventually(lambda: "StoreLost" in reasons(job), job.describe)
    job.proceed(late, container="download")
    job.wait_for_logs("count", pods=2)
    job.wait(phase="Running")
    namespace.delete("Job", job.name)


@pytest.mark.starts(
    djob("drained", "join(); add('count')\nif ATTEMPT == 0: pause()\nadd('count')", maxRestarts=0)
)
def test_eviction_costs_nothing_until_the_data_is_needed_and_then_no_restart(job, namespace):
    job.wait_for_logs("paused", pods=1)
    job.wait(phase="Running")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained-store-0"}}
    path = RESOURCES["Pod"].path(namespace.name, "drained-store-0")
    assert request("POST", f"{path}/eviction", eviction)[0] == 201
    job.wait(lambda status: job.condition("StoreIntact", status).get("status") == "False")

    system = Namespace(SYSTEM_NAMESPACE)
    system.kubectl("delete", "pod", "-l", "app.kubernetes.io/component=operator")
    system.kubectl("rollout", "status", "deploy/rallypoint-operator")
    status = job.wait(lambda status: job.condition("StoreReady", status)["status"] == "True")
    assert (status["phase"], status["attempt"], status["ranks"]["joined"]) == ("Running", 0, 1)
    assert "drained-store-0 lost its data" in status["message"]
    assert [job.condition(kind)["status"] for kind in ("HookActive", "RendezvousComplete")] == ["True"] * 2
    (worker,) = job.children("Pod", component="worker")
    assert {one["type"]: one["status"] for one in worker["status"]["conditions"]}["Ready"] == "True"

    job.proceed()
    job.wait(phase="Succeeded", attempt=1, restarts=0, restartsByCause={"Disruption": 1})
    assert reasons(job).count("StoreLost") == 1


@pytest.mark.starts(djob("starved", "join()", store={"resources": {"limits": {"memory": "16Mi"}}}))
def test_shard_runs_out_of_memory(job, namespace):
    status = job.wait(lambda status: job.condition("StoreReady", status).get("reason") == "OOMKilled")
    assert "starved-store-0 was OOM-killed: give it more memory in store.resources" in status["message"]
    eventually(lambda: "ShardFailed" in reasons(job), job.describe)
    namespace.delete("DistributedJob", job.name)
