"""One reconcile loop for each gang, so that a slow or failing one never holds up another."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from rallypoint_operator.control.api import REQUEST_ERRORS
from rallypoint_operator.gang.observed import GangKey

# Lets a burst of pod events cost one pass.
PAUSE_SECONDS = 0.25
# A gang that has been quiet may take this many passes without it, as a restart needs.
QUICK_PASSES = 6
MAX_BACKOFF_SECONDS = 30
# A watch can miss a deletion, so each gang is listed afresh this often.
RESYNC_SECONDS = 300

logger = logging.getLogger(__name__)

Reconcile = Callable[[], Awaitable[float | None]]
"""One pass. Returns the longest wait before the next, or None when the gang is gone."""


class Loops:
    def __init__(self) -> None:
        self._loops: dict[GangKey, tuple[asyncio.Task[None], asyncio.Event]] = {}

    def start(self, key: GangKey, name: str, reconcile: Reconcile) -> None:
        """Wakes the gang's loop if it has one already."""
        if key not in self._loops:
            woken = asyncio.Event()
            self._loops[key] = asyncio.create_task(self._run(key, name, reconcile, woken)), woken
        self.wake(key)

    def wake(self, key: GangKey) -> None:
        if key in self._loops:
            self._loops[key][1].set()

    async def close(self) -> None:
        tasks = [task for task, _ in self._loops.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, key: GangKey, name: str, reconcile: Reconcile, woken: asyncio.Event) -> None:
        backoff, saved = PAUSE_SECONDS, QUICK_PASSES * PAUSE_SECONDS
        while True:
            woken.clear()
            try:
                delay = await reconcile()
            except Exception as error:
                expected = isinstance(error, REQUEST_ERRORS)
                backoff = min(2 * backoff, MAX_BACKOFF_SECONDS)
                logger.warning("%s: %r; next try in %g s", name, error, backoff, exc_info=not expected)
                await asyncio.sleep(backoff)
                continue
            if delay is None:
                del self._loops[key]
                return
            backoff = PAUSE_SECONDS
            pause, rest_began = max(PAUSE_SECONDS - saved, 0), time.monotonic()
            await asyncio.sleep(pause)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(delay - pause, 0)):
                    await woken.wait()
            saved = min(saved + time.monotonic() - rest_began - PAUSE_SECONDS, QUICK_PASSES * PAUSE_SECONDS)
