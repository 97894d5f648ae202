"""What a deputy knows of its pods' links and signs of life. No I/O.

It only ever reports doubts. The registrar summons those pods, and it alone counts one as absent.
"""

import math
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass

from rallypoint_contracts import journal
from rallypoint_contracts.bundles import Check
from rallypoint_registrar.link_watch import FRESH_SECONDS

# A check waits this long for the pods that it has summoned. Any later answer costs the registrar work.
ANSWER_SECONDS = 3.0
_NEARLY_ALL = 0.95


@dataclass(slots=True, eq=False)
class OpenCheck:
    name: str
    began: float
    unlinked: list[str]
    unheard: set[str]


class PodWatch:
    def __init__(self, homes: int = 1) -> None:
        self.heard: dict[str, float] = {}  # those that have neither left nor been reported since
        self.checks: list[OpenCheck] = []
        self._homes = homes
        self._joined: set[str] = set()
        self._share = 0.0  # of their world, since the last seal
        self._unlinked: list[str] = []

    @property
    def has_all_joins(self) -> bool:
        """A guess, which only saves the wait for more."""
        return self._share * self._homes > _NEARLY_ALL and self._joined.issuperset(self.heard)

    def remember(self, sidecars: Iterable[str]) -> None:
        self.heard.update(dict.fromkeys(sidecars, -math.inf))

    def hear(self, entry: journal.Entry, at: float) -> None:
        sender, events = entry
        self.heard[sender] = at
        for event in events:
            if type(event) is journal.Joining:
                self._joined.add(sender)
                self._share += len(event.joiners) / max(event.call.world, 1)
            elif type(event) is journal.Down:
                self.heard.pop(sender, None)
        for check in self.checks:
            check.unheard.discard(sender)

    def world_sealed(self) -> None:
        self._joined.clear()
        self._share = 0.0

    def sweep(self, asked: Iterable[str], linked: Container[str]) -> bool:
        """Whether there is something to report."""
        self._unlinked += [
            one for one in asked if one not in linked and self.heard.pop(one, None) is not None
        ]
        return bool(self._unlinked)

    def take_unlinked(self) -> list[str]:
        unlinked, self._unlinked = self._unlinked, []
        return unlinked

    def begin(self, check: Check, linked: Container[str], now: float) -> Collection[str]:
        """Those to summon. A machine that died leaves its link open for a while."""
        stale = now - FRESH_SECONDS if check.seals else -math.inf
        quiet = {one for one in check.sidecars if one in linked and self.heard.get(one, -math.inf) < stale}
        self.checks.append(
            OpenCheck(check.name, now, [one for one in check.sidecars if one not in linked], quiet)
        )
        return quiet

    def take_answers(self, read_at: float) -> dict[str, list[str]]:
        """`read_at` is when the journal was read to its end: an answer never overtakes an earlier entry."""
        ripe = [one for one in self.checks if read_at >= one.began + ANSWER_SECONDS * bool(one.unheard)]
        self.checks = [one for one in self.checks if one not in ripe]
        return {one.name: [*one.unlinked, *one.unheard] for one in ripe}
