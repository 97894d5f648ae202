"""Links that each have a connection of their own, to their shard."""

from collections.abc import Callable, Sequence
from typing import Any

from rallypoint_common.address import Address
from rallypoint_common.host import first_to_end
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.dialer import Dialer, ring
from rallypoint_engines.valkey.link import Link, LinkSettings
from rallypoint_engines.valkey.pacing import Pacer
from rallypoint_engines.valkey.resp import RespConnection
from rallypoint_engines.valkey.rounds import Round
from rallypoint_engines.valkey.timing import LookUpTurns
from rallypoint_engines.valkey.usage import ShardUsage


class _OwnConnection:
    def __init__(self, connection: RespConnection, links_key: bytes, link: bytes) -> None:
        self._connection, self._links_key, self._link = connection, links_key, link

    def carry(self, batch: Round, on_replies: Callable[[list[Any]], None]) -> None:
        self._connection.send(*batch.encode(self._links_key, self._link), on_replies)

    def abort(self, reason: str) -> None:
        self._connection.abort(reason)


class DirectLink(Link):
    def __init__(
        self,
        address: Address,
        place: bytes,
        settings: LinkSettings,
        pacer: Pacer,
        look_ups: LookUpTurns,
        activity: Activity,
    ) -> None:
        super().__init__(address, settings, pacer, activity)
        self.id = self.pipeline.id
        self.dialer = Dialer(address, place, settings, look_ups, self)

    @property
    def acknowledged(self) -> int:
        return self.pipeline.acknowledged

    def connected(self, connection: RespConnection) -> None:
        carrier = _OwnConnection(connection, layout.links_key(self._settings.generation), self.id)
        self._came_up(carrier, self.id + layout.NO_SLOT)

    def _listen(self, channel: bytes, on: bool) -> None:
        (self.dialer.subscribe if on else self.dialer.unsubscribe)(channel)

    def _mark(self, mark: bytes) -> None:
        self.dialer.mark(mark)


class DirectAccess:
    def __init__(
        self, shards: dict[int, Address], count: int, settings: LinkSettings, activity: Activity
    ) -> None:
        """`shards` are some or all of the `count`, by index."""
        pacer, look_ups = Pacer(activity), LookUpTurns()
        self._generation = settings.generation
        self.links: Sequence[DirectLink] = [
            DirectLink(address, b"%d/%d" % (index, count), settings, pacer, look_ups, activity)
            for index, address in shards.items()
        ]
        if len(shards) == count:
            ring([link.dialer for link in self.links])

    async def run(self) -> None:
        await first_to_end(*(link.dialer.run() for link in self.links))

    def claim(self, in_use: bool, waiting: bool) -> None:
        for channel, holds in zip(layout.usage_channels(self._generation), (in_use, waiting), strict=True):
            for link in self.links:
                if holds:
                    link.subscribe(channel, nothing)
                else:
                    link.unsubscribe(channel)

    async def usage(self) -> list[ShardUsage] | None:
        try:
            return [await link.dialer.usage() for link in self.links]
        except OSError:
            return None
