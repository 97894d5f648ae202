"""How many shards a job gets, and what its sidecars and shards ask of the scheduler."""

import math

from rallypoint_operator.names import Json

RANKS_PER_SHARD = 2048
MAX_DEFAULT_SHARDS = 64
MIN_PODS_PER_RELAY = 64


def default_shards(ranks: int) -> int:
    return min(math.ceil(ranks / RANKS_PER_SHARD), MAX_DEFAULT_SHARDS)


def pods_per_relay(wanted: bool | None, shards: int, pods: int | None) -> int:
    """0 for no relays. A relay pays more for a message than Valkey does, so a few of them gain nothing."""
    if wanted is None:
        wanted = shards >= 4 and (pods is None or pods >= MIN_PODS_PER_RELAY * shards)
    return math.ceil((pods or 1) / shards) if wanted else 0


# Neither has a CPU limit if it can help it: both work in one short burst, which throttling would stretch.
def sidecar_resources(pod_spec: Json) -> Json:
    if pod_spec.get("resources"):
        return {}  # a request of ours could overdraw the pod's own budget, which makes the pod invalid
    limits = [container.get("resources", {}).get("limits", {}) for container in pod_spec["containers"]]
    if all("cpu" in one and "memory" in one for one in limits):
        # Anything else would take the class Guaranteed, and with it its pinned cores, from such a pod.
        return {kind: {"cpu": "250m", "memory": "256Mi"} for kind in ("requests", "limits")}
    return {"requests": {"cpu": "20m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}


def shard_resources(ranks: int, shards: int) -> Json:
    # Gloo's addresses grow with the square of the world: about 8 bytes for each pair of ranks.
    data_mib = math.ceil(8 * ranks**2 / shards / 2**20)
    millicores = max(50, min(1000, 1000 * ranks // (shards * RANKS_PER_SHARD)))
    return {
        "requests": {"cpu": f"{millicores}m", "memory": f"{96 + data_mib}Mi"},
        "limits": {"memory": f"{1024 + 3 * data_mib}Mi"},
    }
