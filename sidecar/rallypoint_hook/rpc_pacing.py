"""Lets the followers of an RPC group dial their leader a few at a time.

TensorPipe listens with a backlog of 128, a follower opens up to four connections at once, and one
refused connection ends the start-up. Followers draw tickets from the store. The first `window` dial at
once, and each answer, to whomever, admits the next ticket. A dead follower therefore costs one place in
the window, and if the dead fill all of them, the leader admits a new window.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Iterator

_TICKETS = "rallypoint/dials/tickets"
_FINISHED = "rallypoint/dials/finished"
_ADMITTED = "rallypoint/dials/admitted/{}"

_LONGEST_STALL_SECONDS = 5.0
# A stall is counted in looks, so that time which the leader spends frozen or starved is not part of it.
_LOOKS_PER_STALL = 10


class Turnstile:
    def __init__(self, store: Any, followers: int, window: int, rpc_timeout: float) -> None:
        self._store, self._followers, self._window = store, followers, window
        self._stall_seconds = min(_LONGEST_STALL_SECONDS, rpc_timeout / 4) or _LONGEST_STALL_SECONDS
        self._stopped = threading.Event()
        self._watcher = threading.Thread(target=self._replace_the_dead, name="rallypoint-dials", daemon=True)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """A follower's first call to the leader runs inside this."""
        holds_a_place = self._followers > self._window and self._await_admission()
        try:
            yield
        finally:
            if holds_a_place:
                self._admit(1)

    def watch(self) -> None:
        """For the leader, once it listens."""
        if self._followers > self._window:
            self._watcher.start()

    def stop_watching(self) -> None:
        self._stopped.set()
        if self._watcher.is_alive():
            self._watcher.join()

    def _await_admission(self) -> bool:
        ticket = self._store.add(_TICKETS, 1)
        if ticket > self._window:
            try:
                self._store.wait([_ADMITTED.format(ticket)])
            except RuntimeError:
                return False  # Dial all the same: if that fails too, its error names the peer.
        return True

    def _admit(self, count: int) -> None:
        last = self._store.add(_FINISHED, count) + self._window
        for ticket in range(last - count + 1, min(last, self._followers) + 1):
            self._store.set(_ADMITTED.format(ticket), "1")

    def _replace_the_dead(self) -> None:
        finished, idle_looks = 0, 0
        while not self._stopped.wait(self._stall_seconds / _LOOKS_PER_STALL):
            before, finished = finished, self._store.add(_FINISHED, 0)
            anyone_queues = self._store.add(_TICKETS, 0) > finished + self._window
            idle_looks = idle_looks + 1 if anyone_queues and finished == before else 0
            if idle_looks == _LOOKS_PER_STALL:
                self._admit(self._window)
