"""The endings since the last seal, and the few of them that go into the roster."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import cast

from rallypoint_contracts.blame import of_death
from rallypoint_contracts.bundles import read_rows
from rallypoint_contracts.endings import ABORTED, MAX_ENDINGS, TERMINATED, ProcessEnd, sort_of
from rallypoint_contracts.journal import Parted
from rallypoint_contracts.roster import MAX_ITEMS
from rallypoint_registrar.state import Init, Ticket

_STALLS_KEPT = 3
_when = itemgetter("at")


def _sort(ending: ProcessEnd) -> tuple[str, str | None, int | str | None]:
    """Some codes may yet turn out to be those of victims, so each of these is a sort too."""
    code = ending.get("code")
    doubtful = ending["how"] != "raised" and code in (None, ABORTED, TERMINATED)
    return sort_of(ending), ending.get("excuse"), code if doubtful else ending["how"]


class EndingLog:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, int, int | None], ProcessEnd] = {}
        self._stalls: list[ProcessEnd] = []
        self._unread: list[bytes] = []

    def add_unread(self, rows: bytes) -> None:
        """A deputy's rows of Parted. The next seal may come before anybody asks for them."""
        self._unread.append(rows)

    def _read(self) -> None:
        unread, self._unread = self._unread, []
        for rows in unread:
            self.add([one for _, parted in read_rows(rows) for one in cast(Parted, parted).endings])

    def add(self, endings: list[ProcessEnd]) -> None:
        self._read()
        for one in endings:
            if one["how"] == "awaited":
                others = [known for known in self._stalls if known["at"] != one["at"]]
                self._stalls = [*others, one][-_STALLS_KEPT:]
            else:
                self._latest[one["node"], one.get("pid", 0), one.get("rank")] = one

    def died(self, tickets: Sequence[Ticket], at: float, how: str, detail: str) -> None:
        """A sidecar of the first release says only this much."""
        self._read()
        for one in tickets:
            if how and one.init is not None and (key := (one.node, one.pid, one.rank)) not in self._latest:
                self._latest[key] = of_death(one.node, one.rank, at, how, detail)

    def clear(self) -> None:
        self._latest.clear()
        self._stalls.clear()
        self._unread.clear()

    def forget(self, rank: int) -> None:
        self._read()
        self._latest = {key: one for key, one in self._latest.items() if one.get("rank") != rank}

    def listed(self, world: Init | None) -> list[ProcessEnd]:
        """The earliest of each sort, so that no crowd of victims pushes a cause out."""
        self._read()
        sorts = defaultdict(list)
        for one in self._latest.values():
            sorts[_sort(one)].append(one)
        turns = zip_longest(*(heapq.nsmallest(MAX_ITEMS, alike, key=_when) for alike in sorts.values()))
        earliest = [one for turn in turns for one in turn if one][: MAX_ENDINGS - _STALLS_KEPT - 1]
        return sorted(earliest + self._stalls + (self._awaited(world) if world else []), key=_when)

    def _awaited(self, world: Init) -> list[ProcessEnd]:
        """The one rank that did not give up, when all the others have. NCCL's ranks take too long to say."""
        gave_up = [one for one in self._latest.values() if one.get("excuse") in ("timeout", "peer")]
        ranks = {one.get("rank") for one in gave_up} - {None}
        if not ranks or len(ranks) != world.world - 1 or any(one.get("watchdog") for one in gave_up):
            return []
        at = max(map(_when, gave_up))
        rest = (seat for seat in world.seats.values() if seat.rank not in ranks)
        return [{"node": seat.node, "rank": seat.rank, "at": at, "how": "awaited"} for seat in rest]
