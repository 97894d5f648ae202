"""WAIT and BARRIER on the shards. A wait reads first, and takes tokens only for the missing keys."""

import random
from collections.abc import Callable, Sequence
from functools import partial

from rallypoint_common.errors import RequestError
from rallypoint_engines import counters
from rallypoint_engines.interface import BYTES_PER_GET, KEYS_PER_GET, Done, Waiter
from rallypoint_engines.torch_keys import is_never_deleted
from rallypoint_engines.valkey.pipeline import Pipeline, WakeToken
from rallypoint_engines.valkey.reads import Reader, Stored, is_mark


class Forecast:
    """Whether waits have lately found their key missing. If so, reading first would waste a round trip."""

    def __init__(self) -> None:
        self._misses = 0

    @property
    def missing(self) -> bool:
        return self._misses >= 2

    def record(self, missing: bool) -> None:
        self._misses = min(self._misses + 1, 4) if missing else max(self._misses - 1, 0)


class ShardedWait:
    def __init__(
        self, space: bytes, route: Callable[[bytes], Pipeline], reader: Reader, waiter: Waiter
    ) -> None:
        self._space, self._route, self._reader, self._waiter = space, route, reader, waiter
        self._tokens: list[tuple[Pipeline, WakeToken]] = []
        self._unanswered = 0
        self._unwoken = 0
        # PyTorch's keys that are yet to be looked up, or looked up again once the tokens are woken.
        self._later: Sequence[bytes] = ()
        self._first_look = True
        self._forecast: Forecast | None = None
        self._over = False

    def start(self, keys: Sequence[bytes], forecast: Forecast) -> None:
        if len(keys) == 1 and not is_never_deleted(keys[0]):
            self._forecast = forecast
        if self._forecast and forecast.missing:
            self._take_tokens(keys)
        elif len(keys) <= KEYS_PER_GET or all(map(is_never_deleted, keys)):
            self._look_up(keys)
        else:
            self._take_tokens(keys)

    def arrive(self, key: bytes, size: int, counted: Done[object]) -> None:
        def answered(answer: object) -> None:
            if answer is None:
                answer = counters.not_a_counter(key)
            counted(answer)
            self._answered(answer)

        self._unanswered = self._unwoken = 1
        self._enlist(b"barrier", key, size, answered)

    def cancel(self) -> None:
        self._over = True
        for pipeline, token in self._tokens:
            pipeline.withdraw(token)
        self._tokens.clear()

    def _look_up(self, keys: Sequence[bytes]) -> None:
        keys, self._later = keys[:KEYS_PER_GET], keys[KEYS_PER_GET:]
        self._first_look &= not self._later
        self._reader.look_up(keys, partial(self._looked_up, keys), read_ahead=self._first_look)

    def _looked_up(self, keys: Sequence[bytes], stored: Stored | RequestError) -> None:
        if self._over:
            return
        if isinstance(stored, RequestError):
            self._fail(stored)
        elif None in stored:
            self._first_look = False
            missing = [key for key, value in zip(keys, stored, strict=True) if value is None]
            if len(missing) > 1 and all(map(is_never_deleted, missing)):
                # These never vanish, so one token at a time will do. Chosen at random, it takes
                # a logarithmic number of turns in whatever order the ranks arrive.
                awaited = missing.pop(random.randrange(len(missing)))
                self._later, missing = [*missing, *self._later], [awaited]
            self._take_tokens(missing)
        elif self._later:
            self._look_up(self._later)
        else:
            if self._forecast:
                self._forecast.record(missing=False)
            values = [value for value in stored if value is not None and not is_mark(value)]
            whole = self._first_look and len(values) == len(keys) and sum(map(len, values)) <= BYTES_PER_GET
            self._waiter.wake(values if whole else None)

    def _take_tokens(self, keys: Sequence[bytes]) -> None:
        distinct = dict.fromkeys(keys)
        self._unanswered += len(distinct)
        self._unwoken += len(distinct)
        for key in distinct:
            if not self._over:
                self._enlist(b"park", key, 0, self._answered)

    def _enlist(self, op: bytes, key: bytes, size: int, on_answer: Callable[[object], None]) -> None:
        pipeline = self._route(key)
        self._tokens.append((pipeline, pipeline.enlist(op, self._space, key, size, on_answer, self._woken)))

    def _answered(self, answer: object) -> None:
        self._unanswered -= 1
        if self._forecast:
            self._forecast.record(missing=answer == 1)
        if isinstance(answer, RequestError):
            self._fail(answer)
        elif not self._unanswered and self._unwoken and not self._over:
            self._waiter.parked()

    def _woken(self, error: RequestError | None) -> None:
        self._unwoken -= 1
        if error:
            self._fail(error)
        elif not self._unwoken and not self._over:
            self._tokens.clear()
            if self._later:
                self._look_up(self._later)
            else:
                self._over = True
                self._waiter.wake()

    def _fail(self, error: RequestError) -> None:
        if not self._over:
            self.cancel()
            self._waiter.fail(error)
