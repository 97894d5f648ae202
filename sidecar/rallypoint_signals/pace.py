"""The clock of each stage: once a period, and soon when something is urgent."""

import asyncio
import logging
from collections.abc import Callable

log = logging.getLogger(__name__)

_URGENT_GAP = 0.02
# After a step that took long, the pause is this many times as long, so that haste cannot fill a core.
_REST = 10


class Mishaps:
    """Nothing that goes wrong on the tree may end a process that serves a store, or fill its log."""

    def __init__(self, what: str) -> None:
        self._what, self._count = what, 0

    def guard(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception:
            self._count += 1
            if self._count.bit_count() == 1:
                log.exception("%s has failed, as number %d, and goes on", self._what, self._count)


class Pace:
    def __init__(
        self, period: float, step: Callable[[bool], None], mishaps: Mishaps, gap: float = _URGENT_GAP
    ) -> None:
        """`step` is told whether it was hurried. It first runs as soon as it can."""
        self._period, self._step, self._mishaps, self._gap = period, step, mishaps, gap
        self._loop = asyncio.get_running_loop()
        self._hurried = self._stopped = False
        self._rested = 0.0
        self._timer = self._loop.call_later(0, self._run)

    def hurry(self) -> None:
        if not (self._hurried or self._stopped):
            self._hurried = True
            self._timer.cancel()
            self._timer = self._loop.call_later(max(self._rested - self._loop.time(), 0), self._run)

    def stop(self) -> None:
        self._stopped = True
        self._timer.cancel()

    def _run(self) -> None:
        hurried, self._hurried = self._hurried, False
        began = self._loop.time()
        self._rested = began + self._gap
        self._timer = self._loop.call_later(self._period, self._run)
        self._mishaps.guard(lambda: self._step(hurried))
        ended = self._loop.time()
        self._rested = max(self._rested, ended + min(_REST * (ended - began), self._period))
