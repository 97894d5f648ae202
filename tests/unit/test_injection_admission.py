"""Where the webhook places a pod, what it adds, and what it refuses."""

import base64
import copy
import json
import re

import jsonpatch
import pytest

from rallypoint_operator import names
from rallypoint_operator.children import workers
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.injection.options import procs_per_node
from rallypoint_operator.injection.placement import place
from rallypoint_operator.spec.model import DNS_LABEL
from rallypoint_operator.spec.validation import parse_job
from rallypoint_webhook.admission import respond
from support.admissions import indexed_pod, owned_pod, review

INSTALLATION = Installation("rallypoint:test")


def answer(pod, operation="CREATE"):
    return respond(review(pod, operation)["request"], INSTALLATION)


def admitted(pod):
    before, response = copy.deepcopy(pod), answer(pod)
    assert pod == before
    assert response["allowed"], response
    return jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response["patch"])))


def flag(pod, name):
    args = pod["spec"]["initContainers"][-1]["args"]
    return args[args.index(name) + 1]


def variables(container):
    return {entry["name"]: entry.get("value") for entry in container.get("env", ())}


def gang_of(pod):
    return admitted(pod)["metadata"]["labels"][names.GANG_LABEL]


def job_set_pod(job_index=0, uid="set-1", **extra):
    marks = {
        "jobset-name": "set",
        "jobset-uid": uid,
        "replicatedjob-name": "gpu",
        "job-index": str(job_index),
    }
    labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in marks.items() if value}
    return indexed_pod(3, owner=f"set-gpu-{job_index}", uid=f"job-{job_index}", labels=labels, **extra)


def group_pod(name, **marks):
    labels = {f"leaderworkerset.sigs.k8s.io/{key}-index": value for key, value in marks.items()}
    labels["leaderworkerset.sigs.k8s.io/name"] = "serve"
    owner = name.rpartition("-")[0]
    return owned_pod("apps/v1", "StatefulSet", owner, f"uid-{owner}", labels, name=name)


def test_sidecar_and_hook_are_those_of_a_distributed_job():
    pod = indexed_pod()
    spec = {"nodes": 2, "template": {"spec": pod["spec"]}}
    job = parse_job(
        {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "a"}, "spec": spec}
    )
    theirs = workers.worker_jobs(job, workers.AttemptSettings(0, 1, INSTALLATION))[0]["spec"]["template"][
        "spec"
    ]
    ours = admitted(pod)["spec"]
    for field in "containers", "initContainers":
        for container in ours[field][0], theirs[field][0]:
            del container["env"]
            container.pop("args", None)
        assert ours[field] == theirs[field]
    assert ours["volumes"] == theirs["volumes"]


@pytest.mark.parametrize("labels", [None, {}, {names.INJECT_LABEL: "false"}])
def test_unlabelled_pod_is_left_alone_even_without_an_owner(labels):
    pod = {"metadata": {"labels": labels}, "spec": {}}
    assert answer(pod) == {"uid": "review-1", "allowed": True}


def test_second_admission_and_update_change_nothing():
    assert answer(admitted(indexed_pod())) == {"uid": "review-1", "allowed": True}
    assert answer(indexed_pod(), "UPDATE") == {"uid": "review-1", "allowed": True}


def test_pods_share_a_gang_only_within_one_workload():
    assert gang_of(indexed_pod(0)) == gang_of(indexed_pod(1)) != gang_of(indexed_pod(0, uid="recreated"))
    assert gang_of(job_set_pod(0)) == gang_of(job_set_pod(1)) != gang_of(job_set_pod(0, uid="recreated"))
    leader = gang_of(group_pod("serve-1", worker="0"))
    assert leader == gang_of(group_pod("serve-1-2", group="1")) != gang_of(group_pod("serve-0-2", group="0"))
    assert leader == gang_of(group_pod("serve-1", worker="0", group="1"))


@pytest.mark.parametrize(
    ("pod", "node"),
    [
        (indexed_pod(7), "worker-7"),
        (job_set_pod(2), "gpu-2-3"),
        (owned_pod("apps/v1", "StatefulSet", name="train-12"), "worker-12"),
        (group_pod("serve-4", worker="0"), "worker-0"),
        (group_pod("serve-4-2", group="4"), "worker-2"),
        (owned_pod(), "$(POD_NAME)-0"),
        (owned_pod("ray.io/v1", "RayCluster"), "$(POD_NAME)-0"),
    ],
)
def test_node_name(pod, node):
    assert flag(admitted(pod), "--node") == node


@pytest.mark.parametrize("name", ["a", "7b.v2", "x" * 253, "x" * 32 + "." + "y" * 40])
def test_any_owner_name_gives_valid_names(name):
    gang = place(indexed_pod(owner=name)).owner.gang("team")
    assert re.fullmatch(DNS_LABEL, gang.store_name)
    assert len(gang.store_name) <= 52
    assert len(gang.name) <= names.MAX_LABEL


def test_annotations_set_shards_rpc_and_resources():
    asked = {"shards": " 3\n", "rpc-transports": "shm, uv", "rpc-channels": "cma,basic,"}
    asked |= {"rpc-max-concurrent-dials": "4", "sidecar": '{"resources": {"limits": {"memory": "1Gi"}}}'}
    pod = admitted(indexed_pod(0, {f"rallypoint.dev/{key}": text for key, text in asked.items()}))
    assert len(flag(pod, "--shards").split(",")) == 3
    assert pod["spec"]["initContainers"][0]["resources"] == {"limits": {"memory": "1Gi"}}
    assert variables(pod["spec"]["containers"][0]) == {
        "RALLYPOINT_HOOK_DIR": "/rallypoint",
        "RALLYPOINT_RPC_TRANSPORTS": "shm,uv",
        "RALLYPOINT_RPC_CHANNELS": "cma,basic",
        "RALLYPOINT_RPC_MAX_CONCURRENT_DIALS": "4",
    }


@pytest.mark.parametrize(
    ("containers", "chosen", "hooked"),
    [
        (["a", "b"], None, ["a"]),
        (["istio-proxy", "b"], None, ["b"]),
        (["logs", "pytorch"], None, ["pytorch"]),
        (["a", "b", "c"], "c, b", ["b", "c"]),
    ],
)
def test_worker_containers(containers, chosen, hooked):
    pod = indexed_pod(0, {"rallypoint.dev/containers": chosen} if chosen else {})
    pod["spec"]["containers"] = [{"name": name, "image": "any"} for name in containers]
    assert [one["name"] for one in admitted(pod)["spec"]["containers"] if "env" in one] == hooked


def annotated(key, text):
    return indexed_pod(0, {f"rallypoint.dev/{key}": text})


def with_spec(**spec):
    pod = indexed_pod()
    return pod | {"spec": pod["spec"] | spec}


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        ({"metadata": {"labels": {names.INJECT_LABEL: "true"}}, "spec": {}}, "it has no controller"),
        (indexed_pod("x"), "job-completion-index is 'x', which is not an index"),
        (indexed_pod(owner="../secrets"), "is not a DNS subdomain"),
        (job_set_pod(uid=""), "lacks jobset.sigs.k8s.io/jobset-uid, which JobSet sets from version 0.9"),
        (owned_pod("kubeflow.org/v1", "PyTorchJob"), "lacks training.kubeflow.org/replica-type"),
        (annotated("shards", "0"), "annotation rallypoint.dev/shards: should be greater than or equal to 1"),
        (annotated("shards", "65"), "annotation rallypoint.dev/shards: should be less than or equal to 64"),
        (annotated("shards", ""), "annotation rallypoint.dev/shards must be a whole number"),
        (annotated("shard", "2"), "did you mean rallypoint.dev/shards?"),
        (annotated("inject", "true"), "annotation rallypoint.dev/inject is unknown"),
        (annotated("rpc-transports", "tcp"), "rpc-transports[0]: should be 'shm', 'uv' or 'ibv'"),
        (annotated("rpc-transports", "uv,shm"), "rpc-transports: must end with uv or ibv"),
        (annotated("store", "[]"), "annotation rallypoint.dev/store must be a JSON object"),
        (annotated("store", '{"tunning": "Off"}'), "store.tunning: unknown field (did you mean tuning?)"),
        (annotated("store", " " * 9000), "is longer than 8192 characters"),
        (annotated("store", '{"a":' * 800 + "1" + "}" * 800), "annotation rallypoint.dev/store"),
        (annotated("containers", "trainer"), "must name some of the pod's containers: main"),
        (with_spec(dnsPolicy="Default"), "spec.dnsPolicy: cannot be Default"),
        (with_spec(initContainers=[{"name": "rallypoint"}]), "the name rallypoint is reserved"),
    ],
)
def test_refusal_names_the_cause(pod, reason):
    response = answer(pod)
    assert not response["allowed"]
    assert reason in response["status"]["message"]


@pytest.mark.parametrize(
    ("container", "procs"),
    [
        ({"command": ["torchrun", "--nproc-per-node", "8"]}, 8),
        (
            {
                "args": ["torchrun --nproc_per_node=4 a.py"],
                "env": [{"name": "PET_NPROC_PER_NODE", "value": "2"}],
            },
            4,
        ),
        ({"env": [{"name": "PET_NPROC_PER_NODE", "value": "2"}]}, 2),
        ({"env": [{"name": "PET_NPROC_PER_NODE", "value": "auto"}]}, 1),
    ],
)
def test_procs_per_node(container, procs):
    assert procs_per_node(container) == procs
