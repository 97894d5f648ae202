"""Follows a journal on shard 0.

While the follower keeps up, the shard publishes each entry to it, and nothing is read. Once an entry finds it
busy, it stops listening and later reads all that it missed, so a flood does not wake it for each entry.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from rallypoint_common.errors import BackendError, RequestError
from rallypoint_engines.valkey.link import Link
from rallypoint_engines.valkey.resp import Command

ENTRIES_PER_READ = 1000


async def _ask(link: Link, command: Command) -> list[Any] | RequestError:
    if link.pipeline.refusal:
        return link.pipeline.refusal
    reply: asyncio.Future[list[Any] | RequestError] = asyncio.Future()
    link.pipeline.query(command, reply.set_result)
    link.pipeline.flush()
    return await asyncio.shield(reply)


async def follower_counts(link: Link, keys: Sequence[bytes]) -> list[int]:
    """All are 0 if the shard cannot say."""
    reply = await _ask(link, (b"PUBSUB", b"NUMSUB", *keys))
    return [0] * len(keys) if isinstance(reply, RequestError) else reply[1::2]


class Follower:
    def __init__(self, link: Link, key: bytes) -> None:
        self._link, self._key = link, key
        self._awaited: asyncio.Future[bytes] | None = None
        self._listening = False

    async def entries(self) -> AsyncIterator[Sequence[bytes]]:
        seen = 0
        try:
            while True:
                self._link.subscribe(self._key, self._hear)
                self._listening = True
                if entries := await self._read(seen):
                    seen += len(entries)
                    yield entries
                while self._listening and len(entries) < ENTRIES_PER_READ:
                    self._awaited = asyncio.Future()
                    number, _, entry = (await self._awaited).partition(b" ")
                    if number != b"%d" % (seen + 1):
                        break
                    seen += 1
                    yield [entry]
        finally:
            self._link.unsubscribe(self._key)

    def _hear(self, message: bytes) -> None:
        if self._awaited and not self._awaited.done():
            self._awaited.set_result(message)
        else:
            self._listening = False
            self._link.unsubscribe(self._key)

    async def _read(self, start: int) -> list[bytes]:
        result = await _ask(self._link, (b"LRANGE", self._key, start, start + ENTRIES_PER_READ - 1))
        if isinstance(result, BackendError):
            raise result
        # After an outage the link tells every subscriber.
        return [] if isinstance(result, RequestError) else result
