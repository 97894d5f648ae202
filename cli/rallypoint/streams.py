"""Makes the standard streams safe to use, however the process was started."""

import io
import os
import sys


class _ClosedInput(io.RawIOBase):
    """Unlike /dev/null, it does not pass for an empty file."""

    name = "<stdin>"

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: object) -> int:
        raise OSError("standard input is closed: name a file instead")


def prepare() -> None:
    # A closed stream's descriptor would go to the next file or socket, so /dev/null takes it first.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(_ClosedInput()))
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does
