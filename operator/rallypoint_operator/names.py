"""The names, labels and ports that the operator, the webhook and the commands agree on."""

import hashlib
from dataclasses import dataclass
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

GROUP = "rallypoint.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "DistributedJob"
PLURAL = "distributedjobs"

JOB_LABEL = f"{GROUP}/job"
GANG_LABEL = f"{GROUP}/gang"
COMPONENT_LABEL = f"{GROUP}/component"
ROLE_LABEL = f"{GROUP}/role"
ATTEMPT_LABEL = f"{GROUP}/attempt"
IN_PLACE_LABEL = f"{GROUP}/in-place"
INJECT_LABEL = f"{GROUP}/inject"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
DEFAULT_QUEUE = "default"
NODE_ANNOTATION = f"{GROUP}/node"
RULES_ANNOTATION = f"{GROUP}/restart-rules"
UNTUNED_ANNOTATION = f"{GROUP}/untuned-because"

WORKER = "worker"
SHARD = "shard"
SIDECAR_CONTAINER = "rallypoint"
HOOK_VOLUME = "rallypoint-hook"
SHM_VOLUME = "rallypoint-shm"

SHARD_PORT = 29410
SHARD_METRICS_PORT = 29411
RELAY_PORT = 29409

MAX_LABEL = 63
# A StatefulSet labels its pods with its name and an 11-character revision.
_MAX_STATEFUL_SET = MAX_LABEL - 11


def shorten(name: str, limit: int) -> str:
    """`name` if it fits, or else its start and a hash that keeps different names apart."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 7].rstrip('-.')}-{digest(name)[:6]}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Gang:
    """The pods that share one store: a DistributedJob's workers, or those of an injected workload."""

    namespace: str
    name: str
    """A DNS label that starts with a letter."""
    id: str
    """A label value that a later gang of the same name does not share, such as the owner's UID."""
    owner: Json | None = None
    """The owner reference of every child."""

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.id

    @property
    def store_name(self) -> str:
        return f"{shorten(self.name, _MAX_STATEFUL_SET - len('-store'))}-store"

    @property
    def secret_name(self) -> str:
        # Unique to the gang, so the operator needs no right to read a Secret to know whose it is.
        return f"{self.store_name}-{digest(self.id)[:8]}"

    def shard_addresses(self, shards: int, port: int = SHARD_PORT) -> list[str]:
        """Relative to the pod's DNS search path, so they hold under any cluster domain."""
        return [f"{self.store_name}-{index}.{self.store_name}:{port}" for index in range(shards)]

    def labels(self, component: str) -> dict[str, str]:
        return {JOB_LABEL: self.name, GANG_LABEL: self.id, COMPONENT_LABEL: component}

    def metadata(self, name: str, component: str) -> Json:
        owners = {"ownerReferences": [self.owner]} if self.owner else {}
        return {"name": name, "namespace": self.namespace, "labels": self.labels(component), **owners}


def owner_reference(owner: Json) -> Json:
    metadata = owner["metadata"]
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": True,
    }
