"""Looks at a silent process from outside, through the descriptors of the hook's watch_bell.py."""

import contextlib
import os
import re
from collections.abc import Mapping

from rallypoint_contracts.frames import CodeFrame, RankStack

# The kernel does not tell another user what a thread waits for. Such a thread is left alone for this long.
_PATIENCE_SECONDS = 60.0
_MAX_DUMP = 1 << 16
_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)\n', re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))")


class ProcessProbe:
    def __init__(self, descriptors: Mapping[str, int]) -> None:
        self._descriptors = dict(descriptors)
        self._dump: bytes | None = None  # None until it has been signalled
        for descriptor in descriptors.values():
            with contextlib.suppress(OSError):
                os.set_blocking(descriptor, False)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def forget(self) -> None:
        """It has spoken, so its next silence is another one."""
        self._dump = None

    def examine(self, silent_for: float, may_signal: bool) -> RankStack:
        state = self._proc("stat").rpartition(b") ")[2][:1]
        if state in (b"T", b"t"):
            return RankStack(silence="stopped")
        if self._dump is not None:
            self._dump = (self._dump + self._drain())[:_MAX_DUMP]
        elif may_signal and (state == b"R" or self._waits_for_a_lock(silent_for)):
            self._drain()
            self._dump = b""
            with contextlib.suppress(KeyError, OSError):
                os.write(self._descriptors["rope"], b"!")
        frames = frames_in(self._dump or b"")
        return RankStack(frames, silence="gil" if frames else "unknown")

    def _waits_for_a_lock(self, silent_for: float) -> bool:
        """Such a wait goes on after a signal, which would cut short a sleep or a poll."""
        waits_in = self._proc("wchan")
        return silent_for >= _PATIENCE_SECONDS if waits_in in (b"", b"0") else b"futex" in waits_in

    def _proc(self, name: str) -> bytes:
        try:
            return os.pread(self._descriptors[name], 256, 0)
        except (KeyError, OSError):
            return b""

    def _drain(self) -> bytes:
        try:
            return os.read(self._descriptors["dump"], _MAX_DUMP)
        except (KeyError, OSError):
            return b""


def frames_in(dump: bytes) -> tuple[CodeFrame, ...]:
    """faulthandler writes the innermost first, in ASCII."""
    found = _FRAME.findall(dump.decode("ascii", "replace"))
    return tuple(CodeFrame(_unescaped(file), int(line), _unescaped(name)) for file, line, name in found[::-1])


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int("".join(escape.groups("")), 16)), text)
