"""Tells of a wait for a name that does not resolve, for as long as the wait lasts."""

from __future__ import annotations

import time
from typing import Callable

from . import gateway

_QUIET_SECONDS = 3.0  # a pod's name is often a moment late


class NameWait:
    """Only the wait of an init or a launcher is `reported`, since the rendezvous timeout then applies."""

    def __init__(self, host: str, master: str, reported: bool) -> None:
        self._host, self._master, self._reported = host, master, reported
        self._began = time.monotonic()
        self._retract: Callable[[], None] | None = None

    def note(self, resolves: bool) -> None:
        if resolves:
            self.close()
        elif self._retract is None and time.monotonic() - self._began >= _QUIET_SECONDS:
            gateway.say(self._sentence())
            if self._reported:
                self._retract = gateway.report_apart("unresolved_master", self._sentence())

    def close(self) -> None:
        if self._retract is not None:
            self._retract()
            self._retract = None

    def _sentence(self) -> str:
        foreign = "" if self._host == self._master else f" and is not the job's master ({self._master})"
        return (
            f"waiting for the name {self._host}, which does not resolve{foreign}. Unless its pod is yet to "
            "start, correct MASTER_ADDR, --master-addr or --rdzv-endpoint"
        )
