"""Whether a whole gang fits a quota or a queue. Admission only ever looks at one pod."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from kubernetes.utils.quantity import parse_quantity

from rallypoint.doctor.verdicts import Checkup
from rallypoint_operator.names import Json
from rallypoint_operator.namespace_limits import covers

PodCounts = Sequence[tuple[Json, int]]
"""The spec of each kind of pod, and how many of it there are."""


def needs(pods: PodCounts) -> dict[str, Decimal]:
    """By each name that a ResourceQuota may have for it."""
    total = defaultdict[str, Decimal](Decimal)
    for pod, count in pods:
        total["pods"] += count
        total["count/pods"] += count
        sidecars = [one for one in pod.get("initContainers", ()) if one.get("restartPolicy") == "Always"]
        for container in [*pod["containers"], *sidecars]:
            for name, amount in _amounts(container.get("resources") or {}):
                total[name] += count * parse_quantity(amount)
    return dict(total)


def _amounts(resources: Json) -> Iterator[tuple[str, object]]:
    limits = resources.get("limits", {})
    for name, amount in (limits | resources.get("requests", {})).items():
        yield from ((name, amount), (f"requests.{name}", amount))
    yield from ((f"limits.{name}", amount) for name, amount in limits.items())


def of_quotas(quotas: Sequence[Json], pods: PodCounts, objects: dict[str, int]) -> list[Checkup]:
    found = [one for quota in quotas for one in _shortages(quota, pods, objects)]
    fine = "the whole job fits, with its sidecars and shards" if quotas else "this namespace has none"
    return found or [Checkup("quota", "ok", fine)]


def _shortages(quota: Json, pods: PodCounts, objects: dict[str, int]) -> Iterator[Checkup]:
    needed = needs([(pod, count) for pod, count in pods if covers(quota["spec"], pod)]) | objects
    name, used = quota["metadata"]["name"], quota.get("status", {}).get("used", {})
    for resource, hard in quota["spec"].get("hard", {}).items():
        need, taken = Decimal(needed.get(resource, 0)), used.get(resource, "0")
        message = f"the job needs {_shown(resource, need)} of {resource}, and quota {name} allows {hard}"
        if need > parse_quantity(hard):
            yield Checkup("quota", "problem", message, "ask for less, or have the quota raised")
        elif need and need + parse_quantity(taken) > parse_quantity(hard):
            cure = "the job waits until others end. To start sooner, ask for less"
            yield Checkup("quota", "warning", f"{message}, of which {taken} is in use", cure)


def of_cluster_queue(queue: Json, workers: PodCounts) -> Iterator[Checkup]:
    """Nothing if the workers fit, or might by borrowing. Shards do not queue."""
    name, spec, needed = queue["metadata"]["name"], queue["spec"], needs(workers)
    most = defaultdict[str, Decimal](Decimal)
    for flavor in (one for group in spec.get("resourceGroups", ()) for one in group["flavors"]):
        for quota in flavor["resources"]:
            most[quota["name"]] = max(most[quota["name"]], parse_quantity(quota["nominalQuota"]))
    borrows = spec.get("cohortName") or spec.get("cohort")
    for resource in (key.removeprefix("requests.") for key in needed if key.startswith("requests.")):
        need = f"the job needs {_shown(resource, needed[resource])} of {resource}"
        if resource not in most and needed[resource]:
            cure = "add it to coveredResources, unless Kueue is set up to leave it out"
            yield Checkup("queue", "warning", f"{need}, which ClusterQueue {name} does not cover", cure)
        elif needed[resource] > most[resource] and not borrows:
            message = f"{need}, and ClusterQueue {name} has {_shown(resource, most[resource])} in all"
            yield Checkup("queue", "problem", message, "ask for less, or use a larger queue")


def _shown(resource: str, amount: Decimal) -> str:
    in_bytes = resource.endswith(("memory", "storage"))
    return f"{amount / 2**20:.0f}Mi" if in_bytes else f"{amount.normalize():f}"
