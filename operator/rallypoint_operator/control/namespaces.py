"""Reads what a namespace demands of its pods."""

import asyncio

from rallypoint_operator.control.api import RESOURCES, Api
from rallypoint_operator.namespace_limits import NamespaceLimits


async def read_limits(api: Api, namespace: str) -> NamespaceLimits:
    paths = [RESOURCES[kind].path(namespace) for kind in ("ResourceQuota", "LimitRange")]
    quotas, ranges = await asyncio.gather(*(api.request("GET", path) for path in paths))
    return NamespaceLimits.of(quotas["items"], ranges["items"])
