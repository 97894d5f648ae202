"""The clocks of a link: when to try again, when silence means trouble, and when to give up."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

FIRST_BACKOFF = 0.05
MAX_BACKOFF = 2.0
FIRST_LOOK_UP_PAUSE = 0.2
LONGEST_LOOK_UP_PAUSE = 1.25


def backoff(failures: int, ceiling: float = MAX_BACKOFF) -> float:
    """Random over the whole interval, so that sidecars that lost a shard together do not return together."""
    return random.uniform(0, min(ceiling, FIRST_BACKOFF * 2 ** min(failures, 16)))


class Pingable(Protocol):
    heard: bool

    @property
    def awaits_reply(self) -> bool: ...

    def ping(self) -> None: ...

    def abort(self, reason: str) -> None: ...


async def watch(connection: Pingable, patience: float) -> None:
    """A frozen shard, or a cut that sends no reset, leaves the connection open and silent."""
    while True:
        asked, connection.heard = connection.awaits_reply, False
        await asyncio.sleep(patience)
        if connection.heard:
            continue
        if asked:
            connection.abort(f"it has not answered for {patience:g} s and may be frozen")
        elif not connection.awaits_reply:
            connection.ping()


class LookUpTurns:
    """Links whose shard has no address take turns to ask DNS, where a miss costs many queries.

    That delays no start: a sidecar needs all its shards, and once one name resolves, the others ask at once.
    """

    def __init__(self) -> None:
        self._resolved = asyncio.Event()
        self._last_turn = 0.0
        self._pause = FIRST_LOOK_UP_PAUSE

    async def wait(self) -> None:
        now = asyncio.get_running_loop().time()
        self._last_turn = max(self._last_turn, now) + self._pause * random.uniform(0.8, 1.2)
        self._pause = min(2 * self._pause, LONGEST_LOOK_UP_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._last_turn):
                await self._resolved.wait()

    def resolved(self) -> None:
        self._resolved.set()
        self._resolved.clear()
        self._last_turn, self._pause = 0.0, FIRST_LOOK_UP_PAUSE


class Countdown:
    def __init__(self, seconds: float, on_expiry: Callable[[], None]) -> None:
        self._seconds, self._on_expiry = seconds, on_expiry
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """One that is running goes on."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._seconds, self._expire)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self._timer = None
        self._on_expiry()
