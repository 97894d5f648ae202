"""Reads from an injected workload itself whether it is suspended, since it may have no status yet."""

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
            spec = await _spec(source, resource_of(owner), target.name)
            is_suspended = (spec.get(holder, {}) if holder else spec).get("suspend")
            # Each kind keeps its pod templates elsewhere.
            return owner if is_suspended and json.dumps(names.INJECT_LABEL) in json.dumps(spec) else None
    return None


async def _spec(source: Source, resource: Resource, name: str) -> Json:
    path = resource.path(quote(source.namespace, safe=""), quote(name, safe=""))
    try:
        spec: Json = (await source.api.request("GET", path)).get("spec", {})
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        return {}
    return spec
