"""A shard's channels: over a sidecar's link, or over a connection that has no other use."""

import asyncio
from contextlib import suppress

from rallypoint_common.address import Address
from rallypoint_engines.channels import Hear, Published
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.link import MAX_PATIENCE, Link
from rallypoint_engines.valkey.resp import RespConnection, pack
from rallypoint_engines.valkey.timing import backoff, watch

# Every DirectChannels subscribes to this, so that a shard can tell them from the links of sidecars.
DIRECT_CHANNEL = layout.ROOT + b"direct"
_MAX_UNANSWERED = 32


class LinkChannels:
    def __init__(self, link: Link) -> None:
        self._link = link

    def publish(self, channel: bytes, message: bytes, done: Published = nothing) -> None:
        pipeline = self._link.pipeline
        # Queued now, it would pile up. Refused, it would count as a request that needed the shard's data.
        if not pipeline.connected or pipeline.refusal:
            done(0)
            return
        pipeline.query((b"PUBLISH", channel, message), lambda reply: done(_listeners(reply)))
        pipeline.flush()

    def subscribe(self, channel: bytes, hear: Hear) -> None:
        self._link.subscribe(channel, hear)

    def unsubscribe(self, channel: bytes) -> None:
        self._link.unsubscribe(channel)


class DirectChannels:
    """It does not greet the shard, so it leaves no trace there."""

    def __init__(self, address: Address, password: str | None) -> None:
        self.first_connected = asyncio.Event()
        self._address, self._password = address, password
        self._connection: RespConnection | None = None
        self._listeners: dict[bytes, Hear] = {}
        self._unanswered: list[Published] = []

    async def run(self) -> None:
        failures = 0
        while True:
            with suppress(OSError):
                await self._hold_connection()
                failures = 0
            failures += 1
            await asyncio.sleep(backoff(failures))

    async def _hold_connection(self) -> None:
        async with asyncio.timeout(MAX_PATIENCE):
            connection = await RespConnection.open(self._address, self._password, b"signals", self._hear)
        watchdog = asyncio.create_task(watch(connection, MAX_PATIENCE))
        try:
            connection.subscribe(DIRECT_CHANNEL, *self._listeners)
            self._connection = connection
            self.first_connected.set()
            await connection.wait_closed()
        finally:
            self._connection = None
            watchdog.cancel()
            connection.abort("its channels are closing")
            while self._unanswered:
                self._unanswered.pop(0)(0)

    def _hear(self, channel: bytes, message: bytes) -> None:
        self._listeners.get(channel, nothing)(message)

    def publish(self, channel: bytes, message: bytes, done: Published = nothing) -> None:
        if self._connection is None or len(self._unanswered) >= _MAX_UNANSWERED:
            done(0)
            return
        self._unanswered.append(done)
        self._connection.send(
            [pack((b"PUBLISH", channel, message))],
            1,
            lambda replies: self._unanswered.pop(0)(_listeners(replies[0])),
        )

    def subscribe(self, channel: bytes, hear: Hear) -> None:
        self._listeners[channel] = hear
        if self._connection:
            self._connection.subscribe(channel)

    def unsubscribe(self, channel: bytes) -> None:
        if self._listeners.pop(channel, None) and self._connection:
            self._connection.unsubscribe(channel)


def _listeners(reply: object) -> int:
    return reply if isinstance(reply, int) else 0
