"""All that a pod knows of its ranks, from which it makes its report. It does no I/O and reads no clock."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from rallypoint_contracts.frames import CodeFrame, RankStack, merge_ranks
from rallypoint_contracts.motion import (
    UNKNOWN_COUNT,
    Evidence,
    Inquiry,
    Motion,
    Posture,
    RankWaited,
    Traffic,
    WorldMotion,
    busiest_of,
    merge_motion,
    sum_waited,
)
from rallypoint_contracts.ranges import numbers_in, ranges_of
from rallypoint_contracts.watch_lines import BeatLine, RankLine, SightLine, WatcherLine, WatchLine
from rallypoint_hook import names
from rallypoint_sidecar.watching.history import BeatHistory

SILENT_SECONDS = 3.5
# A rank that has moved more recently gives no evidence, whatever order the pod last heard.
_MOVING_SECONDS = 2.0


class WatcherPeer(Protocol):
    def ask(self, request: bytes) -> None: ...

    def examine(self, silent_for: float, may_signal: bool) -> RankStack:
        """What shows from outside. The frames that a signal brings come with a later call."""


@dataclass(eq=False)
class Watched:
    """A rank, or a DataLoader worker."""

    peer: WatcherPeer
    hello: WatcherLine
    heard_at: float
    rank: RankLine | None = None
    moved_at: float = 0.0
    blocked: bool = False
    history: BeatHistory = field(default_factory=BeatHistory)
    asked_at: float | None = None  # until it answers
    sight: SightLine | None = None
    seen_at: float = 0.0

    def ask(self, request: bytes, now: float) -> None:
        if self.asked_at is None:
            self.asked_at = now
            self.peer.ask(request)

    def silent_for(self, now: float) -> float:
        """0 unless it is silent. A worker speaks only when it is asked."""
        since = self.heard_at if self.rank else self.asked_at
        return now - since if since is not None and now - since >= SILENT_SECONDS else 0.0

    def stack(self, now: float, may_signal: bool, since: float) -> RankStack | None:
        """None while it has not answered since then."""
        if silent_for := self.silent_for(now):
            return self.peer.examine(silent_for, may_signal)
        return RankStack(self.sight.frames) if self.sight and self.seen_at >= since else None


class RankBoard:
    def __init__(self, node: str) -> None:
        self._node = node
        self._watched: dict[WatcherPeer, Watched] = {}
        self._inquiry, self._inquired_at = Inquiry(), 0.0
        self._suspects: set[int] = set()

    def hear(self, peer: WatcherPeer, line: WatchLine, now: float) -> None:
        if isinstance(line, WatcherLine):
            self._watched[peer] = Watched(peer, line, now)
        if (one := self._watched.get(peer)) is None:
            raise ValueError("a watcher must first say who it is")
        one.heard_at = now
        match line:
            case RankLine():
                if one.rank and one.rank.space != line.space:
                    one.history = BeatHistory()
                one.rank, one.moved_at, one.sight = line, now, None
            case BeatLine():
                one.moved_at, one.blocked = now - line.still, line.blocked
                one.history.add(line, now)
            case SightLine():
                one.moved_at, one.sight, one.seen_at, one.asked_at = now - line.still, line, now, None
                for worker in self._workers_of(one):
                    worker.ask(names.LOOK, now)

    def lose(self, peer: WatcherPeer) -> None:
        self._watched.pop(peer, None)

    def obey(self, inquiry: Inquiry, now: float) -> None:
        if inquiry.space != self._inquiry.space:
            self._inquired_at = now
        self._inquiry, self._suspects = inquiry, set(numbers_in(inquiry.suspects))
        self._look(now)
        for line, one in self.worlds().get(inquiry.space, ()):
            if line.rank in self._suspects:
                one.stack(now, True, now)

    def read(self, now: float) -> Motion | None:
        """Also asks the ranks for what the next report needs."""
        worlds = {space: self._motion(space, ranks, now) for space, ranks in self.worlds().items()}
        self._look(now)
        return merge_motion([Motion(worlds)]) if worlds else None

    def worlds(self) -> dict[str, list[tuple[RankLine, Watched]]]:
        worlds = defaultdict(list)
        for one in self._watched.values():
            if one.rank:
                worlds[one.rank.space].append((one.rank, one))
        return worlds

    def node_of(self, one: Watched) -> str:
        return one.hello.node or self._node

    def stack_of(self, one: Watched, now: float, may_signal: bool, since: float) -> RankStack | None:
        """None while an answer is awaited."""
        stack = one.stack(now, may_signal, since)
        if stack is None or stack.silence:
            return stack
        workers = [worker.stack(now, True, since) for worker in self._workers_of(one)]
        busy = [found.frames for found in workers if found and _is_fetching(found.frames)]
        if not busy and None in workers:
            return None
        return RankStack(stack.frames, _from_the_workers_loop(busy[0]) if busy else ())

    def _workers_of(self, one: Watched) -> Iterator[Watched]:
        """Only while it waits for them."""
        if one.rank and one.sight and any(frame.function == "_try_get_data" for frame in one.sight.frames):
            family = one.hello.node, one.hello.pid
            yield from (kin for kin in self._watched.values() if (kin.hello.node, kin.hello.parent) == family)

    def _is_wanted(self, one: Watched, now: float) -> bool:
        in_question = one.rank is not None and one.rank.space == self._inquiry.space
        return in_question and now - one.moved_at >= _MOVING_SECONDS

    def _look(self, now: float) -> None:
        for one in self._watched.values() if self._inquiry.space else ():
            if self._is_wanted(one, now):
                one.ask(names.DEEP_LOOK if self._inquiry.deep else names.LOOK, now)

    def _motion(self, space: str, ranks: list[tuple[RankLine, Watched]], now: float) -> WorldMotion:
        sampled = [
            RankWaited(line.rank, self.node_of(one), waited)
            for line, one in ranks
            if (waited := one.history.waited())
        ]
        return WorldMotion(
            ranks[0][0].size,
            ranges_of({line.rank for line, _ in ranks}),
            round(now - max(one.moved_at for _, one in ranks), 1),
            sum(one.history.rate(now) for _, one in ranks),
            any(one.blocked for _, one in ranks),
            len(sampled),
            sum_waited(one.waited for one in sampled),
            busiest_of(sampled),
            self._evidence(ranks, now) if space == self._inquiry.space else None,
        )

    def _evidence(self, ranks: list[tuple[RankLine, Watched]], now: float) -> Evidence | None:
        """Of all the ranks, or of none."""
        found = Evidence([], [], [], [])
        for line, one in ranks:
            since = max(self._inquired_at, one.moved_at)
            stack = self.stack_of(one, now, line.rank in self._suspects, since)
            if stack is None or not self._is_wanted(one, now):
                return None
            _testify(found, line, None if stack.silence else one.sight, stack)
            found.nodes.append((self.node_of(one), str(line.rank)))
        return Evidence(
            merge_ranks(found.postures), merge_ranks(found.counts), found.traffic, merge_ranks(found.nodes)
        )


def _testify(evidence: Evidence, line: RankLine, sight: SightLine | None, stack: RankStack) -> None:
    """A silent rank has no sight: what it last said is older than its last collectives."""
    rank = str(line.rank)
    if sight is None:
        evidence.postures.append((Posture(stack), rank))
        evidence.counts += [((lane, UNKNOWN_COUNT), rank) for lane in line.lanes]
        return
    evidence.postures.append((Posture(stack, sight.blocked, sight.pending, sight.calls, sight.left), rank))
    evidence.counts += [
        ((one, sight.counts[one.name]), rank) for one in line.lanes if one.name in sight.counts
    ]
    evidence.traffic += [Traffic(line.rank, *with_peer) for with_peer in sight.traffic]


def _from_the_workers_loop(frames: tuple[CodeFrame, ...]) -> tuple[CodeFrame, ...]:
    """A forked worker's stack begins with that of its parent."""
    return frames[max((at for at, one in enumerate(frames) if one.function == "_worker_loop"), default=0) :]


def _is_fetching(frames: tuple[CodeFrame, ...]) -> bool:
    """An idle worker waits in multiprocessing's queue, straight from its loop."""
    inner = _from_the_workers_loop(frames)[1:]
    return bool(inner) and "/multiprocessing/" not in inner[0].file
