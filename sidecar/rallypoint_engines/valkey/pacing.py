"""Decides when links send. A shard pays per round far more than per request, and ranks trickle in.

So while several local clients are active, links linger for a moment to gather their requests. A client that
works alone never waits for long: lingering stops once it gathers nothing, and resumes when requests overlap.
"""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from rallypoint_engines.activity import Activity

LINGER = 0.001
# A linger that gathered something is followed by another, up to this many in all.
MAX_LINGERS = 8
# After this much quiet, the next request may be the first of a burst.
QUIET = 0.02
FUTILE_LINGERS = 2


class Sender(Protocol):
    def flush(self) -> None: ...


class Pacer:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._loop = asyncio.get_running_loop()
        self._unsent: dict[Sender, None] = {}
        self._follow_ups: dict[Sender, None] | None = None
        self._deciding = False
        self._linger: asyncio.TimerHandle | None = None
        self._futile = 0
        self._last_decision = 0.0

    def queued(self, sender: Sender) -> None:
        if self._follow_ups is not None:
            self._follow_ups[sender] = None
            return
        self._unsent[sender] = None
        if not self._deciding and (self._linger is None or self._all_blocked()):
            self._deciding = True
            self._loop.call_soon(self._decide)

    def deliver(self, handle: Callable[[Any], None], replies: Any) -> None:
        """Run `handle`, and send at once what it queues: those requests have lingered already."""
        follow_ups = self._follow_ups = {}
        try:
            handle(replies)
        finally:
            self._follow_ups = None
        for sender in follow_ups:
            sender.flush()

    def _all_blocked(self) -> bool:
        activity = self._activity
        return activity.awaiting_engine + activity.parked >= activity.open_connections

    def _decide(self) -> None:
        self._deciding = False
        now, awaiting = self._loop.time(), self._activity.awaiting_engine
        if awaiting > 1:
            self._futile = 0
        elif now - self._last_decision > QUIET:
            self._futile = min(self._futile, FUTILE_LINGERS - 1)
        self._last_decision = now
        if self._activity.open_connections < 2 or self._all_blocked() or self._futile >= FUTILE_LINGERS:
            self._flush()
        elif self._linger is None:
            self._linger = self._loop.call_later(LINGER, self._end_linger, 1, awaiting)

    def _end_linger(self, number: int, awaiting_before: int) -> None:
        awaiting = self._activity.awaiting_engine
        gathered = awaiting > max(awaiting_before, 1)
        self._futile = 0 if gathered or number > 1 else self._futile + 1
        if gathered and number < MAX_LINGERS:
            self._linger = self._loop.call_later(LINGER, self._end_linger, number + 1, awaiting)
        else:
            self._flush()

    def _flush(self) -> None:
        if self._linger:
            self._linger.cancel()
            self._linger = None
        unsent, self._unsent = self._unsent, {}
        for sender in unsent:
            sender.flush()
