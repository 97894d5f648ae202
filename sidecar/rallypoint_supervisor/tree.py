"""One attempt's processes. Orphans become our children, so the tree is gone just when we have no child."""

from __future__ import annotations

import contextlib
import os
import signal
import time

# A process that frees much GPU memory takes tens of seconds to die.
KILL_SECONDS = 60.0
_PR_SET_CHILD_SUBREAPER = 36
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def adopt_orphans() -> None:
    if os.getpid() != 1:
        import ctypes  # a megabyte that PID 1 can do without

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, as a shell gives them, and whether any is left."""
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            codes[pid] = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    except ChildProcessError:
        return codes, False
    return codes, True


class ProcessTree:
    def __init__(self, pid: int) -> None:
        self.code: int | None = None
        self.out_of_memory = False
        self.gone = False
        self._pid, self._oom_kills = pid, _oom_kills()
        self._deadline: float | None = None
        self._told: set[int] = set()

    @property
    def ending(self) -> bool:
        return self._deadline is not None

    @property
    def stuck(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline + KILL_SECONDS

    def forward(self, number: int) -> None:
        if self.code is None:
            # A terminal sends SIGINT to the whole group.
            _send(-self._pid if number == signal.SIGINT else self._pid, number)

    def stop(self, number: int, grace: float) -> None:
        """Only the program is told: a data loader's death would raise in the middle of its handler."""
        if self._deadline is None:
            self._deadline = time.monotonic() + grace
            self.forward(number)
            for pid in _descendants(_children_by_parent()):
                _send(pid, signal.SIGCONT)

    def advance(self, codes: dict[int, int], any_left: bool) -> None:
        """Takes what `reap` gave."""
        if self._pid in codes:
            self.code = codes[self._pid]
            self.out_of_memory = self.code != 0 and _oom_kills() > self._oom_kills
            if self._deadline is None:  # as in a container, the rest ends with the program
                self._deadline = time.monotonic()
        self.gone = not any_left
        if self.gone or self._deadline is None:
            return
        if time.monotonic() >= self._deadline:
            for pid in _descendants(_children_by_parent()):
                _send(pid, signal.SIGKILL)
        elif self.code is not None:
            # A shell dies of the signal without passing it on.
            for pid in set(_children_by_parent().get(os.getpid(), ())) - self._told:
                self._told.add(pid)
                _send(pid, signal.SIGTERM)


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    return children


def _descendants(children: dict[int, list[int]]) -> list[int]:
    """Not a process group: torchrun's ranks have sessions of their own."""
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, ())
    return found


def _oom_kills() -> int:
    """In this container. Outside one, the counters would be those of other programs too."""
    for path in _OOM_COUNTERS if os.getpid() == 1 else ():
        with contextlib.suppress(OSError), open(path) as counters:
            return sum(int(line.split()[1]) for line in counters if line.startswith("oom_kill "))
    return 0
