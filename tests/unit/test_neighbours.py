"""What our objects must look like to get along with quotas, Kueue, Istio, OpenShift and drains."""

import copy
from dataclasses import replace

import pytest

from rallypoint_operator import sizing
from rallypoint_operator.children import kueue, store, workers
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.gang.observed import record
from rallypoint_operator.injection.options import procs_per_node, worker_containers
from rallypoint_operator.namespace_limits import NamespaceLimits
from rallypoint_operator.spec.validation import parse_job
from support.specs import CONTAINER, document, template

INSTALLATION = Installation("rallypoint:test")
SHARD = sizing.shard_resources(ranks=0, shards=1)
CPU_QUOTA = {"hard": {"limits.cpu": "8"}}
PARENT = "kueue.x-k8s.io/pod-suspending-parent"


def children(kind, installation=INSTALLATION, **spec):
    made = workers.all_children(parse_job(document(**spec)), installation, "secret")
    return [one for one in made if one["kind"] == kind]


def shard_template(**changes):
    request = replace(workers.store_request(parse_job(document()), 1), **changes)
    return store.shard_set(request, INSTALLATION)["spec"]["template"]


def ranged(kind="Container", **fields):
    return NamespaceLimits(ranges=[{"type": kind, **fields}])


@pytest.mark.parametrize(
    ("limits", "requests", "ceilings"),
    [
        (NamespaceLimits(), {}, {}),
        (NamespaceLimits([{"hard": {"requests.cpu": "8", "limits.memory": "8Gi", "pods": "9"}}]), {}, {}),
        (NamespaceLimits([{"hard": {"limits.ephemeral-storage": "1Gi"}}]), {}, {}),
        (NamespaceLimits([CPU_QUOTA | {"scopes": ["Terminating"]}]), {}, {}),
        (NamespaceLimits([CPU_QUOTA]), {}, {"cpu": "500m"}),
        (
            ranged(min={"cpu": "1", "memory": "2Gi"}),
            {"cpu": "1000m", "memory": "2048Mi"},
            {"memory": "2048Mi"},
        ),
        (ranged(max={"cpu": "200m", "memory": "512Mi"}), {}, {"cpu": "200m", "memory": "512Mi"}),
        (ranged(default={"ephemeral-storage": "9Gi"}, max={"ephemeral-storage": "9Gi"}), {}, {}),
        (ranged(default={"cpu": "10m"}), {}, {"cpu": "50m"}),
        (ranged("Pod", max={"ephemeral-storage": "2Gi"}), {}, {"ephemeral-storage": "1024Mi"}),
        (ranged(maxLimitRequestRatio={"memory": "1"}), {"memory": "1024Mi"}, {}),
        (ranged(maxLimitRequestRatio={"cpu": "2"}), {"cpu": "251m"}, {"cpu": "500m"}),
        (ranged(default={"nvidia.com/gpu": "8"}), {"nvidia.com/gpu": "0"}, {"nvidia.com/gpu": "0"}),
        (ranged("PersistentVolumeClaim", max={"storage": "1Gi"}), {}, {}),
    ],
)
def test_shard_changes_only_what_the_namespace_demands(limits, requests, ceilings):
    expected = {"requests": SHARD["requests"] | requests, "limits": SHARD["limits"] | ceilings}
    assert limits.fit(SHARD, {}, alone=True) == expected


@pytest.mark.parametrize(("priority", "limited"), [("low", False), ("high", True), (None, True)])
def test_quota_for_one_priority_class(priority, limited):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    limits = NamespaceLimits([CPU_QUOTA | {"scopeSelector": {"matchExpressions": [scope]}}])
    (shard,) = shard_template(limits=limits, priority_class=priority)["spec"]["containers"]
    assert ("cpu" in shard["resources"]["limits"]) == limited


def test_sidecar_is_fitted_unless_the_job_sizes_it():
    def resources(**spec):
        settings = workers.AttemptSettings(0, 1, INSTALLATION, limits=NamespaceLimits([CPU_QUOTA]))
        (job,) = workers.worker_jobs(parse_job(document(**spec)), settings)
        return job["spec"]["template"]["spec"]["initContainers"][0]["resources"]

    assert resources()["limits"]["cpu"] == "500m"
    assert resources(sidecar={"resources": {"requests": {"cpu": "1"}}}) == {"requests": {"cpu": "1"}}


def test_shards_name_their_own_parent_only_where_kueue_would_queue_them():
    assert PARENT not in shard_template()["metadata"]["annotations"]
    beside = shard_template(beside_kueue=True)["metadata"]
    assert beside["annotations"][PARENT] not in ("", "statefulset")
    assert not any("kueue" in label for label in beside["labels"])


def test_only_kueues_gates_are_lifted_and_only_from_our_own_shards():
    pod = {"kind": "Pod", **shard_template(beside_kueue=True)}
    pod["metadata"] |= {"name": "job-store-0", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    assert record(pod).gates == ()
    gates = "example.com/theirs", "kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"
    pod["spec"]["schedulingGates"] = [{"name": name} for name in gates]
    assert kueue.lifting_patch(record(pod).gates) == {"spec": {"schedulingGates": [{"name": gates[0]}]}}
    queued = copy.deepcopy(pod)
    queued["metadata"]["annotations"][PARENT] = "statefulset"
    assert record(queued).gates == ()


def test_disruption_budget_only_on_request():
    stored = {"storage": {"size": "1Gi"}}
    assert children("PodDisruptionBudget") == children("PodDisruptionBudget", store=stored) == []
    for options, may_go in ({}, 0), (stored, 1):
        (budget,) = children("PodDisruptionBudget", store=options | {"disruptionBudget": True})
        assert budget["spec"]["maxUnavailable"] == may_go


def test_openshift_assigns_groups_and_seccomp_profiles():
    for openshift in False, True:
        installation = replace(INSTALLATION, openshift=openshift)
        (shards,) = children("StatefulSet", installation, store={"storage": {"size": "1Gi"}})
        assert ("fsGroup" in str(shards), "seccompProfile" in str(shards)) == (not openshift,) * 2
        assert ("seccompProfile" in str(children("Job", installation))) != openshift


def test_istio_rewrites_probes_only_for_a_pod_that_has_its_own():
    def rewriting(container):
        (job,) = children("Job", template=template(container))
        return job["spec"]["template"]["metadata"]["annotations"].get(
            "sidecar.istio.io/rewriteAppHTTPProbers"
        )

    assert rewriting({"livenessProbe": {"exec": {"command": ["true"]}}}) == "false"
    assert rewriting({"livenessProbe": {"httpGet": {"port": 80}}}) is None


def with_devices(name, **limits):
    return CONTAINER | {"name": name, "resources": {"limits": limits}}


@pytest.mark.parametrize(
    ("told", "limits", "procs"),
    [
        ("auto", {"nvidia.com/gpu": "8"}, 8),
        ("gpu", {"amd.com/gpu": "4"}, 4),
        ("2", {"nvidia.com/gpu": "8"}, 2),
        ("auto", {"volcano.sh/vgpu-memory": "300"}, 1),
    ],
)
def test_torchrun_starts_a_rank_for_each_gpu(told, limits, procs):
    container = with_devices("node", **limits) | {"env": [{"name": "PET_NPROC_PER_NODE", "value": told}]}
    assert procs_per_node(container) == procs


@pytest.mark.parametrize("device", ["nvidia.com/gpu", "nvidia.com/mig-1g.5gb"])
def test_injected_worker_is_the_container_with_the_gpus(device):
    containers = [with_devices("logs", **{device: "0"}), with_devices("trainer", **{device: "1"})]
    assert worker_containers({"metadata": {}, "spec": {"containers": containers}}) == containers[1:]
