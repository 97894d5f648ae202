"""Answers an AdmissionReview. The answer depends on its arguments alone, and nothing else is touched."""

import base64
import json

from rallypoint_operator import names, worker_env
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.children.sidecar import Ports, SidecarRequest, with_sidecar
from rallypoint_operator.children.workers import rpc_settings, template_cautions
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.injection.options import pod_options, shard_count, worker_containers
from rallypoint_operator.injection.placement import VOLCANO_JOB, Refusal, is_labelled, place
from rallypoint_operator.names import Json
from rallypoint_operator.namespace_limits import NamespaceLimits
from rallypoint_operator.sizing import pods_per_relay
from rallypoint_operator.spec.cautions import Caution, pod_cautions
from rallypoint_operator.spec.rules import POD_RULES
from rallypoint_operator.spec.validation import InvalidJob, parse_job

_POD_NAME = {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
# A DistributedJob leaves these to the operator. Here they belong to the pod's own controller.
_NOT_OUR_FIELDS = ("restartPolicy", "hostname", "subdomain")
_VOLCANO_PROBE = "wait-for-master"
_NO_LIMITS = NamespaceLimits()


def respond(request: Json, installation: Installation, limits: NamespaceLimits = _NO_LIMITS) -> Json:
    """The `response` to an AdmissionReview's `request`."""
    response = {"uid": request["uid"], "allowed": True}
    if request["operation"] != "CREATE" or request["kind"]["kind"] != "Pod":
        return response
    pod = request["object"]
    try:
        patch = _patch(pod, inject(pod, request["namespace"], installation, limits))
    except Refusal as refusal:
        message = plain(f"the pod is labelled {names.INJECT_LABEL}, but {refusal}", 1000)
        return response | {"allowed": False, "status": {"code": 403, "message": message}}
    if not patch:
        return response
    return response | {
        "patchType": "JSONPatch",
        "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        **_warnings(pod_cautions(pod, worker_containers(pod))),
    }


def advise(request: Json) -> Json:
    """The `response` for a DistributedJob. It allows every one, since refusals are the CRD's business."""
    try:
        cautions = template_cautions(parse_job(request["object"]))
    except InvalidJob:
        cautions = []
    return {"uid": request["uid"], "allowed": True, **_warnings(cautions)}


def _warnings(cautions: list[Caution]) -> Json:
    return {"warnings": [plain(caution.message, 1000) for caution in cautions]} if cautions else {}


def inject(
    pod: Json, namespace: str, installation: Installation, limits: NamespaceLimits = _NO_LIMITS
) -> Json:
    """The pod with a sidecar, or the same pod if it needs none. Raises Refusal."""
    if not is_labelled(pod) or _has_sidecar(pod):
        return pod
    placement, options = place(pod), pod_options(pod)
    workers = [container["name"] for container in worker_containers(pod)]
    for rule in POD_RULES:
        if rule.field not in _NOT_OUR_FIELDS and not rule.holds(pod["spec"]):
            raise Refusal(f"spec.{rule.field}: {rule.message}")

    gang = placement.owner.gang(namespace)
    request = SidecarRequest(
        gang=gang,
        shards=shard_count(options),
        # A pod with a generateName has no name yet.
        node=placement.node or worker_env.node_name(f"$({_POD_NAME['name']})", 0),
        node_variables=[] if placement.node else [_POD_NAME],
        attempt=None,
        ports=Ports.on_host(gang) if pod["spec"].get("hostNetwork") else Ports(),
        resources=options.sidecar.resources,
        limits=limits,
        pods_per_relay=pods_per_relay(options.store.relays, shard_count(options), None),
    )
    variables = worker_env.hook_variables(rpc_settings(options))
    if placement.attempt is not None:
        variables[worker_env.ATTEMPT] = str(placement.attempt)
    pod = with_sidecar(pod, request, installation, workers, variables)
    for container in pod["spec"]["containers"]:
        if container["name"] in workers:
            # The API server has filled in its default by now, so with_sidecar's never applies.
            container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    if placement.node:
        pod["metadata"]["labels"][names.ROLE_LABEL] = names.shorten(placement.role, names.MAX_LABEL)
        pod["metadata"]["annotations"][names.NODE_ANNOTATION] = placement.node
    if placement.owner.type == VOLCANO_JOB:
        # It waits for a store on the master's port, where there is none now. Init holds the ranks instead.
        spec = pod["spec"]
        spec["initContainers"] = [one for one in spec["initContainers"] if one["name"] != _VOLCANO_PROBE]
    return pod


def _has_sidecar(pod: Json) -> bool:
    containers = [container["name"] for container in pod["spec"].get("initContainers", ())]
    return names.SIDECAR_CONTAINER in containers and names.GANG_LABEL in pod["metadata"]["labels"]


def _patch(before: Json, after: Json) -> list[Json]:
    """In a JSON Patch, `add` also replaces."""
    return [
        {"op": "add", "path": f"/{part}/{field}", "value": value}
        for part in ("metadata", "spec")
        for field, value in after[part].items()
        if value != before[part].get(field)
    ]
