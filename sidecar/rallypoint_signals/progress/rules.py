"""Decides whether a standstill is a stall, and whom it names. The first rule that fits decides."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from rallypoint_contracts.frames import CodeFrame, users_frame
from rallypoint_contracts.motion import Blocked, Evidence, Lane, Posture
from rallypoint_contracts.ranges import ranges_of
from rallypoint_contracts.stalls import CodeLine, Culprit, Stall, StallKind
from rallypoint_signals.progress.standstill import Holdup, Standstill

_BACKWARD = ("backward", "_engine_run_backward")


class _Found(NamedTuple):
    kind: StallKind
    named: Collection[int] = ()
    about: Collection[int] = ()  # where nobody is named
    operations: tuple[str, str] = ("", "")  # of the named, and of the others


def find_stall(size: int, evidence: Evidence, seconds: float) -> Stall | None:
    """None if nobody waits for anybody."""
    scene = Standstill(size, evidence)
    if not (scene.awaited() or any(posture.pending for posture, _ in evidence.postures)):
        return None
    found = next(filter(None, (rule(scene) for rule in _RULES)))
    blocked = {rank for rank, posture in scene.postures.items() if posture.blocked == Blocked.YES}
    waiting = (scene.waiters | blocked).difference(found.named)
    waiting_at = _line(scene.postures[scene.alike(waiting)[-1][0]].stack.frames) if waiting else None
    if not found.named:
        return Stall(found.kind, seconds, len(waiting), None, ranges_of(found.about), waiting_at)
    rank = scene.alike(found.named)[0][0]
    stack, (own, theirs) = scene.postures[rank].stack, found.operations
    culprit = Culprit(rank, scene.nodes[rank], _line(stack.frames), _line(stack.loader), stack.silence, own)
    others = ranges_of(set(found.named) - {rank})
    return Stall(found.kind, seconds, len(waiting), culprit, others, waiting_at, theirs)


def _line(frames: Sequence[CodeFrame]) -> CodeLine | None:
    frame = users_frame(frames)
    return CodeLine(frame.file, frame.line, frame.function) if frame else None


def _unseen(scene: Standstill) -> _Found | None:
    """Whoever we would name may itself be waiting for one of these."""
    unseen = set(range(scene.size)).difference(scene.postures)
    return _Found(StallKind.UNSEEN, about=unseen) if unseen else None


def _mismatch(scene: Standstill) -> _Found | None:
    for lane, counts in scene.counts.items():
        for callers in _callers(scene, lane, counts):
            if len(callers) < 2:
                continue
            *odd, usual = sorted(callers, key=lambda operation: len(callers[operation]))
            if 2 * len(callers[usual]) <= lane.size:
                return _Found(StallKind.SPLIT)
            return _Found(StallKind.MISMATCH, callers[odd[0]], operations=(odd[0], usual))
    return None


def _callers(scene: Standstill, lane: Lane, counts: dict[int, int]) -> Collection[dict[str, list[int]]]:
    """For each unfinished collective of a lane, the ranks by what they have called."""
    numbers: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank in counts:
        for call in scene.postures[rank].calls:
            if call.lane == lane.name:
                numbers[call.number][call.operation].append(rank)
    for rank, count in counts.items() if numbers else ():
        # With no recorder, all that shows of DDP's all_reduce is that the backward pass does not return.
        if count in numbers and _is_blocked_in_backward(scene.postures[rank]):
            numbers[count]["backward"].append(rank)
    return numbers.values()


def _is_blocked_in_backward(posture: Posture) -> bool:
    innermost = posture.stack.frames[-1].function if posture.stack.frames else ""
    return posture.blocked == Blocked.YES and not posture.pending and innermost in _BACKWARD


class _Relation(Enum):
    """Where a rank is that is waited for, seen from the one that waits."""

    ELSEWHERE = auto()
    OUTSIDE_ITS_LOOP = auto()
    PAST_ITS_LOOP = auto()


def _relation(waiter: Sequence[CodeFrame], absent: Sequence[CodeFrame]) -> _Relation:
    depth = next((n for n, pair in enumerate(zip(waiter, absent, strict=False)) if pair[0] != pair[1]), None)
    if depth is None:
        return _Relation.ELSEWHERE
    here, there = waiter[depth], absent[depth]
    in_own_loop = set(here.loops) - set(there.loops) or any(frame.loops for frame in waiter[depth + 1 :])
    if (here.file, here.function) != (there.file, there.function) or not in_own_loop:
        return _Relation.ELSEWHERE
    # Within a loop that holds both, either may be a round ahead.
    if set(here.loops) & set(there.loops) or any(frame.loops for frame in waiter[:depth]):
        return _Relation.OUTSIDE_ITS_LOOP
    follows = there.line > here.line and there.line not in here.unreachable
    return _Relation.PAST_ITS_LOOP if follows else _Relation.ELSEWHERE


def _extra(scene: Standstill) -> _Found | None:
    """A few wait for the many. Then the few may be the odd ones, with a batch more than the rest."""
    few, many = scene.waiters, scene.awaited()
    if not few or len(few) >= len(many) or few & many or not all(holdup.lane for holdup in scene.holdups):
        return None
    frames = scene.postures[scene.alike(few)[-1][0]].stack.frames
    relations = {_relation(frames, scene.postures[group[0]].stack.frames) for group in scene.alike(many)}
    if relations == {_Relation.PAST_ITS_LOOP} and len(scene.alike(few)) == 1:
        return _Found(StallKind.EXTRA, few)
    if _Relation.ELSEWHERE in relations or frames[-1].function == "barrier":
        return None
    return _Found(StallKind.SPLIT)


def _ends_of_chains(scene: Standstill, blocked: Blocked, silent: bool = False) -> list[int]:
    ends = ((rank, scene.postures[rank]) for rank in scene.awaited() - scene.waiters)
    return [rank for rank, one in ends if one.blocked == blocked and bool(one.stack.silence) == silent]


def _behind(scene: Standstill) -> _Found | None:
    ranks = [rank for rank in _ends_of_chains(scene, Blocked.NO) if not scene.postures[rank].left]
    return _Found(StallKind.BEHIND, ranks) if ranks else None


def _silent(scene: Standstill) -> _Found | None:
    ranks = _ends_of_chains(scene, Blocked.NO, silent=True)
    if stopped := [rank for rank in ranks if scene.postures[rank].stack.silence == "stopped"]:
        return _Found(StallKind.SILENT, stopped)
    # A victim, too, can hold the GIL while it waits for its device. Victims are many, and on many nodes.
    if len(ranks) > 1 and (len({scene.nodes[rank] for rank in ranks}) > 1 or 2 * len(ranks) > scene.size):
        return _Found(StallKind.UNSEEN, about=ranks)
    return _Found(StallKind.SILENT, ranks) if ranks else None


def _behind_in_torch(scene: Standstill) -> _Found | None:
    """As in torch.save. It comes late, since such a rank could be waiting in a way that we cannot see."""
    ranks = _ends_of_chains(scene, Blocked.MAYBE)
    return _Found(StallKind.BEHIND, ranks) if ranks else None


def _left(scene: Standstill) -> _Found | None:
    """It has no counters, so every blocked rank seems to wait for it, even if it has done its part."""
    ranks = [rank for rank in _ends_of_chains(scene, Blocked.NO) if scene.postures[rank].left]
    in_doubt = any(scene.postures[rank].blocked == Blocked.MAYBE for rank in scene.awaited())
    return _Found(StallKind.BEHIND, ranks) if ranks and not in_doubt else None


def _out_of_order(scene: Standstill) -> _Found | None:
    """In a cycle, the odd ones miss a collective that most have issued, and wait in an unusual one."""
    cycles = scene.in_cycles()
    if not cycles or scene.awaited() - scene.waiters:
        return None
    if not all(holdup.lane for holdup in cycles):
        return _Found(StallKind.CYCLE)
    votes = _Votes(scene)
    outvoted = {rank for holdup in cycles if votes.margin(holdup) > 0 for rank in holdup.absent}
    # Waiting in a collective that a like group has finished is usual. A tie leaves it open.
    usual = {rank for holdup in cycles if votes.is_proven(holdup) for rank in holdup.waiters}
    tied = {rank for holdup in cycles if votes.margin(holdup) == 0 for rank in holdup.waiters}
    odd = outvoted - usual
    if odd and not odd & tied and len(scene.alike(odd)) == 1 and 2 * len(odd) < scene.size:
        return _Found(StallKind.ORDER, odd)
    return _Found(StallKind.CYCLE)


class _Votes:
    """Lanes of one size and position, such as the rows of a mesh, are taken to run the same program."""

    def __init__(self, scene: Standstill) -> None:
        self._counts: dict[object, Counter[int]] = defaultdict(Counter)
        self._finished: dict[object, int] = {}
        for lane, counts in scene.counts.items():
            kind = lane.size, lane.position
            self._counts[kind].update(counts.values())
            self._finished[kind] = max(self._finished.get(kind, 0), min(counts.values()))

    def margin(self, holdup: Holdup) -> int:
        counts = self._counts[self._kind(holdup)]
        return sum(ranks if count >= holdup.number else -ranks for count, ranks in counts.items())

    def is_proven(self, holdup: Holdup) -> bool:
        return self._finished[self._kind(holdup)] >= holdup.number

    @staticmethod
    def _kind(holdup: Holdup) -> object:
        return holdup.lane and (holdup.lane.size, holdup.lane.position)


_RULES: tuple[Callable[[Standstill], _Found | None], ...] = (
    _unseen,
    _mismatch,
    _extra,
    _behind,
    _silent,
    _behind_in_torch,
    _left,
    _out_of_order,
    lambda _: _Found(StallKind.UNFINISHED),
)
