"""Jobs in the queues of a real Kueue, with its pod and statefulset integrations on.

They hold whether or not it has manageJobsWithoutQueueName or waitForPodsReady.
"""

import json

import pytest

from support.cluster import djob, eventually, template
from support.injected import Injected, indexed_job

pytestmark = pytest.mark.real_controller("localqueues.kueue.x-k8s.io")

QUEUE = "kueue.x-k8s.io/queue-name"
PROGRAM = "join(); pause()"
# The queue has room for one such pod and a shard, and not for two such pods.
REQUESTS = {"resources": {"requests": {"cpu": "150m"}}}


def queued_kinds(namespace):
    workloads = json.loads(namespace.kubectl("get", "workloads.kueue.x-k8s.io", "-o", "json").stdout)["items"]
    return {owner["kind"] for one in workloads for owner in one["metadata"].get("ownerReferences", ())}


def take_turns(first, second):
    eventually(lambda: first.workers() or second.workers(), "one job to be admitted")
    if not first.workers():
        first, second = second, first
    for job in first, second:
        job.wait(phase="Running", timeout=90)
        assert queued_kinds(job.namespace) == {"Job"}
        assert job is second or not second.workers()
        job.wait_for_logs("paused", pods=1)
        job.proceed()
        eventually(lambda job=job: job.status()["phase"] == "Succeeded", job.describe)


@pytest.mark.parametrize("queue", ["default", "named"])
def test_two_jobs_that_do_not_fit_together_take_turns(with_queue, queue):
    namespace, labels = with_queue(queue), {} if queue == "default" else {QUEUE: queue}
    namespace.apply(*(djob(name, labels=labels, template=template(PROGRAM, REQUESTS)) for name in "ab"))
    take_turns(namespace.job("a"), namespace.job("b"))


@pytest.mark.parametrize("queue", ["default", "named"])
def test_two_injected_jobs_that_do_not_fit_together_take_turns(with_queue, queue):
    namespace, jobs = with_queue(queue), [indexed_job(name, PROGRAM, pods=1) for name in "ab"]
    for job in jobs:
        job["metadata"]["labels"] = {} if queue == "default" else {QUEUE: queue}
        job["spec"]["template"]["spec"]["containers"][0] |= REQUESTS
    namespace.apply(*jobs)
    take_turns(Injected(namespace, "a"), Injected(namespace, "b"))


def test_an_injected_job_is_suspended_through_its_workload_and_not_past_kueue(with_queue, cli):
    namespace = with_queue("default")
    namespace.apply(indexed_job("admitted", PROGRAM, pods=1))
    job = Injected(namespace, "admitted")
    job.wait(phase="Running", timeout=90)
    workers = job.worker_uids()
    assert "spec.active" in cli("suspend", "job/admitted", "--timeout", "20s", code=1, where=namespace)
    assert job.worker_uids() == workers
    workload = namespace.kubectl("get", "workloads.kueue.x-k8s.io", "-o", "name").stdout.strip()
    for active, phase in (False, "Suspended"), (True, "Running"):
        namespace.kubectl("patch", workload, "--type=merge", "-p", json.dumps({"spec": {"active": active}}))
        job.wait(phase=phase, timeout=90)


def test_a_suspended_job_gives_its_quota_back_and_queues_again(with_queue, cli):
    namespace = with_queue("default")
    namespace.apply(djob("first", template=template(PROGRAM, REQUESTS)))
    namespace.job("first").wait(phase="Running", timeout=90)
    namespace.apply(djob("second", template=template("join()", REQUESTS)))
    namespace.job("second").wait(reason="Queued")
    cli("suspend", "first", where=namespace)
    namespace.job("second").wait(phase="Succeeded")
    cli("resume", "first", where=namespace)
    namespace.job("first").wait(phase="Running", restarts=0, timeout=90)


def with_roles(name, program, **spec):
    roles = [
        {"name": role, "nodes": 1, "template": template(program, REQUESTS)} for role in ("ps", "trainer")
    ]
    return djob(name, roles=roles, **spec)


def test_two_jobs_of_several_roles_both_finish(with_queue):
    namespace = with_queue("default", cpu="400m")
    for name in "ab":
        namespace.apply(with_roles(name, "join()", rendezvousTimeoutSeconds=60))
    for name in "ab":
        namespace.job(name).wait(phase="Succeeded", restarts=0)
    assert queued_kinds(namespace) == {"Job"}


def test_half_an_admitted_job_gives_its_quota_back(with_queue):
    namespace = with_queue("default", strategy="BestEffortFIFO")
    namespace.apply(with_roles("halved", "join()", rendezvousTimeoutSeconds=20))
    eventually(namespace.job("halved").workers, "one role to be admitted")
    namespace.apply(djob("whole", template=template("join()", REQUESTS)))
    namespace.job("whole").wait(phase="Succeeded")
    namespace.job("halved").wait(lambda status: status["attempt"] > 0, restarts=0)
    namespace.delete("DistributedJob", "halved")


def readiness(job):
    """With the time of its last change."""
    pods = job.children("Pod", component="worker")
    return [job.condition("Ready", pod["status"]) for pod in pods]


def test_shard_is_replaced_while_the_queue_is_full_and_the_workers_stay_ready(with_queue):
    namespace = with_queue("default")
    # Outlasts a short recoveryTimeout, after which waitForPodsReady evicts workers that are not ready.
    trains = "join(); add('count'); pause(); time.sleep(15)"
    namespace.apply(djob("running", template=template(trains, REQUESTS)))
    job = namespace.job("running")
    job.wait(phase="Running", timeout=90)
    namespace.apply(djob("waiting", template=template("join()", REQUESTS)))
    namespace.job("waiting").wait(reason="Queued")
    workers, shards = job.workers(), job.shard_uids()
    namespace.kubectl("wait", "--for=condition=Ready", "pod", *workers)
    ready = readiness(job)
    sidecar = namespace.get("Pod", workers[0])["spec"]["initContainers"][0]
    probe = sidecar["readinessProbe"]["httpGet"]
    port = {one["name"]: one["containerPort"] for one in sidecar["ports"]}.get(probe["port"], probe["port"])
    namespace.delete("Pod", "running-store-0")
    eventually(lambda: job.shard_uids() not in ([], shards), "a new shard pod")
    namespace.kubectl("wait", "--for=jsonpath={.status.phase}=Running", "pod/running-store-0")
    job.wait(lambda status: job.condition("StoreIntact", status).get("status") == "False")
    # The kubelet takes several probes to act on what the sidecar says, so ask that too.
    namespace.http(workers[0], port, probe["path"])
    assert readiness(job) == ready
    job.proceed(*workers)
    job.wait(phase="Succeeded", attempt=0)
    assert job.workers() == workers
    namespace.job("waiting").wait(phase="Succeeded", attempt=0)


def test_store_that_went_first_keeps_its_room_while_the_workers_queue_again(with_queue):
    namespace = with_queue("named")

    def allow(pods):
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "room"}}
        namespace.apply(quota | {"spec": {"hard": {"pods": pods}}})
        namespace.kubectl("wait", f"--for=jsonpath={{.status.hard.pods}}={pods}", "resourcequota/room")

    def set_policy(policy):
        patch = json.dumps({"spec": {"stopPolicy": policy}})
        namespace.kubectl("patch", "localqueue", "named", "--type=merge", "-p", patch)

    allow(pods=1)
    namespace.apply(djob("tight", labels={QUEUE: "named"}, template=template("join()", REQUESTS)))
    job = namespace.job("tight")
    eventually(job.workers, "the workers to take the room")
    set_policy("Hold")
    job.wait(reason="Queued", attempt=1)
    (shard,) = job.shard_uids()
    allow(pods=2)
    set_policy("None")
    job.wait(lambda status: status["reason"] != "Queued")
    assert job.shard_uids() == [shard]
    job.wait(phase="Succeeded", attempt=1, restarts=0)
