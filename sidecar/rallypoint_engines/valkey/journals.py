"""The journals of one shard.

While a follower keeps up, the shard publishes each entry to it, and nothing is read. Once an entry finds it
busy, it stops listening and later reads all that it missed, so a flood does not wake it for each entry.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from rallypoint_common.errors import BackendError, RequestError
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.link import Link
from rallypoint_engines.valkey.resp import Command

ENTRIES_PER_READ = 1000
_ASK_AGAIN_SECONDS = 1.0


async def _ask(link: Link, command: Command) -> Any:
    """The reply, or an OutageError. Raises BackendError."""
    reply: asyncio.Future[Any] = asyncio.Future()
    if link.pipeline.refusal:
        reply.set_result(link.pipeline.refusal)
    else:
        link.pipeline.query(command, reply.set_result)
        link.pipeline.flush()
    if isinstance(result := await asyncio.shield(reply), BackendError):
        raise result
    return result


async def _insist(link: Link, command: Command) -> Any:
    while isinstance(reply := await _ask(link, command), RequestError):
        await asyncio.sleep(_ASK_AGAIN_SECONDS)
    return reply


class LinkJournals:
    def __init__(self, link: Link, generation: int) -> None:
        self._link, self._prefix = link, layout.journal_key(generation, "")

    def append(self, journal: str, entry: bytes) -> None:
        self.append_each([(journal, entry)])

    def append_each(self, entries: Sequence[tuple[str, bytes]]) -> None:
        for journal, entry in entries:
            self._link.pipeline.post(b"log", self._key(journal), b"", entry)
        self._link.pipeline.flush()

    def follow(self, journal: str) -> "Follower":
        return Follower(self._link, self._key(journal))

    async def followed(self, journals: Sequence[str]) -> Sequence[str]:
        reply = await _insist(self._link, (b"PUBSUB", b"NUMSUB", *map(self._key, journals)))
        return [journal for journal, count in zip(journals, reply[1::2], strict=True) if count]

    async def landed(self) -> None:
        """Waits until the shard has all that was appended so far."""
        await _insist(self._link, (b"EXISTS", self._prefix))

    def _key(self, journal: str) -> bytes:
        return self._prefix + journal.encode(errors="backslashreplace")


class Follower:
    def __init__(self, link: Link, key: bytes) -> None:
        self.seen = 0
        self._link, self._key = link, key
        self._awaited: asyncio.Future[bytes] | None = None
        self._listening = False

    async def __aiter__(self) -> AsyncIterator[Sequence[bytes]]:
        try:
            while True:
                self._link.subscribe(self._key, self._hear)
                self._listening = True
                if self._link.problem and not self._link.pipeline.refusal:
                    await self._message()  # it comes with the link, and would make an earlier read useless
                if entries := await self.read():
                    yield entries
                while self._listening and len(entries) < ENTRIES_PER_READ:
                    number, _, entry = (await self._message()).partition(b" ")
                    if number != b"%d" % (self.seen + 1):
                        break
                    self.seen += 1
                    yield [entry]
        finally:
            self._link.unsubscribe(self._key)

    async def read(self) -> list[bytes]:
        """The entries that are there now. After an outage the link tells every subscriber."""
        result = await _ask(self._link, (b"LRANGE", self._key, self.seen, self.seen + ENTRIES_PER_READ - 1))
        entries: list[bytes] = [] if isinstance(result, RequestError) else result
        self.seen += len(entries)
        return entries

    def on_next_entry(self, tell: Callable[[], None]) -> None:
        """For a follower that reads when it sees fit."""

        def hear(_: bytes) -> None:
            self._link.unsubscribe(self._key)
            tell()

        self._link.subscribe(self._key, hear)

    def trim(self, head: bytes = b"") -> None:
        # Later reads are queued behind it, and a message with a number from before only causes a read.
        self._link.pipeline.post(b"trim", self._key, b"%d" % self.seen, head)
        self._link.pipeline.flush()
        self.seen = 1 if head else 0

    def _message(self) -> "asyncio.Future[bytes]":
        self._awaited = asyncio.Future()
        return self._awaited

    def _hear(self, message: bytes) -> None:
        if self._awaited and not self._awaited.done():
            self._awaited.set_result(message)
        else:
            self._listening = False
            self._link.unsubscribe(self._key)
