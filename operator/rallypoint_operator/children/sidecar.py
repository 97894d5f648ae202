"""Adds the sidecar and the hook to a pod, or to a pod template."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rallypoint_operator import names, sizing, worker_env
from rallypoint_operator.children.installation import Installation, ready_probe
from rallypoint_operator.names import Gang, Json
from rallypoint_operator.namespace_limits import NamespaceLimits
from rallypoint_operator.spec.model import MAX_ROLES

_IMAGE_USER = 65532
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
# A sidecar opens its socket once the hook's files are in place. The kubelet kills one that never does.
_AWAIT_SOCKET = (
    f"for try in `seq 6000`; do for file in {worker_env.HOOK_DIR}/*.sock; do [ -S $file ] && exit; done; "
    "sleep 0.02; done; exit 1"
)
# Below both the NodePort range and the kernel's ephemeral ports.
_HOST_PORTS = range(20000, 29000, 2 * MAX_ROLES + 2)


@dataclass(frozen=True)
class Ports:
    master: int = worker_env.MASTER_PORT
    listen: int = 29412
    metrics: int = 29413

    @classmethod
    def on_host(cls, gang: Gang, role_number: int = 0) -> "Ports":
        """On the node's network, each gang has a block of ports, and each of its roles a pair in it."""
        first = _HOST_PORTS[int(names.digest(gang.id), 16) % len(_HOST_PORTS)]
        return cls(master=first, listen=first + 1 + 2 * role_number, metrics=first + 2 + 2 * role_number)


@dataclass(frozen=True)
class SidecarRequest:
    gang: Gang
    shards: int
    node: str
    """The pod's name in the roster. It may refer to `node_variables` as $(NAME)."""
    node_variables: list[Json] = field(default_factory=list)
    attempt: int | None = 0
    """None where nobody numbers the attempts, so that the sidecars must."""
    ports: Ports = Ports()
    resources: Json | None = None
    limits: NamespaceLimits = field(default_factory=NamespaceLimits)
    pods_per_relay: int = 0
    """0 if the sidecar links to every shard itself."""


def with_sidecar(
    pod: Json,
    request: SidecarRequest,
    installation: Installation,
    workers: Collection[str],
    variables: Mapping[str, str],
) -> Json:
    """A copy of `pod` in which the containers named in `workers` have `variables` and reach a sidecar."""
    pod = copy.deepcopy(pod)
    metadata, spec = pod.setdefault("metadata", {}), pod["spec"]
    metadata["labels"] = metadata.get("labels", {}) | request.gang.labels(names.WORKER)
    annotations = metadata.setdefault("annotations", {})
    _exclude_from_mesh(annotations, "Outbound", names.SHARD_PORT)
    if request.pods_per_relay:
        _exclude_from_mesh(annotations, "Outbound", names.RELAY_PORT)
    _exclude_from_mesh(annotations, "Inbound", request.ports.metrics)
    if not _has_network_probes(spec):
        # Istio would send the sidecar's probe to its own proxy, which may start much later.
        annotations.setdefault("sidecar.istio.io/rewriteAppHTTPProbers", "false")

    spec["containers"] = [
        _worker(container, variables) if container["name"] in workers else container
        for container in spec["containers"]
    ]
    # Last, so that the pod's own init containers do not wait for it.
    spec.setdefault("initContainers", []).append(_sidecar(spec, request, installation))
    spec.setdefault("volumes", []).append({"name": names.HOOK_VOLUME, "emptyDir": {}})
    if secrets := installation.with_pull_secrets(spec.get("imagePullSecrets", [])):
        spec["imagePullSecrets"] = secrets
    if spec.get("hostNetwork"):
        if spec.get("dnsPolicy", "ClusterFirst") == "ClusterFirst":
            spec["dnsPolicy"] = "ClusterFirstWithHostNet"
        # Keeps pods with the same ports on different nodes. Older schedulers ignore a sidecar's own ports.
        reserved = {"containerPort": request.ports.listen, "hostPort": request.ports.listen}
        spec["containers"][0].setdefault("ports", []).append(reserved)
    return pod


def _exclude_from_mesh(annotations: dict[str, str], direction: str, port: int) -> None:
    key = f"traffic.sidecar.istio.io/exclude{direction}Ports"
    annotations[key] = ",".join(filter(None, [annotations.get(key), str(port)]))


def _has_network_probes(pod_spec: Json) -> bool:
    """Under mutual TLS, those need Istio to rewrite them."""
    handlers = [
        handler or {}
        for container in [*pod_spec["containers"], *pod_spec.get("initContainers", ())]
        for handler in [*map(container.get, _PROBES), *container.get("lifecycle", {}).values()]
    ]
    return any(kind in handler for handler in handlers for kind in ("httpGet", "tcpSocket", "grpc"))


def _worker(container: Json, variables: Mapping[str, str]) -> Json:
    wrapped = worker_env.wrap_container(container, variables)
    hook = {"name": names.HOOK_VOLUME, "mountPath": worker_env.HOOK_DIR, "readOnly": True}
    wrapped["volumeMounts"] = [*container.get("volumeMounts", ()), hook]
    # The end of a failed worker's log is how the status can quote its exception.
    wrapped.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    return wrapped


def _sidecar(pod_spec: Json, request: SidecarRequest, installation: Installation) -> Json:
    ports = request.ports
    args = [
        *("sidecar", "--listen", f"127.0.0.1:{ports.listen}"),
        *("--shards", ",".join(request.gang.shard_addresses(request.shards))),
        *("--metrics-host", "::", "--metrics-port", str(ports.metrics)),
        *(["--follow-attempts"] if request.attempt is None else ["--attempt", str(request.attempt)]),
        *("--node", request.node, "--hook-dir", worker_env.HOOK_DIR),
    ]
    if request.pods_per_relay:
        relays = request.gang.shard_addresses(request.shards, names.RELAY_PORT)
        args += ["--relays", ",".join(relays), "--pods-per-relay", str(request.pods_per_relay)]
    container = installation.container(names.SIDECAR_CONTAINER, args, request.gang.secret_name)
    container["env"] += request.node_variables
    # Otherwise the user is left open, for clusters that assign one.
    if pod_spec.get("securityContext", {}).get("runAsUser") == 0:
        container["securityContext"]["runAsUser"] = _IMAGE_USER
    default = installation.defaults.sidecar.resources or sizing.sidecar_resources(pod_spec)
    return container | {
        "restartPolicy": "Always",
        "ports": [{"name": "rp-metrics", "containerPort": ports.metrics}],
        "resources": request.resources or request.limits.fit(default, pod_spec, alone=False),
        "volumeMounts": [{"name": names.HOOK_VOLUME, "mountPath": worker_env.HOOK_DIR}],
        # Workers wait for the hook, and not for the store. A start-up probe would cost them a second more.
        "lifecycle": {"postStart": {"exec": {"command": ["busybox", "sh", "-c", _AWAIT_SOCKET]}}},
        "readinessProbe": ready_probe(ports.metrics, period=2, failures=2),
    }
