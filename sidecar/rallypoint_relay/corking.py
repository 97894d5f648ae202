"""Lets a sidecar have the answers to one wave's rounds in one write, although they come from many shards."""

import asyncio
from collections.abc import Sequence

from rallypoint_relay.parcel import Customer, Parcel

# A slow shard delays the others' answers by no more than this.
_LONGEST = 0.05


class Corking:
    def __init__(self) -> None:
        self._customers: set[Customer] = set()
        self._shards: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, parcels: Sequence[Parcel]) -> None:
        customers = {parcel.customer for parcel in parcels}
        if len(customers) < 2 or len(customers) == len(parcels):
            return
        for customer in customers - self._customers:
            customer.cork()
        self._customers |= customers
        self._shards.update(parcel.work.shard for parcel in parcels)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_LONGEST, self._end)

    def served(self, shard: int) -> None:
        if shard in self._shards:
            self._shards.remove(shard)
            if not self._shards:
                self._end()

    def _end(self) -> None:
        if self._timer:
            self._timer.cancel()
        customers, self._customers, self._shards, self._timer = self._customers, set(), set(), None
        for customer in customers:
            customer.uncork()
