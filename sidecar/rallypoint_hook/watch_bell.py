"""Lets the sidecar see a thread whose process runs no Python, because it is stopped or holds the GIL.

The sidecar is in another PID namespace, so it gets descriptors: the thread's files in /proc, and two pipes.
A byte in the first makes the kernel signal the thread, and faulthandler writes its stack into the second.
"""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import os
import re
import signal
import struct
import threading

# Unlike most, this signal does nothing to a process that has lost its handler.
_SIGNAL = signal.SIGURG
_F_SETOWN_EX, _F_OWNER_TID = 15, 0


class Bell:
    """Made by the thread that it shows. Whatever the system lacks is left out of `shared`."""

    def __init__(self) -> None:
        self.shared: dict[str, int] = {}
        self._own: list[int] = []
        self._ear: int | None = None
        for name in "stat", "wchan":
            with contextlib.suppress(OSError):
                self.shared[name] = os.open(f"/proc/thread-self/{name}", os.O_RDONLY)
                self._own.append(self.shared[name])
        with contextlib.suppress(OSError, RuntimeError):
            if _is_free():
                self._arm()

    def is_running(self) -> bool:
        try:
            return os.pread(self.shared["stat"], 128, 0).rpartition(b") ")[2].startswith(b"R")
        except (KeyError, OSError):
            return False

    def check(self) -> None:
        """A program that takes the signal for itself gets none from us."""
        if signal.getsignal(_SIGNAL) != signal.SIG_DFL:
            self.mute()
        elif self._ear is not None:
            with contextlib.suppress(BlockingIOError):  # some kernels signal only for a pipe's first byte
                os.read(self._ear, 64)

    def mute(self) -> None:
        if self._ear is not None:
            ear, self._ear = self._ear, None
            fcntl.fcntl(ear, fcntl.F_SETFL, os.O_NONBLOCK)

    def forget(self) -> None:
        """In a forked child, where muting would mute the parent too."""
        if self._ear is not None and signal.getsignal(_SIGNAL) == signal.SIG_DFL:
            faulthandler.unregister(_SIGNAL)
        for descriptor in self._own:
            os.close(descriptor)

    def _arm(self) -> None:
        # Both ends stay open here, so that the sidecar's death brings neither this signal nor SIGPIPE.
        ear, rope = self._pipe()
        dump, pen = self._pipe()
        # Walking other threads' stacks from a handler crashes while they run (cpython#116008).
        faulthandler.register(_SIGNAL, pen, all_threads=False)
        self._ear = ear
        fcntl.fcntl(ear, fcntl.F_SETSIG, _SIGNAL)
        fcntl.fcntl(ear, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, threading.get_native_id()))
        fcntl.fcntl(ear, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
        self.shared.update(rope=rope, dump=dump)

    def _pipe(self) -> tuple[int, int]:
        ends = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._own += ends
        return ends


def _is_free() -> bool:
    """Python does not know of handlers that libraries set, such as Go's runtime."""
    with open("/proc/self/status", "rb") as status:
        masks = re.findall(rb"Sig(?:Cgt|Ign):\s*(\w+)", status.read())
    return not any(int(mask, 16) >> (_SIGNAL - 1) & 1 for mask in masks)
