"""Keeps a sidecar connected to one relay: its home's, or another while that is away."""

import asyncio
import random
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import first_to_end
from rallypoint_contracts import relay
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey.link import LinkSettings, OutageLog
from rallypoint_engines.valkey.pacing import Pacer
from rallypoint_engines.valkey.relay_connection import RelayConnection
from rallypoint_engines.valkey.relayed import RelayedLink
from rallypoint_engines.valkey.timing import MAX_BACKOFF, LookUpTurns, backoff, watch
from rallypoint_engines.valkey.usage import ShardUsage

_LONGEST_STAY_ABROAD = 60.0


class RelayAccess:
    def __init__(
        self,
        shards: Sequence[Address],
        relays: Sequence[Address],
        home: int,
        settings: LinkSettings,
        activity: Activity,
    ) -> None:
        pacer = Pacer(activity)
        self.links: Sequence[RelayedLink] = [
            RelayedLink(index, address, settings, pacer, activity) for index, address in enumerate(shards)
        ]
        self._settings, self._home, self._home_link = settings, relays[home], self.links[home]
        # In an order of this sidecar's own, so that a relay's pods spread over the others.
        others = [address for address in relays if address != self._home]
        self._relays = deque([self._home, *random.sample(others, len(others))])
        self._connection: RelayConnection | None = None
        self._claim = relay.UsageClaim(in_use=False, waiting=False)
        self._usage: asyncio.Future[bytes] | None = None
        self._unreadable: asyncio.Future[None] = asyncio.Future()
        self._log = OutageLog()

    async def run(self) -> None:
        """Ends only by an error: that a shard's format is unreadable."""
        await first_to_end(self._stay_connected(), self._unreadable)

    def claim(self, in_use: bool, waiting: bool) -> None:
        before, self._claim = self._claim, relay.UsageClaim(in_use, waiting)
        if self._connection and self._claim != before:
            self._connection.send(self._claim)

    async def usage(self) -> list[ShardUsage] | None:
        if (connection := self._connection) is None:
            return None
        report: asyncio.Future[Any] = asyncio.Future()
        self._usage = report
        connection.send(relay.AskUsage())
        await asyncio.wait([report, connection.closed], return_when=asyncio.FIRST_COMPLETED)
        if not report.done():
            return None
        shards: list[ShardUsage] | None = msgspec.msgpack.decode(
            report.result(), type=list[ShardUsage] | None
        )
        return shards

    async def _stay_connected(self) -> None:
        loop, look_ups = asyncio.get_running_loop(), LookUpTurns()
        # Shard pods start one by one, and the first must not get every sidecar.
        homebound_until = loop.time() + self._settings.patience
        failures = 0
        while True:
            try:
                connection = await self._open(self._relays[0])
                failures, homebound_until = 0, 0
                reason = await self._hold(connection)
            except OSError as error:
                failures += 1
                reason = str(error) or "it does not answer"
                unresolved = isinstance(error, socket.gaierror)
                self._detach(reason)
            else:
                unresolved = False
            self._log.began(f"cannot reach the relay {self._relays[0]}: {reason}", reason)
            if unresolved:
                await look_ups.wait()
            else:
                await asyncio.sleep(backoff(failures, min(MAX_BACKOFF, self._settings.patience)))
            if loop.time() >= homebound_until:
                self._relays.rotate(-1)

    async def _open(self, address: Address) -> RelayConnection:
        return await RelayConnection.open(address, self._settings, [link.epoch for link in self.links])

    async def _hold(self, connection: RelayConnection) -> str:
        """Uses it, and the home's relay once that is back. Returns why the last of them has closed."""
        self._log.ended(f"the relay {self._relays[0]} is connected")
        watchdog = asyncio.create_task(watch(connection, self._settings.patience))
        try:
            self._attach(connection)
            home = await self._return_home(connection) if self._relays[0] != self._home else None
            reason = "this sidecar returns to its own" if home else await asyncio.shield(connection.closed)
            self._detach(reason)
        finally:
            watchdog.cancel()
            connection.abort("the link is closing")
        if home is None:
            return reason
        self._relays.rotate(-self._relays.index(self._home))
        return await self._hold(home)

    async def _return_home(self, abroad: RelayConnection) -> RelayConnection | None:
        stay = self._settings.patience
        while True:
            await asyncio.wait([abroad.closed], timeout=stay * random.uniform(1, 2))
            if abroad.closed.done():
                return None
            if self._home_link.problem is None:  # so its pod is back
                stay = min(2 * stay, _LONGEST_STAY_ABROAD)
                with suppress(OSError):
                    return await first_to_end(self._open(self._home), _closing(abroad))

    def _attach(self, connection: RelayConnection) -> None:
        self._connection = connection
        if self._claim.in_use or self._claim.waiting:
            connection.send(self._claim)
        for link in self.links:
            link.attach(connection)
        connection.deliver_to(self._receive)

    def _detach(self, reason: str) -> None:
        self._connection = None
        for link in self.links:
            link.detach(self._relays[0], reason)

    def _receive(self, message: relay.FromRelay) -> None:
        if type(message) is relay.Answer:
            self.links[message.shard].answered(message)
        elif type(message) is relay.Heard:
            self.links[message.shard].hear(message.channel, message.message)
        elif type(message) is relay.Again:
            self.links[message.shard].declined(message)
        elif type(message) is relay.Standings:
            for standing in message.shards:
                self.links[standing.shard].take_standing(standing)
                if standing.verdict == b"unreadable" and not self._unreadable.done():
                    self._unreadable.set_exception(SetupError(standing.problem))
        elif type(message) is relay.UsageReport and self._usage and not self._usage.done():
            self._usage.set_result(message.packed)


async def _closing(connection: RelayConnection) -> RelayConnection | None:
    await asyncio.shield(connection.closed)
    return None
