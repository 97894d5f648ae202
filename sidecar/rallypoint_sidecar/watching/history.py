"""One rank's recent beats: how fast it issues, and how much of its time it waits."""

from collections import deque
from typing import NamedTuple

from rallypoint_contracts.motion import Waited
from rallypoint_contracts.watch_lines import BeatLine

_PARTS = 3
_FEWEST_BEATS, _USUAL_BEATS, _MOST_BEATS = 24, 36, 300
# A few steps say nothing of a rank's speed, so the window grows for a job whose steps are long.
_FEWEST_MOVES, _USUAL_MOVES = 4, 18
_EARLIER_BEATS = 90
_RATE_BEATS = 10


class _Second(NamedTuple):
    at: float
    issued: int
    moved: bool
    samples: int
    waits: int


class BeatHistory:
    def __init__(self) -> None:
        self._seconds = deque[_Second]()
        self._moves = 0
        self._earlier = deque[_Second]()
        self._earlier_samples = self._earlier_waits = 0

    def add(self, beat: BeatLine, now: float) -> None:
        seconds = self._seconds
        moved = bool(seconds) and beat.issued != seconds[-1].issued
        seconds.append(_Second(now, beat.issued, moved, beat.samples, beat.waits))
        self._moves += moved
        while len(seconds) > (_USUAL_BEATS if self._moves > _USUAL_MOVES else _MOST_BEATS):
            self._moves -= seconds[0].moved
            self._retire(seconds.popleft())

    def _retire(self, second: _Second) -> None:
        self._earlier.append(second)
        self._earlier_samples += second.samples
        self._earlier_waits += second.waits
        if len(self._earlier) > _EARLIER_BEATS:
            oldest = self._earlier.popleft()
            self._earlier_samples -= oldest.samples
            self._earlier_waits -= oldest.waits

    def rate(self, now: float) -> float:
        if not self._seconds:
            return 0.0
        first, last = self._seconds[-min(_RATE_BEATS, len(self._seconds))], self._seconds[-1]
        # A silent rank's rate fades.
        return max(last.issued - first.issued, 0) / max(last.at - first.at, now - first.at - 1, 1)

    def waited(self) -> Waited | None:
        """None unless it has moved all along."""
        if len(self._seconds) < _FEWEST_BEATS:
            return None
        _, _, moves, samples, waits = zip(*self._seconds, strict=True)
        parts = [slice(len(moves) * n // _PARTS, len(moves) * (n + 1) // _PARTS) for n in range(_PARTS)]
        if any(sum(moves[part]) < _FEWEST_MOVES for part in parts):
            return None
        return Waited(
            (self._earlier_samples, *(sum(samples[part]) for part in parts)),
            (self._earlier_waits, *(sum(waits[part]) for part in parts)),
        )
