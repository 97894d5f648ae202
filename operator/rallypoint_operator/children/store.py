"""The objects that make up one gang's store, whoever owns it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rallypoint_operator import names, sizing
from rallypoint_operator.children import kueue
from rallypoint_operator.children.installation import PASSWORD_KEY, Installation, ready_probe
from rallypoint_operator.names import RELAY_PORT, SHARD, SHARD_METRICS_PORT, SHARD_PORT, Gang, Json
from rallypoint_operator.namespace_limits import NamespaceLimits
from rallypoint_operator.spec.model import Store

UNSAFE_SYSCTLS = ("net.core.somaxconn", "net.ipv4.tcp_max_syn_backlog")
DATA_VOLUME = "data"
_IMAGE_GROUP = 65532


@dataclass(frozen=True)
class StoreRequest:
    gang: Gang
    options: Store
    shards: int
    ranks: int
    pull_secrets: list[Json] = field(default_factory=list)
    """Those of the workers, which often also open the registry that holds our image."""
    host_network: bool = False
    """Whether any worker uses the node's network."""
    priority_class: str | None = None
    """That of the workers. At a lower priority, the job's own pods could preempt its store."""
    password_owners: list[Json] | None = None
    """The password's owner references, if they are not those of the other children."""
    limits: NamespaceLimits = field(default_factory=NamespaceLimits)
    beside_kueue: bool = False
    """Whether Kueue would otherwise queue the shards."""
    coordinates: bool = False
    """Whether the gang restarts in place."""


def _with_defaults(request: StoreRequest, installation: Installation) -> StoreRequest:
    defaults = installation.defaults.store
    priority = request.priority_class or defaults.priority_class_name
    return replace(request, options=defaults.fill(request.options), priority_class=priority)


def password_secret(gang: Gang, password: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": gang.metadata(gang.secret_name, SHARD),
        "immutable": True,
        "stringData": {PASSWORD_KEY: password},
    }


def headless_service(gang: Gang, name: str, component: str, ports: dict[str, int]) -> Json:
    """Gives each pod a DNS name from the moment it has an address."""
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": gang.metadata(name, component),
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": gang.labels(component),
            "ports": [{"name": name, "port": port} for name, port in ports.items()],
        },
    }


def store_surroundings(request: StoreRequest, installation: Installation) -> list[Json]:
    """What should exist before the shards do."""
    request = _with_defaults(request, installation)
    gang = request.gang
    ports = {"tcp-store": SHARD_PORT, "tcp-relay": RELAY_PORT, "metrics": SHARD_METRICS_PORT}
    return [
        _network_policy(request, installation),
        headless_service(gang, gang.store_name, SHARD, ports),
        *([_disruption_budget(request)] if request.options.disruption_budget else []),
    ]


def _network_policy(request: StoreRequest, installation: Installation) -> Json:
    gang = request.gang
    # Traffic from a hostNetwork pod comes from its node, which no pod selector matches.
    workers = {"podSelector": {"matchLabels": {names.GANG_LABEL: gang.id}}}
    ports = [{"port": SHARD_PORT}, {"port": RELAY_PORT}]
    ingress: list[Json] = [{"ports": ports, **({} if request.host_network else {"from": [workers]})}]
    if installation.metrics_peers:
        ingress.append({"ports": [{"port": SHARD_METRICS_PORT}], "from": list(installation.metrics_peers)})
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": gang.metadata(gang.store_name, SHARD),
        "spec": {
            "podSelector": {"matchLabels": gang.labels(SHARD)},
            "policyTypes": ["Ingress"],
            "ingress": ingress,
        },
    }


def _disruption_budget(request: StoreRequest) -> Json:
    gang = request.gang
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": gang.metadata(gang.store_name, SHARD),
        "spec": {
            "selector": {"matchLabels": gang.labels(SHARD)},
            # A shard with a volume can move: the ranks only pause.
            "maxUnavailable": 1 if request.options.storage else 0,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def shard_set(request: StoreRequest, installation: Installation, untuned_because: str = "") -> Json:
    """`untuned_because` is the cluster's refusal of the unsafe sysctls, which are then left out."""
    gang, options = request.gang, request.options
    metadata = gang.metadata(gang.store_name, SHARD)
    if untuned_because:
        metadata["annotations"] = {names.UNTUNED_ANNOTATION: untuned_because}
    tuned = options.tuning != "Off" and not untuned_because
    spec: Json = {
        "serviceName": gang.store_name,
        "replicas": request.shards,
        "podManagementPolicy": "Parallel",
        # A change to the template must never restart a shard that holds data.
        "updateStrategy": {"type": "OnDelete"},
        "selector": {"matchLabels": gang.labels(SHARD)},
        "template": _shard_template(request, installation, shard_sysctls(options) if tuned else {}),
    }
    if request.coordinates:
        _mount_restart_rules(spec["template"]["spec"])
    if storage := options.storage:
        claim = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": storage.size}},
            **(
                {} if storage.storage_class_name is None else {"storageClassName": storage.storage_class_name}
            ),
        }
        spec["volumeClaimTemplates"] = [{"metadata": {"name": DATA_VOLUME}, "spec": claim}]
        spec["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": "Delete", "whenScaled": "Delete"}
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}


def _mount_restart_rules(pod: Json) -> None:
    """The operator has no password, so an annotation is its way to tell the coordinator of a changed spec."""
    item = {"path": "rules", "fieldRef": {"fieldPath": f"metadata.annotations['{names.RULES_ANNOTATION}']"}}
    pod.setdefault("volumes", []).append({"name": "restarts", "downwardAPI": {"items": [item]}})
    shard = pod["containers"][0]
    shard["volumeMounts"].append({"name": "restarts", "mountPath": "/restarts"})
    shard["args"] += ["--restart-rules", "/restarts/rules"]


def untune_patch(because: str) -> Json:
    """A merge patch that turns a tuned shard set into the one that `untuned_because` would have built."""
    return {
        "metadata": {"annotations": {names.UNTUNED_ANNOTATION: because}},
        "spec": {"template": {"spec": {"securityContext": {"sysctls": None}}}},
    }


def shard_sysctls(options: Store) -> dict[str, str]:
    return dict.fromkeys(UNSAFE_SYSCTLS, str(options.backlog))


def trial_pod(request: StoreRequest, installation: Installation, sysctls: Mapping[str, str]) -> Json:
    """A shard pod to create as a dry run, which shows whether admission accepts these sysctls."""
    template = _shard_template(request, installation, sysctls)
    template["metadata"] |= {
        "generateName": f"{request.gang.store_name}-",
        "namespace": request.gang.namespace,
    }
    template["spec"]["volumes"] = [{"name": DATA_VOLUME, "emptyDir": {}}]
    return {"apiVersion": "v1", "kind": "Pod", **template}


def _shard_template(request: StoreRequest, installation: Installation, sysctls: Mapping[str, str]) -> Json:
    request = _with_defaults(request, installation)
    gang, options = request.gang, request.options
    security: Json = {"fsGroup": _IMAGE_GROUP} if options.storage and not installation.openshift else {}
    if sysctls:
        security["sysctls"] = [{"name": name, "value": value} for name, value in sysctls.items()]
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": gang.labels(SHARD)},
    }
    optional = {
        "imagePullSecrets": installation.with_pull_secrets(request.pull_secrets),
        "priorityClassName": request.priority_class,
        "nodeSelector": options.node_selector,
        "tolerations": options.tolerations,
        "affinity": options.affinity,
        "volumes": None if options.storage else [{"name": DATA_VOLUME, "emptyDir": {}}],
    }
    ports = f"{SHARD_PORT},{SHARD_METRICS_PORT},{RELAY_PORT}"
    annotations = {"traffic.sidecar.istio.io/excludeInboundPorts": ports}
    if installation.scrape_annotations:
        annotations |= {"prometheus.io/scrape": "true", "prometheus.io/port": str(SHARD_METRICS_PORT)}
    if request.beside_kueue:
        annotations |= kueue.OWN_PARENT
    return {
        "metadata": {
            "labels": gang.labels(SHARD) | {"sidecar.istio.io/inject": "false"},
            "annotations": annotations,
        },
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 10,
            "securityContext": security,
            "topologySpreadConstraints": [spread],
            "containers": [_shard_container(request, installation)],
            **{key: value for key, value in optional.items() if value},
        },
    }


def _shard_container(request: StoreRequest, installation: Installation) -> Json:
    args = [
        *("shard", "--listen", f"[::]:{SHARD_PORT}", "--backlog", str(request.options.backlog)),
        # A volume that was used before must not show this gang another's keys.
        *("--dir", f"/data/{request.gang.id}"),
        *("--metrics-host", "::", "--metrics-port", str(SHARD_METRICS_PORT)),
        *("--shards", ",".join(request.gang.shard_addresses(request.shards))),
        *("--relay-port", str(RELAY_PORT)),
    ]
    pod = {"priorityClassName": request.priority_class}
    default = installation.defaults.store.resources or sizing.shard_resources(request.ranks, request.shards)
    return installation.container(SHARD, args, request.gang.secret_name) | {
        "ports": [
            {"name": "store", "containerPort": SHARD_PORT},
            {"name": "metrics", "containerPort": SHARD_METRICS_PORT},
            {"name": "relay", "containerPort": RELAY_PORT},
        ],
        "resources": request.options.resources or request.limits.fit(default, pod, alone=True),
        "volumeMounts": [{"name": DATA_VOLUME, "mountPath": "/data"}],
        "readinessProbe": ready_probe(SHARD_METRICS_PORT, period=1, failures=3),
    }
