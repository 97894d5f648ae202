"""Workers crash, or are evicted or deleted."""

import pytest

from support.cluster import WORKER_IMAGE, djob, eventually, run, template, with_torch

FIRST_ATTEMPT_PAUSES = "join(); print('count', add('count'))\nif ATTEMPT == 0: pause()"
BOTH_CRASH_ONCE = """join(); print('count', add('count'))
if ATTEMPT == 0:
    if RANK == 1:
        pause()
        add('crash')
    while not add('crash', 0):
        time.sleep(0.1)
    raise SystemExit(3)
"""


def evict(namespace, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    namespace.call("POST", "Pod", pod, eviction, "/eviction")


def counts(logs):
    return sorted(line for log in logs for line in log.splitlines() if line.startswith("count"))


@pytest.mark.starts(djob("crash", BOTH_CRASH_ONCE, nodes=2))
def test_two_workers_crash_and_the_gang_restarts_once_on_empty_keys(job):
    job.wait_for_logs("count", pods=2)
    shards = job.shard_uids()
    job.proceed(job.workers()[1])

    def next_attempt_began():
        pods = job.children("Pod", component="worker")
        attempts = {pod["metadata"]["labels"]["rallypoint.dev/attempt"] for pod in pods}
        assert len(attempts) <= 1, "old and new workers overlap"
        return attempts == {"1"}

    eventually(next_attempt_began, "the next attempt")
    assert job.shard_uids() == shards
    status = job.wait(phase="Succeeded", attempt=1, restarts=1, restartsByCause={"WorkerFailed": 1})
    assert counts(job.logs()) == ["count 1", "count 2"]
    assert status["firstFailure"]["attempt"] == 0
    assert [entry["attempt"] for entry in status["timeline"]] == [0, 1]
    assert [event["reason"] for event in job.events()].count("Restarting") == 1


@pytest.mark.starts(
    djob("always", "join()\nif RANK == 1: raise ValueError('no data')\npause()", nodes=2, maxRestarts=1)
)
def test_command_always_fails_and_every_log_is_kept(job):
    status = job.wait(phase="Failed", attempt=1, restarts=1)
    assert "rank 1" in status["message"]
    assert "ValueError: no data" in status["message"]
    assert job.condition("Failed", status)["reason"] == "WorkerFailed"
    assert [event["reason"] for event in job.events()].count("FirstFailure") == 2
    job.wait_for_release()
    assert [pod["status"]["phase"] for pod in job.children("Pod")] == ["Failed", "Failed"]
    survivor, culprit = job.logs()
    assert "paused" in survivor
    assert "no data" in culprit


@pytest.mark.starts(djob("evicted", FIRST_ATTEMPT_PAUSES, nodes=2))
def test_eviction_uses_up_no_restart(job, namespace):
    job.wait_for_logs("paused", pods=2)
    evict(namespace, job.workers()[1])
    job.wait(phase="Succeeded", attempt=1, restarts=0, restartsByCause={"Disruption": 1})


CONTESTED = {"ports": [{"containerPort": 19999, "hostPort": 19999}]}


@pytest.mark.starts(djob("preempted", template=template("join(); pause()", CONTESTED), maxRestarts=0))
def test_preemption_uses_up_no_restart(job, namespace):
    job.wait(phase="Running")
    node = {"kubernetes.io/hostname": job.children("Pod", component="worker")[0]["spec"]["nodeName"]}
    container = {"name": "main", "image": WORKER_IMAGE, "command": ["sleep", "600"], **CONTESTED}
    spec = {
        "containers": [container],
        "nodeSelector": node,
        "priorityClassName": "system-cluster-critical",
        "terminationGracePeriodSeconds": 0,
    }
    namespace.call("POST", "Pod", body={"metadata": {"name": "urgent"}, "spec": spec})
    status = job.wait(attempt=1, restarts=0, restartsByCause={"Disruption": 1})
    assert "preempt" in status["firstFailure"]["message"].lower()


SAVES_AND_EXITS = (
    f"import signal; signal.signal(signal.SIGTERM, lambda *_: os._exit(0))\n{FIRST_ATTEMPT_PAUSES}"
)


@pytest.mark.starts(djob("polite", SAVES_AND_EXITS, maxRestarts=0))
def test_evicted_worker_that_exits_with_0_has_not_finished(job, namespace):
    job.wait_for_logs("paused", pods=1)
    evict(namespace, job.workers()[0])
    job.wait(attempt=1, restarts=0, restartsByCause={"Disruption": 1})


@pytest.mark.starts(djob("deleted", "join(); pause()"))
def test_pod_is_deleted_and_then_the_whole_job(job, namespace):
    job.wait(phase="Running")
    namespace.delete("Pod", job.workers()[0])
    job.wait(lambda status: "launchTime" in status, attempt=1, restartsByCause={"PodLost": 1})
    namespace.delete("Job", "deleted-1")
    job.wait(attempt=2, restarts=2, restartsByCause={"PodLost": 2})


def with_helper():
    pod = template("raise SystemExit(3)")
    helper = {"name": "helper", "image": WORKER_IMAGE, "command": ["sh", "-c", "env; sleep 600"]}
    pod["spec"]["containers"].insert(0, helper)
    return pod


@pytest.mark.starts(djob("helper", template=with_helper(), workerContainers=["main"], maxRestarts=0))
def test_worker_fails_while_another_container_keeps_its_pod_running(job):
    assert job.wait(phase="Failed")["firstFailure"]["exitCode"] == 3
    job.wait_for_release()
    (variables,) = job.logs("helper")
    assert "HOSTNAME" in variables
    assert "MASTER_ADDR" not in variables


NEEDS_ITS_SIDECAR_LATER = """
import torch.distributed as dist
dist.init_process_group("gloo")
pause()
dist.distributed_c10d._get_default_store().add("count", 1)
"""


@pytest.mark.starts(djob("orphaned", template=with_torch(template(NEEDS_ITS_SIDECAR_LATER)), maxRestarts=0))
def test_sidecar_is_killed_and_is_named_once_a_rank_misses_it(own_cluster, job):
    job.wait_for_logs("paused", pods=1)

    def sidecar():
        return job.children("Pod", component="worker")[0]["status"]["initContainerStatuses"][0]

    container = sidecar()["containerID"].removeprefix("containerd://")
    run("ctr", "tasks", "kill", "--signal", "KILL", container)
    eventually(lambda: sidecar()["restartCount"], "the sidecar to come back")
    job.proceed()
    assert "its sidecar had ended with Error, code 137" in job.wait(phase="Failed")["message"]
