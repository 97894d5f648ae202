"""Shards are deleted or drained, with and without a volume."""

import json

import pytest

from rallypoint_operator.control.api import RESOURCES
from rallypoint_operator.names import SHARD_METRICS_PORT, SHARD_PORT
from support.cluster import djob, eventually, operator_pods, request

COUNTS_TWICE = "join(); add('count')\nif ATTEMPT == 0: pause()\nprint('count', add('count'))"


def evict(job, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    return request("POST", f"{RESOURCES['Pod'].path(job.namespace.name, pod)}/eviction", eviction)


def replace_shard(job, drain=False):
    job.wait_for_logs("paused", pods=1)
    before = job.wait(phase="Running") and job.shard_uids()
    if drain:
        eventually(lambda: evict(job, f"{job.name}-store-0")[0] == 201, "the shard to be evicted")
    else:
        job.namespace.delete("Pod", f"{job.name}-store-0")
    eventually(lambda: job.shard_uids() not in ([], before), "a new shard pod")
    job.wait(lambda status: job.children("Pod", component="shard")[0]["status"]["phase"] == "Running")
    job.wait(lambda status: job.condition("StoreReady", status)["status"] == "True")


@pytest.mark.starts(djob("unneeded", "join(); add('count'); pause()"))
def test_shard_loses_data_that_the_job_never_needs_again(job):
    replace_shard(job)
    job.proceed()
    job.wait(phase="Succeeded", attempt=0)


@pytest.mark.starts(djob("drained", "join(); add('count'); pause()", maxRestarts=0))
def test_drain_goes_through_and_costs_the_job_nothing(own_cluster, job, namespace):
    job.wait_for_logs("paused", pods=1)
    workers, shards = job.wait(phase="Running") and job.workers(), job.shard_uids()
    selector = "rallypoint.dev/job=drained,rallypoint.dev/component=shard"
    try:
        namespace.kubectl(
            "drain", "node", "--pod-selector", selector, "--delete-emptydir-data", "--timeout=60s"
        )
        job.wait(lambda status: job.condition("StoreReady", status)["status"] == "False", phase="Running")
    finally:
        namespace.kubectl("uncordon", "node")
    eventually(lambda: job.shard_uids() not in ([], shards), "a new shard pod")
    job.proceed()
    job.wait(phase="Succeeded", attempt=0)
    assert job.workers() == workers


@pytest.mark.starts(djob("needed", COUNTS_TWICE))
def test_shard_loses_data_that_the_job_needs(job):
    replace_shard(job)
    assert job.status()["attempt"] == 0
    job.proceed()
    status = job.wait(phase="Succeeded", attempt=1, restartsByCause={"StoreLost": 1})
    assert "needed-store-0 lost data" in status["firstFailure"]["message"]
    assert "count 2" in job.logs()[0]


@pytest.mark.starts(
    djob("stored", COUNTS_TWICE, store={"storage": {"size": "64Mi", "storageClassName": "local"}})
)
def test_shard_with_a_volume_is_drained_and_loses_nothing(own_cluster, job, namespace, tmp_path, request):
    tmp_path.chmod(0o777)
    volume = {
        "capacity": {"storage": "64Mi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "local",
        "claimRef": {"namespace": namespace.name, "name": "data-stored-store-0"},
        "hostPath": {"path": str(tmp_path)},
    }
    namespace.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace.name}, "spec": volume}
    )
    request.addfinalizer(lambda: namespace.kubectl("delete", "pv", namespace.name, "--wait=false"))
    replace_shard(job, drain=True)
    job.proceed()
    job.wait(phase="Succeeded", attempt=0)
    assert "count 2" in job.logs()[0]
    eventually(lambda: not namespace.kubectl("get", "pvc", "-o", "name").stdout, "the claim to be released")


@pytest.mark.starts(
    djob("neighbour", "pause()"), djob("guarded", "join(); pause()", store={"disruptionBudget": True})
)
def test_drain_against_a_budget_and_a_neighbours_password_are_both_refused(job, namespace):
    job.wait(phase="Running")
    budget = lambda: namespace.get("PodDisruptionBudget", "guarded-store")["status"]  # noqa: E731
    eventually(lambda: budget()["currentHealthy"] == 1, "the budget to count the shard")
    status, text = evict(job, "guarded-store-0")
    assert (status, "disruption budget" in text) == (429, True)

    def ping_from(shard):
        address = f"-h guarded-store-0.guarded-store -p {SHARD_PORT}"
        ping = f"REDISCLI_AUTH=$RALLYPOINT_PASSWORD valkey-cli {address} ping"
        return namespace.kubectl("exec", shard, "--", "sh", "-c", ping, check=False)

    namespace.job("neighbour").wait_for_logs("paused", pods=1)
    assert ping_from("guarded-store-0").stdout == "PONG\n"
    assert "WRONGPASS" in ping_from("neighbour-store-0").stderr

    def in_shard(script):
        return namespace.kubectl("exec", "guarded-store-0", "--", "sh", "-c", script).stdout

    password = in_shard("printenv RALLYPOINT_PASSWORD").strip()
    assert len(password) == 64
    public = [
        namespace.kubectl("get", "djob,jobs,sts,pods,events", "-o", "json").stdout,
        json.dumps([job.logs(), job.logs("rallypoint"), namespace.logs("guarded-store-0", "shard")]),
        *(namespace.kubectl("-n", "rallypoint-system", "logs", pod).stdout for pod in operator_pods()),
        in_shard("cat /proc/[0-9]*/cmdline"),
        namespace.kubectl("exec", job.workers()[0], "-c", "main", "--", "env").stdout,
    ]
    assert all(text and password not in text for text in public)


@pytest.mark.starts(djob("stripped", "join(); pause()"))
def test_service_and_policy_are_deleted_and_come_back(job, namespace):
    job.wait(phase="Running")
    for kind, name in (
        ("Service", "stripped-store"),
        ("Service", "stripped-workers"),
        ("NetworkPolicy", "stripped-store"),
    ):
        namespace.delete(kind, name)
        eventually(lambda: namespace.get(kind, name), f"{kind} {name}")  # noqa: B023
    assert job.status()["attempt"] == 0


@pytest.mark.starts(djob("relayed", COUNTS_TWICE, nodes=3, store={"shards": 2, "relays": True}))
def test_pods_go_through_relays_and_outlive_a_killed_one(job, namespace):
    job.wait_for_logs("paused", pods=3)
    shards = ["relayed-store-0", "relayed-store-1"]
    relayed = [
        namespace.metric(one, SHARD_METRICS_PORT, "rallypoint_shard_relayed_sidecars") for one in shards
    ]
    assert sorted(relayed) == [1, 2]
    busiest = shards[relayed.index(2)]
    namespace.last_exec(busiest, "shard", "sh", "-c", "kill 1")
    eventually(
        lambda: namespace.get("Pod", busiest)["status"]["containerStatuses"][0]["restartCount"], "a restart"
    )
    job.proceed()
    job.wait(phase="Succeeded", attempt=0)
    assert "count 6" in "".join(job.logs())
