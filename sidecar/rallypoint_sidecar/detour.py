"""Notices that no relay gets through although the shards are there, so that the sidecar can do without.

A store of an earlier release has no relays, and a firewall may let only sidecars reach only the shards' port.
"""

import asyncio
from collections.abc import Sequence

from rallypoint_common.address import Address
from rallypoint_common.host import first_to_end
from rallypoint_engines.valkey.engine import ShardedEngine


class RelaysUnusable(Exception):
    pass


async def await_relay(engine: ShardedEngine, shards: Sequence[Address], patience: float) -> None:
    """Returns once any shard has been heard from. If it raises RelaysUnusable, none has had a word."""
    await first_to_end(engine.heard.wait(), _await_shards(shards, patience))
    if not engine.heard.is_set():
        engine.forsake()
        raise RelaysUnusable(engine.unready)


async def _await_shards(shards: Sequence[Address], patience: float) -> bool:
    """Until they have been there long enough for any relay to have found them."""
    await asyncio.sleep(patience)
    in_a_row = 0
    while in_a_row < 2:
        await asyncio.sleep(patience)
        in_a_row = in_a_row + 1 if await _all_accept(shards, patience) else 0
    return True


async def _all_accept(shards: Sequence[Address], timeout: float) -> bool:
    try:
        async with asyncio.timeout(timeout):
            for shard in shards:
                transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, *shard)
                transport.close()
    except OSError:
        return False
    return True
