"""Turns the state of the sidecars' links, and the time, into events. No I/O.

The registrar itself has no clock, so what the clock decides goes through the journal and survives a replay.
"""

import math
from collections.abc import Collection, Container

from rallypoint_contracts.journal import Absent, JournalEvent, RollCall
from rallypoint_registrar.state import Sidecar

# A machine that died leaves its link open for a while, so before a seal an open link counts only this long.
FRESH_SECONDS = 3.0
# How long a summons may go unanswered: without a link, and with one that is silent.
UNLINKED_SECONDS = 5.0
SILENT_SECONDS = 15.0
# While ranks are held up, the pause between two summonses of those that they may be waiting for.
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 300.0
MOST_ASKED = 32  # a crowd's answers would fill the journal, and single nobody out


class LinkWatch:
    def __init__(self) -> None:
        self._heard: dict[str, float] = {}
        # By the sidecar and the position of its last entry, since it may have answered an earlier summons.
        self._summoned: dict[tuple[str, int], float] = {}
        self._pause, self._ask_at = _FIRST_PAUSE, math.inf

    def heard(self, sidecar: str, now: float) -> None:
        self._heard[sidecar] = now

    def before_seal(self, seated: Collection[Sidecar], linked: Container[str], now: float) -> list[str]:
        """Those in doubt."""
        stale = now - FRESH_SECONDS
        return [one.id for one in seated if one.id not in linked or self._heard.get(one.id, 0) < stale]

    def while_held_up(self, position: int, awaited: Collection[Sidecar], now: float) -> list[JournalEvent]:
        """A frozen sidecar keeps its link, and its rank would look merely slow."""
        if not 0 < len(awaited) <= MOST_ASKED:
            self._pause, self._ask_at = _FIRST_PAUSE, math.inf
            return []
        self._ask_at = min(self._ask_at, now + self._pause)
        if now < self._ask_at:
            return []
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._ask_at = now + self._pause
        return [RollCall(position, [one.id for one in awaited], seals=False)]

    def sweep(
        self, position: int, everyone: Collection[Sidecar], linked: Container[str], now: float
    ) -> list[JournalEvent]:
        """`everyone` leaves out those that are absent already."""
        self._heard = {sidecar: at for sidecar, at in self._heard.items() if now - at <= FRESH_SECONDS}
        summonses = [(one.id, one.heard) for one in everyone if one.summoned]
        self._summoned = {summons: self._summoned.get(summons, now) for summons in summonses}
        overdue = [
            sidecar
            for (sidecar, _), since in self._summoned.items()
            if now - since >= (SILENT_SECONDS if sidecar in linked else UNLINKED_SECONDS)
        ]
        unlinked = [one.id for one in everyone if not (one.id in linked or one.summoned)]
        events: list[JournalEvent] = [RollCall(position, unlinked, seals=False)] if unlinked else []
        return [*events, Absent(position, overdue)] if overdue else events
