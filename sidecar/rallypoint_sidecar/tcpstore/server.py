"""The ports on which the sidecar serves key spaces, and their orderly end."""

import asyncio
import socket
from collections.abc import Callable, Sequence

from rallypoint_common.address import Address
from rallypoint_common.errors import RequestError
from rallypoint_common.host import listening_socket
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import Engine, KeySpace, nothing
from rallypoint_sidecar.tcpstore.connection import Connection
from rallypoint_sidecar.tcpstore.large_requests import LargeRequests

DEFAULT_SPACE = "default"
_DRAIN_TICK = 0.05
_MAX_DRAIN_TICKS = 200


class StorePort:
    """A listening port whose connections all share one key space."""

    listener: asyncio.Server

    def __init__(
        self, server: "StoreServer", space: KeySpace, port: int, on_change: Callable[[], None]
    ) -> None:
        self.server, self.space, self.port = server, space, port
        self.used = False
        self._on_change = on_change
        self._open: set[Connection] = set()

    @property
    def connections(self) -> int:
        return len(self._open)

    def waits(self) -> list[tuple[Sequence[bytes], float]]:
        """The keys of each unanswered wait, and its start on the monotonic clock."""
        return [(wait.keys, wait.since) for connection in self._open if (wait := connection.session.wait)]

    def close(self) -> None:
        """Stop listening. Open connections go on."""
        self.listener.close()
        self.server.ports.discard(self)

    def fail(self, error: RequestError) -> None:
        for connection in list(self._open):
            connection.session.fail(error)

    def attach(self, connection: Connection) -> None:
        self._open.add(connection)
        self._on_change()

    def detach(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._on_change()

    def mark_used(self) -> None:
        self.used = True
        self._on_change()


class StoreServer:
    def __init__(self, engine: Engine, activity: Activity) -> None:
        self.activity = activity
        self.large_requests = LargeRequests()
        self.ports: set[StorePort] = set()
        # Includes connections whose client is gone but whose writes have yet to land.
        self.connections: set[Connection] = set()
        self.stopping = False
        self._engine = engine

    async def listen(
        self, address: Address | socket.socket, space: str, on_change: Callable[[], None] = nothing
    ) -> StorePort:
        """`on_change` runs whenever the port's `connections` or `used` changes."""
        listener = address if isinstance(address, socket.socket) else listening_socket(address)
        port = StorePort(self, self._engine.space(space), listener.getsockname()[1], on_change)
        port.listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(self, port), sock=listener, backlog=max(socket.SOMAXCONN, 65535)
        )
        self.ports.add(port)
        return port

    async def drain(self) -> None:
        """Deliver every write that clients have sent, then close their connections.

        An outage ends this by failing the writes. A client that never stops writing gets ten seconds.
        """
        self.stopping = True
        ticks = 0
        while ticks < _MAX_DRAIN_TICKS:
            # A request that is let in as this tick ends has not been read from yet.
            reads, was_crowded = self.activity.reads, self.large_requests.crowded
            await asyncio.sleep(_DRAIN_TICK)
            unread = reads != self.activity.reads or was_crowded or self.large_requests.crowded
            if not unread and not any(connection.session.writing for connection in self.connections):
                break
            ticks += self._engine.unready is None
        for port in list(self.ports):
            port.close()
        for connection in list(self.connections):
            connection.session.drop_wait()
            connection.close()
