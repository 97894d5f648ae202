"""Starts processes, relays their output, and ensures that neither they nor their descendants outlive us."""

import contextlib
import ctypes
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import psutil

from rallypoint.local.output import PrefixedLines
from rallypoint_common.errors import SetupError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
GRACE_SECONDS = 10.0


@dataclass
class LocalProcess:
    process: subprocess.Popen[bytes]
    started_at: float
    ended_at: float | None = None
    code: int | None = None  # as in a shell, signal N is 128 + N


class Children:
    """`signals` lists the requests to stop. A closed stdout counts as SIGPIPE."""

    def __enter__(self) -> Self:
        self.signals: list[int] = []
        self._children: dict[int, LocalProcess] = {}
        self._selector = selectors.DefaultSelector()
        self._prctl = ctypes.CDLL(None).prctl
        # Orphans become our children, so even a daemon in a session of its own can be found.
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self._wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._selector.register(self._wakeups, selectors.EVENT_READ)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda number, _: self.signals.append(number))
        return self

    def __exit__(self, *_: object) -> None:
        while descendants := psutil.Process().children(recursive=True):
            try:
                for descendant in descendants:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        descendant.kill()
            except psutil.AccessDenied:
                break
            self.wait(0.02)
        while self.wait(0):
            pass

    def start_service(self, argv: Sequence[str], environment: Mapping[str, str], log: Path) -> LocalProcess:
        with log.open("wb") as output:
            return self._start(argv, environment, output)

    def start_node(self, argv: Sequence[str], environment: Mapping[str, str], prefix: str) -> LocalProcess:
        child = self._start(argv, environment, subprocess.PIPE)
        for pipe, target in (child.process.stdout, sys.stdout), (child.process.stderr, sys.stderr):
            assert pipe is not None
            self._selector.register(pipe, selectors.EVENT_READ, PrefixedLines(prefix, target.buffer))
        return child

    def wait(self, timeout: float) -> bool:
        """Until there is output, a signal or an exit. Returns whether there was any."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            data = os.read(key.fd, 1 << 16)
            if key.data is not None:
                self._relay(key, data)
        self._reap()
        return bool(ready)

    def stop(self, children: Sequence[LocalProcess]) -> None:
        """Give them time to end by themselves, unless we are signalled once more."""
        for child in children:
            if child.code is None:
                os.killpg(
                    child.process.pid, signal.SIGINT if signal.SIGINT in self.signals else signal.SIGTERM
                )
        deadline, patience = time.monotonic() + GRACE_SECONDS, max(len(self.signals), 1)
        while any(child.code is None for child in children):
            if time.monotonic() >= deadline or len(self.signals) > patience:
                return
            self.wait(0.1)

    def _start(
        self, argv: Sequence[str], environment: Mapping[str, str], output: int | IO[Any]
    ) -> LocalProcess:
        try:
            process = subprocess.Popen(
                argv,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM)),
            )
        except OSError as error:
            raise SetupError(f"cannot run {argv[0]!r}: {error.strerror}") from error
        self._children[process.pid] = LocalProcess(process, time.time())
        return self._children[process.pid]

    def _relay(self, key: selectors.SelectorKey, data: bytes) -> None:
        try:
            if data:
                key.data.feed(data)
            else:
                self._selector.unregister(key.fileobj)
                key.data.finish()
        except BrokenPipeError:
            self.signals.append(signal.SIGPIPE)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self._children.pop(ended[0], None):
                    code = child.process.returncode = os.waitstatus_to_exitcode(ended[1])
                    child.code, child.ended_at = code if code >= 0 else 128 - code, time.time()
