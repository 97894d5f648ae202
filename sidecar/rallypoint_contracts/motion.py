"""What pods report of their running ranks, and what the judge asks of them.

While a job moves, a report holds sums and extremes only, so its size depends on neither ranks nor groups.
Counters and stacks, the `Evidence`, travel only while the judge looks. Ranks are ranges, as in "0-3,9".
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from heapq import nlargest, nsmallest

from msgspec import Struct

from rallypoint_contracts.frames import RankStack, merge_ranks
from rallypoint_contracts.ranges import union
from rallypoint_contracts.signals import Topic

MAX_WORLDS = 4
MAX_BUSIEST = 8


class Blocked(IntEnum):
    """Whether a rank's thread is held up by other ranks."""

    NO = 0
    MAYBE = 1
    YES = 2


class Lane(Struct, frozen=True, array_like=True):
    """One backend of one process group. Its members issue the same collectives in the same order."""

    name: str
    size: int
    position: int
    """Among the lanes of its rank. Those of one dimension of a mesh share it."""


class OpenCall(Struct, frozen=True, array_like=True):
    """The first collective of a lane that has not finished. `number` counts as the lane's counter does."""

    lane: str
    number: int
    operation: str


class Posture(Struct, frozen=True, omit_defaults=True):
    stack: RankStack = RankStack()
    blocked: Blocked = Blocked.NO
    pending: bool = False
    """It surely has a call to a process group that has not finished."""
    calls: tuple[OpenCall, ...] = ()
    left: bool = False
    """It has destroyed its process groups, or has yet to make them."""


class Traffic(Struct, frozen=True, array_like=True):
    """The sends and receives that `rank` has issued with one peer, or with ANY_PEER."""

    rank: int
    peer: int
    sends: int
    receives: int


ANY_PEER = -1
UNKNOWN_COUNT = -1
"""That of a silent rank, in each of its lanes."""


class Evidence(Struct):
    postures: list[tuple[Posture, str]]
    counts: list[tuple[tuple[Lane, int], str]]
    """The ranks that have issued so many collectives in a lane."""
    traffic: list[Traffic]
    nodes: list[tuple[str, str]]


class Waited(Struct, frozen=True, array_like=True):
    """How often ranks were sampled, and how often found waiting, in each part of the last two minutes.

    The first part is the long one, and the others make up the last half minute.
    """

    samples: tuple[int, ...] = ()
    waits: tuple[int, ...] = ()

    @property
    def share(self) -> float:
        return sum(self.waits) / (sum(self.samples) or 1)

    @property
    def recent(self) -> "Waited":
        return Waited(self.samples[1:], self.waits[1:])


class RankWaited(Struct, frozen=True, array_like=True):
    rank: int
    node: str
    waited: Waited


class WorldMotion(Struct, omit_defaults=True):
    """Of the ranks of one init_process_group."""

    size: int
    ranks: str
    """Those that are watched."""
    still: float
    """Seconds since any of them issued a collective, a send or a receive."""
    rate: float = 0.0
    """How many of those they issue in a second, all together."""
    blocked: bool = False
    """Whether any may be waiting."""
    sampled: int = 0
    """How many have moved steadily for long enough to count in `waited`."""
    waited: Waited = Waited()
    busiest: tuple[RankWaited, ...] = ()
    """Those of them that have waited least of late."""
    evidence: Evidence | None = None


class Motion(Struct):
    """The state of one pod, or of many."""

    worlds: dict[str, WorldMotion]
    """By key space. Only the largest are kept."""


class Inquiry(Struct, frozen=True, omit_defaults=True):
    """The judge's order."""

    space: str = ""
    """The world whose evidence is wanted, if any."""
    deep: bool = False
    """Whether ranks read their flight recorders too, which holds them up for milliseconds."""
    suspects: str = ""
    """Silent ranks that others wait for. Only these may be made to show their stack by a signal."""


def busiest_of(ranks: Iterable[RankWaited]) -> tuple[RankWaited, ...]:
    return tuple(nsmallest(MAX_BUSIEST, ranks, key=lambda one: (one.waited.recent.share, one.rank)))


def sum_waited(parts: Iterable[Waited]) -> Waited:
    some = [part for part in parts if part.samples]
    return Waited(
        tuple(map(sum, zip(*(part.samples for part in some), strict=False))),
        tuple(map(sum, zip(*(part.waits for part in some), strict=False))),
    )


def merge_evidence(parts: Sequence[Evidence]) -> Evidence:
    return Evidence(
        merge_ranks(pair for part in parts for pair in part.postures),
        merge_ranks(pair for part in parts for pair in part.counts),
        [one for part in parts for one in part.traffic],
        merge_ranks(pair for part in parts for pair in part.nodes),
    )


def merge_worlds(parts: Sequence[WorldMotion]) -> WorldMotion:
    evidence = [part.evidence for part in parts if part.evidence]
    return WorldMotion(
        parts[0].size,
        union(part.ranks for part in parts),
        min(part.still for part in parts),
        round(sum(part.rate for part in parts), 3),
        any(part.blocked for part in parts),
        sum(part.sampled for part in parts),
        sum_waited(part.waited for part in parts),
        busiest_of(one for part in parts for one in part.busiest),
        merge_evidence(evidence) if evidence else None,
    )


def merge_motion(states: Sequence[Motion]) -> Motion:
    parts: dict[str, list[WorldMotion]] = defaultdict(list)
    for state in states:
        for space, world in state.worlds.items():
            parts[space].append(world)
    kept = nlargest(MAX_WORLDS, parts, key=lambda space: (parts[space][0].size, space))
    return Motion({space: merge_worlds(parts[space]) for space in kept})


MOTION = Topic("motion", Motion, Inquiry, merge_motion)
