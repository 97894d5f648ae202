"""Obeys the sidecar and the kubelet. Without word from either, a running program is left alone.

The lines are `SupervisorReport` and `Directive` of rallypoint_contracts/restarts.py, spelled by hand.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time

from . import names
from .command import UserCommand, given_environment
from .link import SidecarLink
from .tree import ProcessTree, adopt_orphans, reap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# After this long without a coordinator, a program's end is the container's, and the operator takes over.
PATIENCE_SECONDS = 120.0
_STOPPED = 128 + signal.SIGTERM
_LEAVE = (signal.SIGTERM, signal.SIGINT)
_FORWARDED = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_BUSY_TICK, _RECONNECT_TICK, _IDLE_TICK = 0.05, 0.1, 5.0


class Supervisor:
    def __init__(self, words: list[str], environment: dict[str, str]) -> None:
        self._command = UserCommand(words, environment)
        self._link = SidecarLink(environment[names.SOCKET])
        self._grace = float(environment[names.GRACE])
        self._report: dict[str, Any] = {
            "slot": environment[names.SLOT],
            "pod": environment[names.POD],
            "host": environment.get(names.HOST, ""),
            "address": environment.get(names.ADDRESS, ""),
            "attempt": -1,
            "ready": -1,
            "left_at": None,
        }
        self._tree: ProcessTree | None = None
        self._code: int | None = None  # the container's, were it to end now
        self._directive: dict[str, Any] = {"action": ""}
        self._heard_at = time.monotonic()

    def run(self) -> int:
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_LEAVE, *_FORWARDED):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: None)
        while True:
            self._link.tell({**self._report, "activity": self._activity()})
            if (code := self._exit_code()) is not None:
                return code
            link = [self._link.connection.fileno()] if self._link.connection else []
            select.select([signals, *link], [], [], self._tick())
            with contextlib.suppress(BlockingIOError):
                for caught in os.read(signals, 512):
                    self._take_signal(caught)
            self._follow_tree()
            for directive in self._link.directives():
                self._directive, self._heard_at = directive, time.monotonic()
                self._obey(directive)

    def _tick(self) -> float:
        if self._tree and self._tree.ending:
            return _BUSY_TICK
        return _IDLE_TICK if self._link.connection else _RECONNECT_TICK

    def _activity(self) -> str:
        if self._tree is None:
            return "idle"
        return "stuck" if self._tree.stuck else "stopping" if self._tree.ending else "running"

    def _take_signal(self, number: int) -> None:
        if number in _LEAVE and self._report["left_at"] is None:
            self._report["left_at"] = time.time()
            if self._tree:
                self._tree.stop(number, self._grace)
        elif self._tree and number != signal.SIGCHLD:
            self._tree.forward(number)

    def _follow_tree(self) -> None:
        codes, any_left = reap()
        if (tree := self._tree) is None:
            return
        unprompted = not tree.ending
        tree.advance(codes, any_left)
        if tree.code is not None and self._code is None:
            # A Job never replaces a pod that exits with 0, and a program that was stopped is not done.
            self._code = tree.code if unprompted else tree.code or _STOPPED
            if unprompted:
                self._report.update(code=tree.code, ended_at=time.time(), out_of_memory=tree.out_of_memory)
        if tree.gone:
            self._tree = None

    def _obey(self, directive: dict[str, Any]) -> None:
        action, attempt, report = directive["action"], directive["attempt"], self._report
        is_next = action in ("prepare", "run") and attempt > report["attempt"]
        if self._tree and (is_next or action in ("finish", "quit")):
            self._tree.stop(signal.SIGTERM, self._grace)
        if is_next and action == "prepare":
            report["ready"] = attempt
        elif is_next and directive["seat"] and self._tree is None and report["left_at"] is None:
            if directive["note"]:
                with contextlib.suppress(OSError):
                    os.write(2, f"rallypoint: {directive['note']}\n".encode())
            self._tree, self._code = ProcessTree(self._command.start(directive["variables"])), None
            report.update(attempt=attempt, seat=directive["seat"], code=None, out_of_memory=False)

    def _exit_code(self) -> int | None:
        action, leaving = self._directive["action"], self._report["left_at"] is not None
        if self._tree and not (self._tree.stuck and (leaving or action in ("finish", "quit"))):
            return None
        if action == "finish":
            return 0
        if leaving or self._tree:
            return self._code or _STOPPED
        unheard = time.monotonic() - self._heard_at >= PATIENCE_SECONDS
        return self._code if action in ("quit", "alone") or unheard else None


def main(words: list[str]) -> int:
    adopt_orphans()
    return Supervisor(words, given_environment()).run()
