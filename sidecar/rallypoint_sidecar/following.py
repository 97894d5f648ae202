"""Finds the next generation for a sidecar that nobody gives one, as in a pod of another controller.

Without this, a shard that once lost its data would refuse such a workload for good. But a new generation
empties every shard, so none begins while any pod's ranks may be working with the healthy ones.
"""

import asyncio
import logging
import random
from collections.abc import Sequence

from rallypoint_common.host import first_to_end
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.timing import MAX_BACKOFF
from rallypoint_engines.valkey.usage import ShardUsage
from rallypoint_sidecar.tcpstore.server import StoreServer

log = logging.getLogger(__name__)

_TICK = 0.25
# A sidecar's claim is up to a tick late, and is gone for a moment when its link is reset.
_QUIET_TICKS = 3
_SECONDS_TO_RECONNECT = 2 * MAX_BACKOFF + 1


def is_in_use(shards: Sequence[ShardUsage]) -> bool:
    """Whether emptying these shards could harm a running job."""
    # Once a rank has failed for the lost data, those that wait for keys are waiting for that rank.
    failed = any(shard.record.needed for shard in shards)
    return any(
        shard.users > (shard.waiting if failed else 0) or shard.uptime < _SECONDS_TO_RECONNECT
        for shard in shards
        if not shard.record.lost
    )


class Succession:
    def __init__(self, engine: ShardedEngine, server: StoreServer, generation: int) -> None:
        self._engine, self._server, self._generation = engine, server, generation
        self._held_back = False

    @property
    def _busy(self) -> bool:
        # Each port beyond the default one was granted to a rank, which may not have connected yet.
        return self._server.activity.open_connections > 0 or len(self._server.ports) > 1

    def pending(self) -> str | None:
        """Why a rank that asks for a new store should wait for the next generation, if it should."""
        if self._busy or not self._engine.obsolete:
            return None
        return f"{self._engine.unready}; the next attempt begins once no other pod uses the store"

    async def next_generation(self) -> int:
        return await first_to_end(self._claim_while_busy(), self._await_turn())

    async def _claim_while_busy(self) -> int:
        while True:
            waiting = self._engine.obsolete and self._server.activity.parked > 0
            self._engine.claim(in_use=self._busy, waiting=waiting)
            await asyncio.sleep(_TICK)

    async def _await_turn(self) -> int:
        quiet = 0
        while True:
            await asyncio.sleep(_TICK)
            shards = await self._engine.usage() if self.pending() else None
            if shards is None or not self.pending():
                quiet = 0
                continue
            generation = max(self._generation, *(shard.record.usable for shard in shards))
            harmless = all(shard.record.lost for shard in shards) or any(
                shard.record.number == generation > self._generation for shard in shards
            )
            quiet = 0 if is_in_use(shards) else quiet + 1
            if harmless or quiet >= _QUIET_TICKS:
                log.info("attempt %d is over; starting again as attempt %d", self._generation, generation)
                return generation
            if not quiet:
                await self._stand_back(generation)

    async def _stand_back(self, generation: int) -> None:
        if not self._held_back:
            self._held_back = True
            log.info("attempt %d begins once no other pod uses the shards that kept their data", generation)
        await asyncio.sleep(random.uniform(0, MAX_BACKOFF))
