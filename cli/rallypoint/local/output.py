"""Copies a node's output to ours, a whole line at a time and with the node's name in front."""

import os
from typing import BinaryIO

_LONGEST_LINE = 1 << 20


class PrefixedLines:
    """A carriage return ends a line too, so that progress bars move."""

    def __init__(self, prefix: str, target: BinaryIO) -> None:
        self._prefix, self._target = prefix.encode(), target
        self._rest = b""

    def feed(self, data: bytes) -> None:
        lines = (self._rest + data).splitlines(keepends=True)
        # A carriage return at the very end may be the first half of CRLF.
        self._rest = b"" if lines[-1].endswith(b"\n") else lines.pop()
        self._write(lines)
        if len(self._rest) > _LONGEST_LINE:
            self.finish()

    def finish(self) -> None:
        rest, self._rest = self._rest, b""
        if rest:
            self._write([rest + b"\n"])

    def _write(self, lines: list[bytes]) -> None:
        try:
            self._target.write(b"".join(self._prefix + line for line in lines))
            self._target.flush()
        except BrokenPipeError:
            # Or Python would fail once more, loudly, when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._target.fileno())
            raise
