"""A key space spread over the shards: turns each TCPStore operation into work for their pipelines."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from rallypoint_common.errors import RequestError
from rallypoint_engines.interface import KEYS_PER_GET, NO_LANE, Cancel, Done, Waiter
from rallypoint_engines.torch_keys import NCCL_DUMP_SIGNAL, is_write_once
from rallypoint_engines.valkey.cache import WriteOnceCache
from rallypoint_engines.valkey.layout import shard_of
from rallypoint_engines.valkey.pipeline import Pipeline
from rallypoint_engines.valkey.reads import Reader, Stored, gather
from rallypoint_engines.valkey.rounds import Callback
from rallypoint_engines.valkey.waits import Forecast, ShardedWait, StandingWatch


class ShardedSpace:
    def __init__(self, prefix: bytes, pipelines: Sequence[Pipeline], cache: WriteOnceCache) -> None:
        self._prefix, self._pipelines, self._cache = prefix, pipelines, cache
        self._reader = Reader(prefix, pipelines, cache)
        self._dump_signal = StandingWatch(self._route(NCCL_DUMP_SIGNAL), prefix, NCCL_DUMP_SIGNAL)
        self._forecast = Forecast()
        self.known = self._reader.values

    def _route(self, key: bytes) -> Pipeline:
        return self._pipelines[shard_of(key, len(self._pipelines))]

    def lane(self, key: bytes) -> int:
        # A read that may be answered without the shard does not queue behind writes to it.
        return NO_LANE if _answered_locally(key) else shard_of(key, len(self._pipelines))

    def _forgetting(self, key: bytes, done: Callback) -> Callback:
        """Prepare for a change to `key`: whoever may have cached it must forget it."""
        return partial(self._forget, key, done) if _answered_locally(key) else done

    def _forget(self, key: bytes, done: Callback, result: object) -> None:
        if key == NCCL_DUMP_SIGNAL:
            self._dump_signal.stop()
        else:
            self._cache.clear()
            self._route(key).post(b"stale", b"", b"", b"")
        done(result)

    def _change(self, op: bytes, key: bytes, first: bytes, second: bytes, done: Callback) -> None:
        self._route(key).change(op, self._prefix, key, first, second, self._forgetting(key, done))

    def set(self, key: bytes, value: bytes, done: Done[object]) -> None:
        if not is_write_once(key):
            self._route(key).set(self._prefix, key, value, b"", self._forgetting(key, done))
            return

        def forget_if_overwritten(is_new: object) -> None:
            if not is_new:
                self._cache.clear()
            done(is_new)

        self._route(key).set(self._prefix, key, value, b"cached", forget_if_overwritten)

    def append(self, key: bytes, value: bytes, done: Done[object]) -> None:
        self._change(b"append", key, value, b"", done)

    def push(self, key: bytes, value: bytes, done: Done[object]) -> None:
        self._change(b"push", key, value, b"", done)

    def add(self, key: bytes, delta: int, done: Done[int]) -> None:
        self._route(key).add(self._prefix, key, delta, self._forgetting(key, done))

    def compare_set(self, key: bytes, expected: bytes, desired: bytes, done: Done[bytes]) -> None:
        def answer(result: Any) -> None:
            done(desired if result == 1 else expected if result == 0 else result)

        self._change(b"swap", key, expected, desired, answer)

    def get(self, keys: Sequence[bytes], done: Done[Sequence[bytes]]) -> None:
        self._reader.get(keys, done)

    def delete(self, key: bytes, done: Done[int]) -> None:
        self._change(b"delete", key, b"", b"", done)

    def pop(self, key: bytes, done: Done[tuple[int, bytes]]) -> None:
        self._change(b"pop", key, b"", b"", done)

    def queue_length(self, key: bytes, done: Done[int]) -> None:
        self._route(key).query((b"LLEN", self._queue(key)), done)

    def _queue(self, key: bytes) -> bytes:
        return b"%bqueue/%b" % (self._prefix, key)

    def check(self, keys: Sequence[bytes], done: Done[bool]) -> None:
        if len(keys) == 1 and keys[0] == NCCL_DUMP_SIGNAL:
            if self._dump_signal.missing:
                done(False)
                return
            done = partial(self._watch_if_missing, done)
        self._check_from(keys, 0, done)

    def _watch_if_missing(self, done: Done[bool], present: bool | RequestError) -> None:
        if present is False:
            self._dump_signal.begin()
        done(present)

    def _check_from(self, keys: Sequence[bytes], start: int, done: Done[bool]) -> None:
        some = keys[start : start + KEYS_PER_GET]

        def looked_up(stored: Stored | RequestError) -> None:
            if isinstance(stored, RequestError):
                done(stored)
            elif without_value := {key for key, value in zip(some, stored, strict=True) if value is None}:
                groups = self._reader.by_shard(list(without_value))
                collect = gather(len(groups), partial(counted_queues, len(without_value)))
                for pipeline, group in groups.items():
                    pipeline.query((b"EXISTS", *map(self._queue, group)), collect)
            else:
                counted_queues(0, [])

        def counted_queues(needed: int, counts: list[int] | RequestError) -> None:
            if isinstance(counts, RequestError):
                done(counts)
            elif sum(counts) < needed or start + KEYS_PER_GET >= len(keys):
                done(sum(counts) == needed)
            else:
                self._check_from(keys, start + KEYS_PER_GET, done)

        self._reader.look_up(some, looked_up, read_ahead=False)

    def _ask_every_shard(self, command: bytes, combine: Any, done: Callback) -> None:
        collect = gather(
            len(self._pipelines),
            lambda results: done(results if isinstance(results, RequestError) else combine(results)),
        )
        for pipeline in self._pipelines:
            pipeline.query((command, self._prefix + b"keys"), collect)

    def count_keys(self, done: Done[int]) -> None:
        self._ask_every_shard(b"HLEN", sum, done)

    def list_keys(self, done: Done[Sequence[bytes]]) -> None:
        self._ask_every_shard(b"HKEYS", lambda lists: list(chain.from_iterable(lists)), done)

    def wait(self, keys: Sequence[bytes], waiter: Waiter) -> Cancel:
        wait = ShardedWait(self._prefix, self._route, self._reader, waiter)
        wait.start(keys, self._forecast)
        return wait.cancel

    def barrier(self, key: bytes, size: int, waiter: Waiter, counted: Done[object]) -> Cancel:
        wait = ShardedWait(self._prefix, self._route, self._reader, waiter)
        wait.arrive(key, size, self._forgetting(key, counted))
        return wait.cancel


def _answered_locally(key: bytes) -> bool:
    return key == NCCL_DUMP_SIGNAL or is_write_once(key) is not None
