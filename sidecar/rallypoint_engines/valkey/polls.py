"""Answers NCCL's polls for a rank's failure from a wake token that has not been woken.

A poll never fails and hardly waits: NCCL's watchdog holds a lock meanwhile that every collective needs, and a
closed connection is closed for good. So while the shard cannot say, the answer is the last that it gave.
"""

import asyncio
from collections.abc import Sequence

from rallypoint_common.errors import RequestError
from rallypoint_engines.interface import Done
from rallypoint_engines.valkey.layout import shard_of
from rallypoint_engines.valkey.pipeline import Pipeline, WakeToken

PATIENCE = 0.25
FORGET_AFTER = 60.0


class _Watch:
    """The life of one token, which ends when the key is there or the shard fails."""

    def __init__(self, present: bool) -> None:
        self.present = present
        self.over = True
        self._place: tuple[Pipeline, WakeToken] | None = None
        self._callers: list[Done[bool]] | None = None  # while the shard's first answer is worth waiting for

    def begin(self, pipeline: Pipeline, space: bytes, key: bytes) -> None:
        self.over, self._callers = False, []
        self._place = pipeline, pipeline.enlist(b"park", space, key, 0, self._answered, self._ended)
        asyncio.get_running_loop().call_later(PATIENCE, self._release)

    def check(self, done: Done[bool]) -> None:
        if self._callers is None:
            done(self.present)
        else:
            self._callers.append(done)

    def end(self) -> None:
        if self._place and not self.over:
            self._place[0].withdraw(self._place[1])
        self.over = True

    def _answered(self, answer: object) -> None:
        if answer == 1 and not self.over:
            self.present = False
        self.present |= answer == 0
        self._release()

    def _ended(self, error: RequestError | None) -> None:
        self.over = True
        self.present |= error is None

    def _release(self) -> None:
        callers, self._callers = self._callers or [], None
        for done in callers:
            done(self.present)


class Polls:
    """Those of one key space."""

    def __init__(self, space: bytes, pipelines: Sequence[Pipeline]) -> None:
        self._space, self._pipelines = space, pipelines
        self._watches: dict[bytes, _Watch] = {}
        self._lately: set[bytes] = set()
        self._sweeping = False

    def check(self, key: bytes, done: Done[bool]) -> None:
        watch = self._watches.get(key)
        if watch is None or watch.over:
            watch = self._replace(key, watch is not None and watch.present)
            pipeline = self._pipelines[shard_of(key, len(self._pipelines))]
            if pipeline.connected and pipeline.refusal is None:
                watch.begin(pipeline, self._space, key)
        self._lately.add(key)
        watch.check(done)

    def written(self, key: bytes, present: bool) -> None:
        """This sidecar's next poll must see the write, whose wake-up may still be on its way."""
        self._replace(key, present)

    def _replace(self, key: bytes, present: bool) -> _Watch:
        if key in self._watches:
            self._watches[key].end()
        watch = self._watches[key] = _Watch(present)
        self._sweep_later()
        return watch

    def _sweep_later(self) -> None:
        if self._watches and not self._sweeping:
            self._sweeping = True
            asyncio.get_running_loop().call_later(FORGET_AFTER, self._sweep)

    def _sweep(self) -> None:
        for key in self._watches.keys() - self._lately:
            self._watches.pop(key).end()
        self._lately, self._sweeping = set(), False
        self._sweep_later()
