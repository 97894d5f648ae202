"""Does what the controllers of other job APIs would do with our examples, since they cannot run here.

Each function follows the named source file. It creates the example's owner and what the controller makes
of it, on the real API server, so the real Job and StatefulSet controllers make the pods where they would.
"""

import copy
import json

from rallypoint_operator.names import owner_reference
from support.cluster import WORKER_IMAGE, eventually
from support.injected import as_env, example, from_field, running

STAND_IN = "rallypoint.dev/stand-in"
CRDS = {
    "jobsets.jobset.x-k8s.io": ("JobSet", "v1alpha2"),
    "pytorchjobs.kubeflow.org": ("PyTorchJob", "v1"),
    "jobs.batch.volcano.sh": ("Job", "v1alpha1"),
    "leaderworkersets.leaderworkerset.x-k8s.io": ("LeaderWorkerSet", "v1"),
}


def stand_in_crd(name):
    """It has no schema, and no status subresource, so that a test can patch the status."""
    (kind, version), (plural, _, group) = CRDS[name], name.partition(".")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name, "labels": {STAND_IN: "true"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def _create(namespace, body):
    return json.loads(namespace.kubectl("create", "-o", "json", "-f", "-", stdin=json.dumps(body)).stdout)


def _child(owner, api_version, kind, name, spec, **metadata):
    metadata |= {"name": name, "ownerReferences": [owner_reference(owner)]}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _service(owner, name, selector, unready):
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": unready}
    return _child(owner, "v1", "Service", name, spec)


def _marked(template, labels, annotations=(), env=()):
    template = copy.deepcopy(template)
    metadata, container = template.setdefault("metadata", {}), template["spec"]["containers"][0]
    metadata["labels"] = metadata.get("labels", {}) | labels
    metadata["annotations"] = metadata.get("annotations", {}) | dict(annotations)
    container["env"] = [*container.get("env", ()), *env]
    return template


def _prefixed(prefix, marks):
    return {f"{prefix}/{key}": str(value) for key, value in marks.items()}


def jobset(namespace, program, body=None):
    """kubernetes-sigs/jobset, pkg/controllers/jobset_controller.go: labelAndAnnotateObject."""
    owner = _create(namespace, body or example("jobset")[-1])
    name, (replicated,) = owner["metadata"]["name"], owner["spec"]["replicatedJobs"]
    children = [_service(owner, name, {"jobset.sigs.k8s.io/jobset-name": name}, unready=True)]
    replicas = replicated.get("replicas", 1)
    for index in range(replicas):
        marks = {"jobset-name": name, "jobset-uid": owner["metadata"]["uid"], "restart-attempt": 0}
        marks |= {"replicatedjob-name": replicated["name"], "replicatedjob-replicas": replicas}
        marks |= {"global-replicas": replicas, "job-index": index, "job-global-index": index}
        marks = _prefixed("jobset.sigs.k8s.io", marks)
        template = running(_marked(replicated["template"]["spec"]["template"], marks, marks), program)
        template["spec"] = {"restartPolicy": "OnFailure", "subdomain": name} | template["spec"]
        spec = replicated["template"]["spec"] | {"completionMode": "Indexed", "template": template}
        job_name = f"{name}-{replicated['name']}-{index}"
        children.append(_child(owner, "batch/v1", "Job", job_name, spec, labels=marks, annotations=marks))
    namespace.apply(*children)
    return children


def trainjob(namespace, program):
    """kubeflow/trainer, pkg/runtime/framework/plugins/torch/torch.go: a JobSet with the TrainJob's name."""
    runtime, train_job = example("trainjob")
    name, trainer = train_job["metadata"]["name"], train_job["spec"]["trainer"]
    spec = runtime["spec"]["template"]["spec"]
    job = spec["replicatedJobs"][0]["template"]["spec"]
    job |= {"parallelism": trainer["numNodes"], "completions": trainer["numNodes"]}
    env = [
        *as_env({"PET_NNODES": trainer["numNodes"], "PET_NPROC_PER_NODE": trainer["numProcPerNode"]}),
        from_field("PET_NODE_RANK", "metadata.annotations['batch.kubernetes.io/job-completion-index']"),
        *as_env({"PET_MASTER_ADDR": f"{name}-node-0-0.{name}", "PET_MASTER_PORT": 29500}),
    ]
    job["template"]["spec"]["containers"][0] |= {"command": trainer["command"], "env": env}
    body = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": name}}
    jobset(namespace, program, body | {"spec": spec})


def pytorchjob(namespace, program, body=None):
    """kubeflow/trainer, release-1.9, pkg/controller.v1: common/pod.go and pytorch/envvar.go."""
    owner = _create(namespace, body or example("pytorchjob")[-1])
    name, children = owner["metadata"]["name"], []
    for rank, role in enumerate(["Master", "Worker"]):
        replica, pod_name = owner["spec"]["pytorchReplicaSpecs"][role], f"{name}-{role.lower()}-0"
        labels = {"job-name": name, "operator-name": "pytorchjob-controller"}
        labels = _prefixed(
            "training.kubeflow.org", labels | {"replica-type": role.lower(), "replica-index": 0}
        )
        master = {"MASTER_PORT": 23456, "MASTER_ADDR": f"{name}-master-0"}
        env = master | {f"PET_{key}": value for key, value in master.items()}
        env |= {"WORLD_SIZE": 2, "RANK": rank, "PET_NODE_RANK": rank, "PET_NNODES": 2}
        pod = running(_marked(replica["template"], labels, env=as_env(env)), program)
        pod["spec"]["restartPolicy"] = replica["restartPolicy"]
        children.append(_child(owner, "v1", "Pod", pod_name, pod["spec"], **pod["metadata"]))
        children.append(_service(owner, pod_name, labels, unready=False))
    namespace.apply(*children)


def volcano(namespace, program):
    """volcano-sh/volcano, pkg/controllers/job: createJobPod, and the svc and pytorch plugins."""
    owner = _create(namespace, example("volcano")[-1])
    name = owner["metadata"]["name"]
    children = [_service(owner, name, {"volcano.sh/job-name": name}, unready=False)]
    for rank, task in enumerate(owner["spec"]["tasks"]):
        pod_name, master = f"{name}-{task['name']}-0", f"{name}-master-0.{name}"
        labels = _prefixed("volcano.sh", {"job-name": name, "task-spec": task["name"], "task-index": 0})
        annotations = labels | _prefixed("volcano.sh", {"job-version": 0, "job-retry-count": 0})
        env = as_env({"MASTER_ADDR": master, "MASTER_PORT": 23456, "WORLD_SIZE": 2, "RANK": rank})
        pod = running(_marked(task["template"], labels, annotations, env), program)
        pod["spec"] |= {"hostname": pod_name, "subdomain": name}
        if task["name"] == "worker":
            probe = ["bash", "-c", f"until echo > /dev/tcp/{master}/23456; do sleep 2; done"]
            pod["spec"]["initContainers"] = [
                {"name": "wait-for-master", "image": WORKER_IMAGE, "command": probe}
            ]
        children.append(_child(owner, "v1", "Pod", pod_name, pod["spec"], **pod["metadata"]))
    namespace.apply(*children)


def leaderworkerset(namespace, program):
    """kubernetes-sigs/lws, pkg/controllers: a StatefulSet of leaders, each of which owns one of workers.

    The pods lack the labels that its pod webhook adds, as when Rallypoint's runs first.
    """
    owner = _create(namespace, example("leaderworkerset")[-1])
    name, group = owner["metadata"]["name"], owner["spec"]["leaderWorkerTemplate"]
    prefix = "leaderworkerset.sigs.k8s.io"

    def stateful_set(parent, marks, leader, index, **spec):
        labels = _prefixed(prefix, {"name": name} | marks)
        template = running(_marked(group["workerTemplate"], labels, {f"{prefix}/size": "2"}), program)
        variables = {"LWS_LEADER_ADDRESS": f"{leader}.{name}.{namespace.name}", "LWS_GROUP_SIZE": 2}
        template["spec"]["containers"][0]["env"][:0] = [
            from_field("POD", "metadata.name"),
            *as_env(variables | {"LWS_WORKER_INDEX": index}),
        ]
        spec |= {"serviceName": name, "podManagementPolicy": "Parallel", "template": template}
        spec["selector"] = {"matchLabels": labels}
        return _child(parent, "apps/v1", "StatefulSet", parent["metadata"]["name"], spec)

    groups = owner["spec"]["replicas"]
    namespace.apply(
        _service(owner, name, {f"{prefix}/name": name}, unready=True),
        stateful_set(owner, {"worker-index": 0}, "$(POD)", 0, replicas=groups),
    )
    for index in range(groups):
        leader = eventually(lambda pod=f"{name}-{index}": namespace.get("Pod", pod), "a leader")
        marks = {"group-index": index}
        namespace.apply(stateful_set(leader, marks, f"{name}-{index}", 1, replicas=1, ordinals={"start": 1}))
