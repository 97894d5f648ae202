"""Follows a job over time: when to ask for evidence, and when a finding is sure enough to tell."""

import time

from rallypoint_contracts.motion import MOTION, Inquiry, Motion, WorldMotion
from rallypoint_contracts.ranges import count_in, union
from rallypoint_contracts.signals import TreeView
from rallypoint_contracts.stalls import ProgressReport, Stall, StallKind, Straggler
from rallypoint_signals.progress.rules import find_stall
from rallypoint_signals.progress.stragglers import find_straggler
from rallypoint_signals.root import TreeRoot

_LOOK_SECONDS = 3.0
_TELL_SECONDS = 5.0
# A long collective, or a pod that is late with its report, needs no word at first.
_TELL_VAGUE_SECONDS = 12.0
# Pods report at different moments, so a finding must survive a second report from each.
_CONFIRM_SECONDS = 2.0
_CONFIRM_STRAGGLER_SECONDS = 3.0
_CALL_OFF_SECONDS = 5.0


class _Streak:
    def __init__(self) -> None:
        self._finding: object = None
        self._since = 0.0

    def length(self, finding: object, now: float) -> float:
        if finding != self._finding:
            self._finding, self._since = finding, now
        return now - self._since


class ProgressJudge:
    def __init__(self) -> None:
        self.report = ProgressReport()
        self.inquiry: Inquiry | None = None
        self._stalls, self._stragglers, self._calm = _Streak(), _Streak(), _Streak()

    def judge(self, motion: Motion | None, now: float) -> None:
        if motion is None or not motion.worlds:
            self.report = ProgressReport()
            self._stalls.length(None, now)
            self._call_off(now)
            return
        space, world = max(motion.worlds.items(), key=lambda item: _weight(item[1]))
        watched = count_in(world.ranks)
        stall = self._stall(space, world, now)
        straggler = self._straggler(world, now)
        rate = round(world.rate / watched, 3)
        self.report = ProgressReport(
            world.size, watched, world.still, rate, stall, None if stall else straggler
        )

    def _stall(self, space: str, world: WorldMotion, now: float) -> Stall | None:
        standing = self.inquiry if self.inquiry and self.inquiry.space == space else None
        if world.still < _LOOK_SECONDS or not (world.blocked or (standing and self.report.stall)):
            self._stalls.length(None, now)
            self._call_off(now, overheard=world.evidence is not None)
            return None
        self._calm.length(None, now)
        stall = find_stall(world.size, world.evidence, world.still) if world.evidence else None
        deep = bool(standing and standing.deep) or (stall is not None and _needs_recorders(stall))
        self.inquiry = Inquiry(space, deep, _suspects(stall))
        held_for = self._stalls.length(
            stall and (space, stall.culprit.rank if stall.culprit else stall.kind), now
        )
        if stall is None or held_for < _CONFIRM_SECONDS:
            return None
        vague = stall.kind in (StallKind.UNFINISHED, StallKind.UNSEEN)
        return stall if stall.seconds >= (_TELL_VAGUE_SECONDS if vague else _TELL_SECONDS) else None

    def _call_off(self, now: float, overheard: bool = False) -> None:
        """Orders are repeated to every pod, so a healthy job has none."""
        if overheard:
            self._calm.length(None, now)
        over = self._calm.length(True, now) >= _CALL_OFF_SECONDS
        self.inquiry = Inquiry() if overheard or (self.inquiry and not over) else None

    def _straggler(self, world: WorldMotion, now: float) -> Straggler | None:
        found = find_straggler(world, self.report.straggler)
        return (
            found
            if self._stragglers.length(found and found.rank, now) >= _CONFIRM_STRAGGLER_SECONDS
            else None
        )


def _weight(world: WorldMotion) -> tuple[int, int, bool, float]:
    return world.size, count_in(world.ranks), world.blocked and world.still >= _LOOK_SECONDS, world.still


def _needs_recorders(stall: Stall) -> bool:
    return stall.culprit is None and stall.kind != StallKind.UNSEEN


def _suspects(stall: Stall | None) -> str:
    if stall is None or stall.culprit is None or stall.kind != StallKind.SILENT:
        return ""
    return union([str(stall.culprit.rank), stall.others])


def seat_judge(root: TreeRoot) -> ProgressJudge:
    judge = ProgressJudge()

    def sit(view: TreeView[Motion]) -> None:
        try:
            judge.judge(view.state, time.monotonic())
        except Exception:
            judge.report = ProgressReport()  # an old verdict must not stand
            raise
        seat.order(judge.inquiry)

    seat = root.open(MOTION, sit)
    return judge
