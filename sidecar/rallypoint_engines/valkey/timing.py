"""The clocks of a link: when to try again, when silence means trouble, and when to give up."""

import asyncio
import random
from collections.abc import Callable

from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey.resp import RespConnection, pack

FIRST_BACKOFF = 0.05
MAX_BACKOFF = 2.0


def backoff(failures: int, ceiling: float = MAX_BACKOFF) -> float:
    """Random over the whole interval, so that sidecars that lost a shard together do not return together."""
    return random.uniform(0, min(ceiling, FIRST_BACKOFF * 2 ** min(failures, 16)))


async def watch(connection: RespConnection, patience: float) -> None:
    """A frozen shard, or a cut that sends no reset, leaves the connection open and silent."""
    while True:
        asked, connection.heard = connection.awaits_reply, False
        await asyncio.sleep(patience)
        if connection.heard:
            continue
        if asked:
            connection.abort(f"it has not answered for {patience:g} s and may be frozen")
        elif not connection.awaits_reply:
            connection.send([pack((b"PING",))], 1, nothing)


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
