"""What the watcher says of a rank: a beat each second, and a sight of its stack and counters when asked."""

from __future__ import annotations

import functools
import sys
import time
import weakref
from types import FrameType
from typing import Any, Callable

from . import watch_frames as frames
from . import watch_groups as groups
from . import watch_recorder as recorder

NO, MAYBE, YES = range(3)
# Reading a device's recorder queries the device, which would spoil the capture of a CUDA graph.
_DEVICE_QUERY_SECONDS = 60.0
_MAX_LANES = _MAX_PEERS = 2000


def blocked(activity: str, running: bool, on_device: bool, pending: bool | None) -> int:
    """`pending` is whether a collective is unfinished, if that is known."""
    if activity == frames.RANK_WAIT:
        return YES
    if activity == frames.IDLE:
        return NO
    if on_device:  # the thread runs ahead of the device, and may then spin in any call
        if pending is None:
            return YES if activity in (frames.DEVICE_WAIT, frames.BACKWARD) else MAYBE
        return YES if pending else NO
    if running or activity in (frames.OWN_WORK, frames.DEVICE_WAIT):
        return NO
    return YES if pending or activity == frames.BACKWARD else MAYBE


class WatchedRank:
    """One init_process_group of this process. `world` is its default group, once that exists."""

    def __init__(
        self, space: str, rank: int, size: int, is_running: Callable[[], bool], world: Any = None
    ) -> None:
        self._world = None if world is None else weakref.ref(world)
        self._is_running = is_running
        self.identity = {"op": "rank", "space": space, "rank": rank, "size": size}
        self._backends: set[str] = set()
        self._issued, self._moved_at = -1, time.monotonic()
        self._groups_begun = 0
        self._finished: int | None = None
        self._unfinished: dict[str, dict[str, recorder.Unfinished]] = {}
        self._samples = self._waits = 0
        self._activity = frames.OWN_WORK

    def is_of(self, world: Any) -> bool:
        return world is not None and self._world is not None and world is self._world()

    @property
    def _left(self) -> bool:
        return not self.is_of(default_group())

    @property
    def _on_device(self) -> bool:
        return bool(self._backends - {groups.GLOO})

    def sample(self, frame: FrameType | None) -> None:
        activity = self._activity = frames.activity(frame) if frame else frames.OWN_WORK
        self._samples += 1
        if activity in (frames.BACKWARD, frames.IN_TORCH) and not self._on_device:
            self._waits += not self._is_running()
        else:
            self._waits += activity == frames.RANK_WAIT or (
                activity == frames.DEVICE_WAIT and self._on_device
            )

    def introduction(self) -> dict[str, Any]:
        lanes = self._lanes()
        self._backends = {backend for _, _, backend in lanes}
        listed = [
            [tally.lane(backend), len(tally.members), at] for at, (_, tally, backend) in enumerate(lanes)
        ]
        return {**self.identity, "lanes": listed}

    def beat(self) -> dict[str, Any]:
        self._note_progress()
        samples, waits, self._samples, self._waits = self._samples, self._waits, 0, 0
        may_wait = not self._left and blocked(self._activity, not waits, self._on_device, None) != NO
        return {
            "op": "beat",
            "issued": self._issued,
            "still": self._still(),
            "blocked": may_wait,
            "samples": samples,
            "waits": waits,
        }

    def sight(self, frame: FrameType | None, deep: bool) -> dict[str, Any]:
        self._note_progress()
        sight = {"op": "sight", "frames": frames.describe(frame)}
        if self._left:  # or it has yet to arrive, and then it may be waiting within its init
            level = YES if _is_in_c10d(frame) and not self._world else NO
            return {**sight, "left": True, "still": self._still(), "blocked": level}
        activity = frames.activity(frame) if frame else frames.OWN_WORK
        level_if = functools.partial(blocked, activity, self._is_running(), self._on_device)
        pending = self._is_pending(decisive=level_if(True) != level_if(False))
        level = level_if(pending)
        counts = {
            tally.lane(backend): tally.collectives(one, backend) for one, tally, backend in self._lanes()
        }
        known = {lane: count for lane, count in counts.items() if count is not None}
        return {
            **sight,
            "still": self._still(),
            "blocked": level,
            "pending": level == YES and (bool(pending) or _is_in_c10d(frame)),
            "counts": known,
            "traffic": groups.traffic()[:_MAX_PEERS],
            "calls": self._calls(frame, known, pending) if deep else [],
        }

    def _lanes(self) -> list[tuple[Any, groups.GroupTally, str]]:
        return [] if self._left else list(groups.lanes())[:_MAX_LANES]

    def _still(self) -> float:
        return round(time.monotonic() - self._moved_at, 2)

    def _note_progress(self) -> None:
        issued, begun = 0 if self._left else groups.issued(), groups.groups_begun()
        if (issued, begun) != (self._issued, self._groups_begun) or groups.may_move_unseen():
            self._issued, self._groups_begun, self._moved_at = issued, begun, time.monotonic()
            self._finished, self._unfinished = None, {}

    def _is_pending(self, decisive: bool) -> bool | None:
        # The recorder's status is read without its lock, so it is left alone while the rank issues.
        if self._still() < 1:
            return None
        known = {backend: one for backend in self._backends if (one := recorder.status(backend))}
        finished = sum(one.finished for one in known.values())
        if self._finished not in (None, finished):
            self._moved_at, self._unfinished = time.monotonic(), {}
        self._finished = finished
        pending = {backend for backend, one in known.items() if one.pending}
        # Gloo's status stays behind for good once a small collective has overtaken a large one.
        if decisive and groups.GLOO in pending and not self._read_unfinished(groups.GLOO):
            pending.remove(groups.GLOO)
        return bool(pending) or (False if len(known) == len(self._backends) else None)

    def _read_unfinished(self, backend: str) -> dict[str, recorder.Unfinished]:
        if backend not in self._unfinished:
            self._unfinished[backend] = recorder.unfinished(backend)
        return self._unfinished[backend]

    def _calls(self, frame: FrameType | None, counts: dict[str, int], pending: bool | None) -> list[Any]:
        if pending is None:
            return _call_on_stack(frame, counts)
        for backend in self._backends if pending else ():
            if backend == groups.GLOO or self._still() >= _DEVICE_QUERY_SECONDS:
                self._read_unfinished(backend)
        calls = []
        for _, tally, backend in self._lanes():
            first, lane = self._unfinished.get(backend, {}).get(tally.name), tally.lane(backend)
            if first and lane in counts:
                calls.append([lane, counts[lane] - first.later, first.operation])
        return calls


def default_group() -> Any:
    return sys.modules[frames.GROUPS].GroupMember.WORLD


def _is_in_c10d(frame: FrameType | None) -> bool:
    return frame is not None and frames.module_of(frame) == frames.GROUPS


def _call_on_stack(frame: FrameType | None, counts: dict[str, int]) -> list[Any]:
    """Without a recorder: a call to Gloo that blocks is the last that was issued in its group."""
    if frame is None or not _is_in_c10d(frame):
        return []
    operation = frame.f_code.co_name
    if operation in ("send", "recv") or "wait" not in frame.f_code.co_names:
        return []
    tally = groups.tally_of(frame.f_locals.get("group") or default_group())
    lane = tally.lane(groups.GLOO) if tally and len(tally.devices) == 1 else ""
    return [[lane, counts[lane], operation]] if lane in counts else []
