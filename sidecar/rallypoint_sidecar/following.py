"""Finds the next generation for a sidecar that nobody gives one, as in a pod of another controller.

Without this, a shard that once lost its data would refuse such a workload for good.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from rallypoint_common.address import Address
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.generation import read_generation
from rallypoint_engines.valkey.link import MAX_PATIENCE, LinkSettings
from rallypoint_engines.valkey.resp import RespConnection

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25


async def next_generation(
    engine: ShardedEngine, shards: Sequence[Address], settings: LinkSettings, activity: Activity
) -> int:
    """Returns once this one is over and no client is connected: ranks may train on without a shard."""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        if engine.obsolete and not activity.open_connections:
            with suppress(OSError):
                usable = [await _usable_generation(shard, settings) for shard in shards]
                if not activity.open_connections:
                    generation = max(settings.generation, *usable)
                    log.info(
                        "attempt %d is over; starting again as attempt %d", settings.generation, generation
                    )
                    return generation


async def _usable_generation(shard: Address, settings: LinkSettings) -> int:
    async with asyncio.timeout(MAX_PATIENCE):
        connection = await RespConnection.open(shard, settings.password, b"follower", lambda *_: None)
        try:
            return (await read_generation(connection, f"shard {shard}")).usable
        finally:
            connection.abort("it has answered")
