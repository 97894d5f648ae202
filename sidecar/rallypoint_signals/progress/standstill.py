"""Who waits for whom in a job that stands still.

A blocked rank waits for each member of a lane that has not issued the collective that it is in, and for each
peer that has not matched its sends or receives. Waits are kept by lane, since by pair they would be too many.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from rallypoint_contracts.motion import ANY_PEER, UNKNOWN_COUNT, Blocked, Evidence, Lane, Posture, Traffic
from rallypoint_contracts.ranges import numbers_in


@dataclass(frozen=True)
class Holdup:
    """Each of `waiters` waits for each of `absent`: in this collective of a lane, or else as peers."""

    waiters: frozenset[int]
    absent: frozenset[int]
    lane: Lane | None = None
    number: int = 0


class Standstill:
    def __init__(self, size: int, evidence: Evidence) -> None:
        self.size = size
        self.postures = {rank: one for one, ranks in evidence.postures for rank in numbers_in(ranks)}
        self.nodes = {rank: node for node, ranks in evidence.nodes for rank in numbers_in(ranks)}
        self.counts: dict[Lane, dict[int, int]] = defaultdict(dict)
        lanes: dict[str, Lane] = {}
        for (lane, count), ranks in sorted(evidence.counts, key=lambda pair: pair[0][0].position):
            self.counts[lanes.setdefault(lane.name, lane)].update(dict.fromkeys(numbers_in(ranks), count))
        left = [rank for rank, posture in self.postures.items() if posture.left]
        silent = [rank for rank, posture in self.postures.items() if posture.stack.silence]
        for lane, counts in self.counts.items():
            if lane.size == size:
                counts.update(dict.fromkeys(left, UNKNOWN_COUNT))
            if len(counts) < lane.size:  # they may have fallen silent before they told of this group
                counts.update(dict.fromkeys(silent, UNKNOWN_COUNT))
        self.holdups = [*self._in_lanes(), *self._between_peers(evidence.traffic)]
        self.waiters = frozenset[int]().union(*(holdup.waiters for holdup in self.holdups))

    def awaited(self) -> set[int]:
        """Of a rank that tells nothing, only those who are surely blocked can say that they wait for it."""
        found: set[int] = set()
        for holdup in self.holdups:
            sure = any(self.postures[rank].blocked == Blocked.YES for rank in holdup.waiters)
            found.update(rank for rank in holdup.absent if sure or not _is_mute(self.postures[rank]))
        return found

    def in_cycles(self) -> list[Holdup]:
        """What remains once the ranks that nobody waits for are taken away, again and again."""
        waiters = [set(holdup.waiters) for holdup in self.holdups]
        demands = Counter(rank for holdup in self.holdups for rank in holdup.absent)
        places = defaultdict(list)
        for place, ranks in enumerate(waiters):
            for rank in ranks:
                places[rank].append(place)
        free = [rank for rank in places if not demands[rank]]
        while free:
            for place in places[rank := free.pop()]:
                waiters[place].remove(rank)
                if not waiters[place]:
                    demands.subtract(self.holdups[place].absent)
                    free += (one for one in self.holdups[place].absent if not demands[one])
        return [holdup for holdup, ranks in zip(self.holdups, waiters, strict=True) if ranks]

    def alike(self, ranks: Iterable[int]) -> list[list[int]]:
        """Grouped by stack, the rarest first."""
        groups = defaultdict(list)
        for rank in sorted(ranks):
            groups[id(self.postures[rank])].append(rank)
        by_stack: dict[object, list[int]] = defaultdict(list)
        for group in groups.values():
            by_stack[self.postures[group[0]].stack] += group
        return sorted(map(sorted, by_stack.values()), key=lambda group: (len(group), group[0]))

    def _in_lanes(self) -> Iterator[Holdup]:
        for lane, counts in self.counts.items():
            lowest, waiters = min(counts.values()), defaultdict(list)
            for rank, count in counts.items():
                posture = self.postures[rank]
                number = next((call.number for call in posture.calls if call.lane == lane.name), count)
                if posture.blocked and number > lowest:
                    waiters[number].append(rank)
            for number, ranks in waiters.items():
                absent = frozenset(rank for rank, count in counts.items() if count < number)
                yield Holdup(frozenset(ranks), absent, lane, number)

    def _between_peers(self, traffic: Collection[Traffic]) -> Iterator[Holdup]:
        between = {(one.rank, one.peer): one for one in traffic}
        unreceived = Counter[int]()
        for one in traffic:
            unreceived[one.peer] += one.sends
            unreceived[one.rank] -= one.receives
        for one in traffic:
            if one.peer in self.postures and one.peer != one.rank and self.postures[one.rank].blocked:
                back = between.get((one.peer, one.rank), Traffic(one.peer, one.rank, 0, 0))
                # A peer that receives from anybody may have taken these too.
                untaken = (one.peer, ANY_PEER) not in between or unreceived[one.peer] > 0
                if one.receives > back.sends or (one.sends > back.receives and untaken):
                    yield Holdup(frozenset([one.rank]), frozenset([one.peer]))


def _is_mute(posture: Posture) -> bool:
    return posture.left or bool(posture.stack.silence)
