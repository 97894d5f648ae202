"""A sidecar's answer to a request for stacks. It says nothing, and costs nothing, until one comes."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace

from rallypoint_contracts.stacks import ANSWER_SECONDS, STACKS, JobStacks, merge_stacks
from rallypoint_signals.pod import PodSignals

_REQUESTS_KEPT = 8


class StackFeed:
    def __init__(self, signals: PodSignals, take: Callable[[], Awaitable[list[JobStacks]]]) -> None:
        """`take` gives the stack of each of this pod's ranks."""
        self._take = take
        # Several askers take turns on one channel, so a request may be heard again after another.
        self._requests = deque[str](maxlen=_REQUESTS_KEPT)
        self._answer: JobStacks | None = None
        self._until = 0.0
        self._taking: asyncio.Task[None] | None = None
        self._feed = signals.open(STACKS, self._read, self._obey)

    def _read(self) -> JobStacks | None:
        if time.monotonic() > self._until:
            self._answer = None
        return self._answer

    def _obey(self, request: str) -> None:
        if request not in self._requests:
            self._requests.append(request)
            self._answer = None
            self._feed.hurry()
            if self._taking:
                self._taking.cancel()
            self._taking = asyncio.create_task(self._answer_requests())

    async def _answer_requests(self) -> None:
        if stacks := await self._take():
            self._answer = replace(merge_stacks(stacks), requests=frozenset(self._requests))
            self._until = time.monotonic() + ANSWER_SECONDS
            self._feed.hurry()
