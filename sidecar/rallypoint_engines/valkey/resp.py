"""One pipelined RESP3 connection to Valkey. Replies come in order; published messages come in between."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, cast

import hiredis

from rallypoint_common.address import Address
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey.layout import FORMAT

Command: TypeAlias = tuple[bytes | int, ...]
OnMessage: TypeAlias = Callable[[bytes, bytes], None]


class ShardRefused(ConnectionError):
    """Valkey answered with an error: it is loading, its disk is full, or the password is wrong."""


pack = cast(Callable[[Command], bytes], hiredis.pack_command)  # its stub takes only tuples of one


def pack_without_copying(command: Command) -> list[bytes]:
    pieces = [b"*%d\r\n" % len(command)]
    for argument in command:
        text = b"%d" % argument if isinstance(argument, int) else argument
        pieces += (b"$%d\r\n" % len(text), text, b"\r\n")
    return pieces


class RespConnection(asyncio.Protocol):
    def __init__(self, on_message: OnMessage) -> None:
        self.closed: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.heard = False
        self._on_message = on_message
        self._reader = hiredis.Reader()
        self._expected: deque[tuple[int, Callable[[list[Any]], None]]] = deque()
        self._replies: list[Any] = []

    @classmethod
    async def open(cls, address: Address, password: str | None, name: bytes, on_message: OnMessage) -> Self:
        """Resolves the host anew each time, because a shard's address changes when its pod is replaced."""
        _, connection = await asyncio.get_running_loop().create_connection(lambda: cls(on_message), *address)
        login = (b"AUTH", b"default", password.encode(errors="surrogateescape")) if password else ()
        try:
            await connection.call(b"HELLO", 3, *login, b"SETNAME", b"%b/%d" % (name, FORMAT))
        except BaseException:
            connection.abort("the login failed")
            raise
        return connection

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.abort(str(exc) if exc else "it closed the connection")

    def data_received(self, data: bytes) -> None:
        self.heard = True
        self._reader.feed(data)
        while not self.closed.done():
            try:
                reply = self._reader.gets()
            except hiredis.ProtocolError:
                self.abort("it does not speak Valkey's protocol")
                return
            if reply is False:
                return
            if type(reply) is hiredis.PushNotification:
                if reply[0] == b"message":
                    self._on_message(reply[1], reply[2])
            elif self._expected:
                self._replies.append(reply)
                if len(self._replies) == self._expected[0][0]:
                    replies, self._replies = self._replies, []
                    self._expected.popleft()[1](replies)
            else:
                self.abort(str(reply))

    @property
    def awaits_reply(self) -> bool:
        return bool(self._expected)

    def send(self, pieces: Sequence[bytes], count: int, on_replies: Callable[[list[Any]], None]) -> None:
        """`on_replies` gets all `count` replies at once, or never runs if the connection closes first."""
        if not self._transport.is_closing():
            self._expected.append((count, on_replies))
            self._transport.writelines(pieces)

    def ping(self) -> None:
        self.send([pack((b"PING",))], 1, nothing)

    def subscribe(self, *channels: bytes) -> None:
        self._tell((b"SUBSCRIBE", *channels))

    def unsubscribe(self, channel: bytes) -> None:
        self._tell((b"UNSUBSCRIBE", channel))

    def _tell(self, command: Command) -> None:
        """For the commands that are confirmed by a message, not by a reply."""
        if not self._transport.is_closing():
            self._transport.write(pack(command))

    async def call(self, *command: bytes | int) -> Any:
        return await self._last_reply([command])

    async def transact(self, commands: Sequence[Command]) -> Any:
        """Each command's reply or error."""
        return await self._last_reply([(b"MULTI",), *commands, (b"EXEC",)])

    async def _last_reply(self, commands: Sequence[Command]) -> Any:
        reply: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.send(list(map(pack, commands)), len(commands), lambda replies: reply.set_result(replies[-1]))
        await asyncio.wait([reply, self.closed], return_when=asyncio.FIRST_COMPLETED)
        if not reply.done():
            raise ConnectionError(self.closed.result())
        if isinstance(reply.result(), hiredis.ReplyError):
            raise ShardRefused(str(reply.result()))
        return reply.result()

    async def wait_closed(self) -> str:
        return await asyncio.shield(self.closed)

    def abort(self, reason: str) -> None:
        if not self.closed.done():
            self.closed.set_result(reason)
            self._transport.abort()
