"""Notices that the relays are out of reach although the shards are not, so that the sidecar can do without.

A store of an earlier release has no relays, and a firewall may let only the shards' port through.
"""

import asyncio
from collections.abc import Sequence

from rallypoint_common.address import Address
from rallypoint_engines.valkey.engine import ShardedEngine


class RelaysUnusable(Exception):
    pass


async def watch_relays(engine: ShardedEngine, shards: Sequence[Address], patience: float) -> None:
    """Raises RelaysUnusable, but never once every shard has been heard from."""
    await asyncio.sleep(patience)
    were_open = False
    while True:
        await asyncio.sleep(patience)
        if not engine.unheard:
            break
        are_open = await _all_accept([shards[index] for index in engine.unheard], patience)
        if were_open and are_open and engine.unheard:
            raise RelaysUnusable(engine.unready)
        were_open = are_open
    await asyncio.Future()


async def _all_accept(shards: Sequence[Address], timeout: float) -> bool:
    try:
        async with asyncio.timeout(timeout):
            for shard in shards:
                transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, *shard)
                transport.close()
    except OSError:
        return False
    return True
