"""A sidecar's connection to one relay."""

import asyncio
import os
from collections.abc import Callable
from typing import Self, cast

import msgspec

from rallypoint_common.address import Address
from rallypoint_common.errors import BackendError
from rallypoint_contracts import relay
from rallypoint_engines.valkey.link import LinkSettings

_FRAMES = relay.relay_frames(lambda text: BackendError(f"a shard refused: {text}"))


class RelayConnection(asyncio.Protocol):
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[str] = loop.create_future()
        self.address = b""
        self.heard = False
        self.awaits_reply = False
        self._welcomed: asyncio.Future[str] = loop.create_future()
        self._frames = relay.FrameSplitter()
        self._early: list[relay.FromRelay] = []
        self._receive: Callable[[relay.FromRelay], None] = self._early.append

    @classmethod
    async def open(cls, address: Address, settings: LinkSettings, epochs: list[bytes]) -> Self:
        password = os.fsencode(settings.password or "")
        async with asyncio.timeout(settings.connect_timeout):
            _, self = await asyncio.get_running_loop().create_connection(cls, *address)
            self.send(
                relay.Introduction(
                    relay.VERSION, password, settings.generation, epochs, settings.outage_timeout
                )
            )
            try:
                await asyncio.wait([self._welcomed, self.closed], return_when=asyncio.FIRST_COMPLETED)
            except BaseException:
                self.abort("the login failed")
                raise
        if self.closed.done():
            raise ConnectionError(self.closed.result())
        return self

    def deliver_to(self, receive: Callable[[relay.FromRelay], None]) -> None:
        self._receive = receive
        for message in self._early:
            receive(message)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(str(exc) if exc else "it closed the connection")

    def data_received(self, data: bytes) -> None:
        self.heard = True
        for body in self._frames.feed(data):
            try:
                message = _FRAMES.decode(body)
            except msgspec.DecodeError:
                self.abort("it does not speak a relay's protocol")
            if self.closed.done():
                return
            if type(message) is relay.Echo:
                self.awaits_reply = False
            elif self.address:
                self._receive(message)
            elif type(message) is relay.Welcome:
                self.address = message.address
                self._welcomed.set_result("")
            else:
                self.abort(message.reason if type(message) is relay.Unwelcome else "it sent no welcome")

    def send(self, message: relay.FromSidecar) -> None:
        if not self._transport.is_closing():
            self._transport.write(relay.frame(message))

    def ping(self) -> None:
        self.awaits_reply = True
        self.send(relay.Echo())

    def abort(self, reason: str) -> None:
        if not self.closed.done():
            self.closed.set_result(reason)
            self._transport.abort()
