"""Follows Python's tracebacks, of which those of many processes may be interleaved."""

import re
from dataclasses import dataclass, field

from rallypoint.explain.prefixes import Speaker
from rallypoint_hook.errors import place_among

TRACEBACK, FRAME, CHAINED = "Traceback (most recent call last)", '", line ', "above exception"
IGNORED = "Exception ignored"
ANCHORS = (TRACEBACK, FRAME, CHAINED)
_LONGEST, _MOST_OPEN, _MOST_FRAMES = 300, 4096, 200
# Python puts a frame's source and its markers on a few lines, and other ranks' lines may come between.
_READ_ON = 40
_FRAME = re.compile(r'File "(.+?)", line (\d+), in |File "(.+?)", line (\d+)$')


@dataclass
class Traceback:
    began: int
    frames: list[tuple[str, int]] = field(default_factory=list)
    open: bool = True
    """Its last line is yet to come."""
    harmless: bool = False
    """Python has ignored the exception, or it only wraps an error of torch.distributed."""

    indent: int = 2
    """Of its frames."""

    def is_source(self, body: str) -> bool:
        """A line of the program, which is no message, whatever it says."""
        return self.open and _indent_of(body) > self.indent

    @property
    def place(self) -> str:
        return place_among(reversed(self.frames))


def _indent_of(body: str) -> int:
    return len(body) - len(body.lstrip(" "))


class Tracebacks:
    def __init__(self) -> None:
        self._latest: dict[Speaker, Traceback] = {}
        self._after_ours: set[Speaker] = set()
        self._next_is_harmless: set[Speaker] = set()
        self._lines_to_read = 0

    def reads_on(self) -> bool:
        return self._lines_to_read > 0

    def read(self, speaker: Speaker, body: str, line_number: int) -> Traceback | None:
        """The traceback that this line may end."""
        self._lines_to_read -= 1
        if (CHAINED in body and speaker in self._after_ours) or IGNORED in body:
            self._next_is_harmless.add(speaker)
        known = self._latest.get(speaker)
        if known and line_number > known.began + _LONGEST * len(self._latest):
            known = None
        frame = _FRAME.search(body)
        if TRACEBACK in body or (frame and not (known and known.open)):
            known = self._begin(speaker, line_number)
        if known and frame:
            known.frames = [*known.frames[-_MOST_FRAMES:], (frame[1] or frame[3], int(frame[2] or frame[4]))]
            known.indent, self._lines_to_read = _indent_of(body), _READ_ON
        return None if frame else known

    def ended(self, speaker: Speaker, ours: bool) -> None:
        """`ours` is an error of torch.distributed."""
        known = self._latest.get(speaker)
        if known and known.open:
            known.open = False
            wraps_ours = known.harmless and speaker in self._after_ours
            (self._after_ours.add if ours or wraps_ours else self._after_ours.discard)(speaker)

    def _begin(self, speaker: Speaker, line_number: int) -> Traceback:
        if len(self._latest) >= _MOST_OPEN:
            self._latest.clear()
            self._after_ours.clear()
        begun = self._latest[speaker] = Traceback(line_number, harmless=speaker in self._next_is_harmless)
        self._next_is_harmless.discard(speaker)
        return begun
