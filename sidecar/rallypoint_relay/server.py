"""The relay's port. Each generation has a hub for as long as it has sidecars here."""

import asyncio
import hmac
import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from rallypoint_common.address import Address
from rallypoint_contracts.relay import VERSION, Introduction
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_relay.budget import ByteBudget
from rallypoint_relay.hub import Hub
from rallypoint_relay.session import RelaySession

_BYTES_EACH_WAY = 24 * 1024 * 1024
# As Valkey has them: the connection of a machine that died is closed after about 20 s.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 3, socket.TCP_KEEPCNT: 3}


class Relay:
    def __init__(self, shards: Sequence[Address], password: str | None) -> None:
        self.incoming, self._outgoing = ByteBudget(_BYTES_EACH_WAY), ByteBudget(_BYTES_EACH_WAY)
        self._shards, self._password = shards, password
        self._hubs: dict[int, Hub] = {}

    @property
    def sidecars(self) -> int:
        return sum(len(hub.guests) for hub in self._hubs.values())

    def hub_for(self, introduction: Introduction) -> Hub | str:
        if self._password and not hmac.compare_digest(introduction.password, os.fsencode(self._password)):
            return "WRONGPASS the relay has another password"
        if introduction.version > VERSION:
            return f"the relay speaks version {VERSION}, and this sidecar {introduction.version}"
        if len(introduction.epochs) != len(self._shards):
            return (
                f"the relay has {len(self._shards)} shards and this sidecar {len(introduction.epochs)}: "
                "give them the same --shards"
            )
        generation = introduction.generation
        if generation not in self._hubs:
            settings = LinkSettings(generation, self._password, introduction.outage_timeout, b"relay")
            hub = self._hubs[generation] = Hub(self._shards, settings, self._outgoing)
            for dialer, epoch in zip(hub.dialers, introduction.epochs, strict=True):
                dialer.expect(epoch)
        return self._hubs[generation]

    def vacated(self, hub: Hub) -> None:
        if not hub.guests:
            self._hubs.pop(hub.generation).close()

    @asynccontextmanager
    async def serving(self, listener: socket.socket, backlog: int) -> AsyncIterator[None]:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            listener.setsockopt(socket.IPPROTO_TCP, option, value)
        server = await asyncio.get_running_loop().create_server(
            lambda: RelaySession(self), sock=listener, backlog=backlog
        )
        try:
            yield
        finally:
            server.close()
            for hub in self._hubs.values():
                hub.evict(list(hub.guests))
