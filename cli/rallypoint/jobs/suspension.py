"""Reads from an injected workload itself whether it is suspended or queued: it may have no status yet."""

import json
from urllib.parse import quote

from rallypoint.status.source import Source, Target
from rallypoint_operator import names
from rallypoint_operator.control.api import ApiError, Resource
from rallypoint_operator.injection import placement
from rallypoint_operator.injection.workloads import READERS
from rallypoint_operator.names import Json

OwnerType = tuple[str, str]
# For each type that can be suspended, the field of its spec that holds `suspend`, if it is not the spec.
HOLDERS = {placement.JOB: None, placement.JOB_SET: None, placement.PYTORCH_JOB: "runPolicy"}


def resource_of(owner: OwnerType) -> Resource:
    return Resource(owner[0], READERS[owner][0])


async def suspended_type(source: Source, target: Target) -> OwnerType | None:
    """The target's type, if it exists, asks for injection and is suspended."""
    for owner, holder in HOLDERS.items():
        if owner[1].lower() == target.kind:
            spec = (await _workload(source, owner, target.name)).get("spec", {})
            is_suspended = (spec.get(holder, {}) if holder else spec).get("suspend")
            # Each kind keeps its pod templates elsewhere.
            return owner if is_suspended and json.dumps(names.INJECT_LABEL) in json.dumps(spec) else None
    return None


async def queue_of(source: Source, owner: OwnerType, name: str) -> str | None:
    """Kueue also labels what a default queue takes."""
    labels: dict[str, str] = (await _workload(source, owner, name)).get("metadata", {}).get("labels", {})
    return labels.get(names.QUEUE_LABEL)


async def _workload(source: Source, owner: OwnerType, name: str) -> Json:
    path = resource_of(owner).path(quote(source.namespace, safe=""), quote(name, safe=""))
    try:
        return await source.api.request("GET", path)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return {}
