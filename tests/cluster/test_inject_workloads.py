"""Jobs, StatefulSets and Deployments with the label, from admission to deletion."""

import re

import pytest

from rallypoint_operator.gang.conditions import is_true
from rallypoint_operator.names import SHARD_METRICS_PORT
from support.cluster import SYSTEM_NAMESPACE, Namespace, eventually, operator_pods
from support.injected import COUNTS, INJECT, Injected, as_env, example, indexed_job, running

FRESH = ["count 1", "count 2"]


@pytest.fixture
def job(job):
    return Injected(job.namespace, job.name)


def lingering_torchrun():
    service, job = example("job")
    main = running(job["spec"]["template"], None)["spec"]["containers"][0]
    main["command"][:0] = ["sh", "-c", '"$@" && until [ -e /tmp/proceed ]; do sleep 0.2; done', "-"]
    return service, job


def stateful_set(program=COUNTS, name="stateful"):
    service, body = example("statefulset")
    running(body["spec"]["template"], program)
    body["metadata"]["name"] = name
    for labels in body["spec"]["selector"]["matchLabels"], body["spec"]["template"]["metadata"]["labels"]:
        labels["app"] = name
    return service, body


def job_series(job):
    system = Namespace(SYSTEM_NAMESPACE)
    lines = [line for pod in operator_pods() for line in system.http(pod, 8080, "/metrics").splitlines()]
    return [line for line in lines if f'namespace="{job.namespace.name}"' in line and f'"{job.name}"' in line]


@pytest.mark.starts(indexed_job("late", "if RANK == 0: join()\npause(); raise ValueError('no data')"))
def test_stalled_job_is_diagnosed_and_then_fails(job, namespace):
    status = job.wait(lambda status: status.get("ranks", {}).get("joined"), phase="Rendezvous")
    assert status["ranks"] == {"joined": 1, "expected": 2, "missing": "1"}
    late = job.workers()[1]
    assert re.search(rf"1/2 joined\n.*waiting for rank 1: pod {late} on node", job.shown("job/late"))
    event = job.event("RendezvousStalled")
    assert event["involvedObject"]["uid"] == namespace.get("Job", "late")["metadata"]["uid"]
    assert late in event["message"]
    assert any(re.match(r'rallypoint_job_ranks\{.*state="missing"\} 1.0', line) for line in job_series(job))

    job.wait_for_logs("paused", pods=1)
    job.proceed(late)
    status = job.wait(phase="Failed")
    assert status["firstFailure"]["pod"] == late
    assert "ValueError: no data" in status["message"]
    job.wait_for_release()

    # What the API does to a Job unless the client asks otherwise.
    namespace.kubectl("delete", "job", "late", "--cascade=orphan")
    namespace.call("DELETE", "Pod", late)
    job.wait_until_nothing_is_left()
    eventually(lambda: not job_series(job), "its metrics to go")


@pytest.mark.starts(indexed_job("resumed"))
def test_resumed_and_recreated_job_sees_no_earlier_keys(job, namespace):
    assert job.counts() == FRESH
    earlier = job.worker_uids()
    namespace.patch("Job", "resumed", {"spec": {"suspend": True}})
    assert "firstFailure" not in job.wait(phase="Suspended")
    job.wait_for_release()
    namespace.patch("Job", "resumed", {"spec": {"suspend": False}})
    assert job.counts(other_than=earlier) == FRESH
    job.wait(phase="Running", attempt=1)

    earlier = job.worker_uids()
    namespace.delete("Job", "resumed")
    namespace.apply(indexed_job("resumed"))
    assert job.counts(other_than=earlier) == FRESH
    job.wait(phase="Running", attempt=0)
    namespace.delete("Job", "resumed")


@pytest.mark.starts(*stateful_set())
def test_stateful_set_sees_no_earlier_keys_in_the_same_store(job, namespace):
    assert job.counts() == FRESH
    job.wait(phase="Running", attempt=0)
    earlier, shards = job.worker_uids(), job.shard_uids()
    namespace.kubectl("delete", "pod", *job.workers(), "--now", "--wait=false")
    assert job.counts(other_than=earlier) == FRESH
    assert job.shard_uids() == shards
    status = job.wait(lambda status: is_true(status, "StoreReady"), phase="Running", attempt=1)
    assert status["message"] == "all 2 ranks joined"
    assert "all 2 ranks joined" in job.shown("statefulset/stateful")

    namespace.patch("StatefulSet", "stateful", {"spec": {"replicas": 0}})
    job.wait(phase="Suspended")
    job.wait_for_release()
    namespace.delete("StatefulSet", "stateful")
    job.wait_until_nothing_is_left()


@pytest.mark.starts(stateful_set(f"{COUNTS}; os.remove('/tmp/proceed'); add('count')", "lossy")[-1])
def test_workload_recovers_from_lost_data_without_new_pods(job, namespace):
    assert job.counts() == FRESH
    workers, (shard,) = job.worker_uids(), job.children("Pod", component="shard")
    namespace.delete("Pod", shard["metadata"]["name"])
    job.wait_for_logs("has lost the data", pods=2, container="rallypoint")
    job.proceed()
    job.wait_for_logs("starting again as attempt 1", pods=2, container="rallypoint")

    def counted_again():
        statuses = [pod["status"]["containerStatuses"][0] for pod in job.children("Pod", component="worker")]
        return all(one["restartCount"] and "running" in one["state"] for one in statuses)

    eventually(counted_again, job.describe)
    assert job.counts() == FRESH
    assert job.worker_uids() == workers
    namespace.delete("StatefulSet", "lossy")


@pytest.mark.starts(*lingering_torchrun())
def test_indexed_job_with_torchrun_flags(job, namespace):
    job.wait_for_logs("counts 2 ranks", pods=2)
    kinds = ("StoreReady", "HookActive", "RendezvousComplete")
    status = job.wait(lambda status: all(is_true(status, kind) for kind in kinds), phase="Running")
    assert status["ranks"]["joined"] == 2
    shards = [pod["metadata"]["name"] for pod in job.children("Pod", component="shard")]
    links = [namespace.metric(one, SHARD_METRICS_PORT, "rallypoint_shard_open_connections") for one in shards]
    assert links == [2, 2]

    job.proceed()
    job.wait(phase="Succeeded", attempt=0)
    job.wait_for_release()
    assert "Succeeded" in job.shown("job/indexed")
    namespace.delete("Job", "indexed")
    job.wait_until_nothing_is_left()


def cron_job():
    spec = {"schedule": "@yearly", "jobTemplate": {"spec": indexed_job("any", pods=1)["spec"]}}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec}


@pytest.mark.starts(cron_job())
def test_two_runs_of_a_cron_job_are_two_gangs(namespace):
    runs = [Injected(namespace, name) for name in ("monday", "tuesday")]
    for run in runs:
        namespace.kubectl("create", "job", run.name, "--from=cronjob/nightly")
    assert [run.counts(pods=1) for run in runs] == [["count 1"]] * 2
    assert len({uid for run in runs for uid in run.shard_uids()}) == 2
    namespace.kubectl("delete", "cronjob", "nightly")


def deployment():
    labels = {"app": "unnumbered"}
    main = {"name": "main", "env": as_env({"RANK": 0, "WORLD_SIZE": 1, "MASTER_PORT": 29500})}
    template = running({"metadata": {"labels": labels | INJECT}, "spec": {"containers": [main]}}, COUNTS)
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "unnumbered"}, "spec": spec}


@pytest.mark.starts(deployment())
def test_any_other_owner_gets_a_store_too(namespace):
    (pod,) = eventually(
        lambda: namespace.call("GET", "Pod", labelSelector="app=unnumbered")["items"], "a pod"
    )
    gang = Injected(namespace, pod["metadata"]["ownerReferences"][0]["name"])
    assert gang.counts(pods=1) == ["count 1"]
    gang.wait(phase="Running")
    namespace.kubectl("delete", "deployment", "unnumbered")
    gang.wait_until_nothing_is_left()


@pytest.mark.starts(
    indexed_job("tuned", annotations={"rallypoint.dev/store": '{"tuning": "Required"}'}, pods=1)
)
def test_store_that_the_kubelet_refuses_is_not_left_to_spin(own_cluster, job):
    assert "store.tuning is Required" in job.event("SysctlForbidden")["message"]
    job.wait_for_release()
    job.wait(lambda status: "store.tuning is Required" in status["message"], phase="Pending")


def test_pods_start_before_their_store(new_namespace):
    namespace = new_namespace()
    namespace.kubectl("create", "quota", "no-store", "--hard=count/statefulsets.apps=0,count/secrets=1")
    namespace.apply(indexed_job("early"))
    job = Injected(namespace, "early")
    status = job.wait(
        lambda status: any(one["cause"] == "StoreUnreachable" for one in status.get("missing", ()))
    )
    assert "quota" in status["message"]
    assert "count/statefulsets" in job.event("Rejected")["message"]
    waiting = job.worker_uids()
    namespace.kubectl("delete", "quota", "no-store")
    assert job.counts() == FRESH
    assert job.worker_uids() == waiting


def test_stateful_set_example_runs_with_pytorch(new_namespace):
    job = Injected(new_namespace(), "stateful")
    job.namespace.apply(*stateful_set(None))
    job.wait_for_logs("counts 2 ranks", pods=2)
    assert job.wait(phase="Running")["ranks"]["joined"] == 2
    job.namespace.remove()
