"""Collects a sidecar's events into few entries, since the registrar's cost is mostly per entry."""

import asyncio
import time
from collections.abc import Hashable
from typing import Any

from rallypoint_contracts.journal import JournalEvent, encode_entry
from rallypoint_engines.interface import Journals

LINGER = 0.003
_LINGER_PER_RANK = 2e-5
_LONGEST_LINGER = 0.25


def linger_for(world: int) -> float:
    """A larger job has more sidecars, so each of them speaks more rarely."""
    return min(LINGER + world * _LINGER_PER_RANK, _LONGEST_LINGER)


class Outbox:
    def __init__(self, journals: Journals, journal: str, sidecar: str) -> None:
        self._journals, self._journal, self._sidecar = journals, journal, sidecar
        self._events: list[JournalEvent] = []
        self._lists: dict[Hashable, list[Any]] = {}
        self._timer: asyncio.Handle | None = None
        self._due = 0.0
        self._closed = False

    def send(self, event: JournalEvent, linger: float = LINGER) -> None:
        self._events.append(event)
        self._flush_within(linger)

    def send_merged(self, key: Hashable, event: JournalEvent, items: list[Any], linger: float) -> None:
        """`items` is the event's own list. It joins that of an unsent event with this key, if any."""
        if key in self._lists:
            self._lists[key] += items
        else:
            self._lists[key] = items
            self._events.append(event)
        self._flush_within(linger)

    def keep_order(self) -> None:
        """No later item moves ahead of the events so far."""
        self._lists.clear()

    def flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if not self._closed:
            self._journals.append(self._journal, encode_entry(self._sidecar, self._events))
        self._events, self._lists, self._timer = [], {}, None

    def close(self, last: JournalEvent) -> None:
        self._events.append(last)
        self.flush()
        self._closed = True

    def _flush_within(self, linger: float) -> None:
        due = time.monotonic() + linger
        if self._timer is not None:
            if self._due <= due:
                return
            self._timer.cancel()
        self._due, self._timer = due, asyncio.get_running_loop().call_later(linger, self.flush)
