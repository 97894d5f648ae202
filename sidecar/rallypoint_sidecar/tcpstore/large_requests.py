"""Lets large requests in one at a time, so that many of them cannot fill the sidecar's memory.

A sender that stalls must not block the others, so it keeps its memory but loses its turn. Once too many
have stalled, the one that has been slow longest is closed.
"""

import asyncio
from typing import Protocol

from rallypoint_common.errors import ProtocolError
from rallypoint_sidecar.tcpstore.session import Session

MAX_ADMITTED = 3
TICK = 0.25
MIN_BYTES_PER_TICK = 64 * 1024
SLOW_TICKS_BEFORE_CLOSING = 20


class Uploader(Protocol):
    session: Session
    bytes_read: int

    @property
    def stalled_by_client(self) -> bool: ...

    def progressed(self) -> None: ...


class LargeRequests:
    def __init__(self) -> None:
        # For each admitted connection: the bytes it had sent at the last tick, and its run of slow ticks.
        self._admitted: dict[Uploader, tuple[int, int]] = {}
        self._waiting: dict[Uploader, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    @property
    def crowded(self) -> bool:
        return bool(self._waiting)

    def admit(self, connection: Uploader) -> bool:
        """Whether it may read on. If not, its `progressed` is called once it may."""
        if connection in self._admitted:
            return True
        if not self._admitted and not self._waiting:
            self._admitted[connection] = (connection.bytes_read, 0)
            return True
        self._waiting[connection] = None
        self._timer = self._timer or asyncio.get_running_loop().call_later(TICK, self._tick)
        return False

    def release(self, connection: Uploader) -> None:
        self._waiting.pop(connection, None)
        self._admitted.pop(connection, None)
        self._admit_next()

    def _admit_next(self) -> None:
        all_stalled = all(slow for _, slow in self._admitted.values())
        if self._waiting and all_stalled and len(self._admitted) < MAX_ADMITTED:
            connection = next(iter(self._waiting))
            del self._waiting[connection]
            self._admitted[connection] = (connection.bytes_read, 0)
            connection.progressed()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK, self._tick) if self._waiting else None
        for connection, (before, slow) in self._admitted.items():
            stalled = connection.bytes_read - before < MIN_BYTES_PER_TICK
            self._admitted[connection] = (connection.bytes_read, slow + 1 if stalled else 0)
        if self._waiting and len(self._admitted) == MAX_ADMITTED:
            stalest = max(self._admitted, key=lambda connection: self._admitted[connection][1])
            if self._admitted[stalest][1] >= SLOW_TICKS_BEFORE_CLOSING and stalest.stalled_by_client:
                stalest.session.fail(ProtocolError("it stalled in a large request while others waited"))
        self._admit_next()
