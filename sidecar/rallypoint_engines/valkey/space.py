"""A key space spread over the shards: turns each TCPStore operation into work for their pipelines."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from rallypoint_common.errors import RequestError
from rallypoint_engines.interface import KEYS_PER_GET, NO_LANE, Cancel, Done, Waiter
from rallypoint_engines.torch_keys import is_polled, is_write_once, resembles_pytorchs
from rallypoint_engines.valkey.cache import WriteOnceCache
from rallypoint_engines.valkey.layout import MAX_INLINE, shard_of
from rallypoint_engines.valkey.pipeline import Pipeline
from rallypoint_engines.valkey.polls import Polls
from rallypoint_engines.valkey.reads import Reader, Stored, gather
from rallypoint_engines.valkey.rounds import Callback
from rallypoint_engines.valkey.waits import Forecast, ShardedWait

_SWAP_AGAIN = -1  # the swap failed, and the reply with the value that it found was lost


class ShardedSpace:
    def __init__(self, prefix: bytes, pipelines: Sequence[Pipeline], cache: WriteOnceCache) -> None:
        self._prefix, self._pipelines = prefix, pipelines
        self._reader = Reader(prefix, pipelines, cache)
        self._polls = Polls(prefix, pipelines)
        self._forecast = Forecast()
        self._listing = False
        self._next_listers: list[Done[Sequence[bytes]]] = []
        self.known = self._reader.known

    def _route(self, key: bytes) -> Pipeline:
        return self._pipelines[shard_of(key, len(self._pipelines))]

    def lane(self, key: bytes) -> int:
        # A read that may be answered without the shard does not queue behind writes to it.
        return NO_LANE if resembles_pytorchs(key) else shard_of(key, len(self._pipelines))

    def _prepare(self, op: bytes, key: bytes, done: Callback) -> Callback:
        """Precedes each change to `key`, which some sidecar may answer for without the shard."""
        if not resembles_pytorchs(key):
            return done
        if is_polled(key):
            return partial(self._poll_anew, op, key, done)
        if is_write_once(key):
            self._route(key).guard(self._prefix, key)
        # A set says so itself, and only if it overwrote the key.
        return done if op == b"set" else partial(self._tell_format_1, key, done)

    def _poll_anew(self, op: bytes, key: bytes, done: Callback, result: object) -> None:
        self._polls.written(key, present=op != b"delete" and not isinstance(result, RequestError))
        done(result)

    def _tell_format_1(self, key: bytes, done: Callback, result: object) -> None:
        self._route(key).post(b"stale", b"", b"", b"")
        done(result)

    def _change(self, op: bytes, key: bytes, first: bytes, second: bytes, done: Callback) -> None:
        self._route(key).change(op, self._prefix, key, first, second, self._prepare(op, key, done))

    def set(self, key: bytes, value: bytes, done: Done[object]) -> None:
        if resembles_pytorchs(key):
            self._route(key).set(self._prefix, key, value, b"cached", self._prepare(b"set", key, done))
        else:
            self._route(key).set(self._prefix, key, value, b"", done)

    def append(self, key: bytes, value: bytes, done: Done[object]) -> None:
        self._change(b"append", key, value, b"", done)

    def push(self, key: bytes, value: bytes, done: Done[object]) -> None:
        self._change(b"push", key, value, b"", done)

    def add(self, key: bytes, delta: int, done: Done[int]) -> None:
        self._route(key).add(self._prefix, key, delta, self._prepare(b"add", key, done))

    def compare_set(self, key: bytes, expected: bytes, desired: bytes, done: Done[bytes]) -> None:
        def answer(result: Any) -> None:
            if result == _SWAP_AGAIN:
                self.compare_set(key, expected, desired, done)
            else:
                done(desired if result == 1 else expected if result == 0 else result)

        self._change(b"swap", key, expected, desired, answer)

    def get(self, keys: Sequence[bytes], done: Done[Sequence[bytes]]) -> None:
        self._reader.get(keys, done)

    def delete(self, key: bytes, done: Done[int]) -> None:
        self._change(b"delete", key, b"", b"", done)

    def pop(self, key: bytes, done: Done[tuple[int, bytes]]) -> None:
        def answer(result: tuple[int, bytes] | RequestError) -> None:
            if not isinstance(result, RequestError) and len(result[1]) > MAX_INLINE:
                self._route(key).post(b"pass", b"", b"", b"")  # or the link's record would keep the item
            done(result)

        self._change(b"pop", key, b"", b"", answer)

    def queue_length(self, key: bytes, done: Done[int]) -> None:
        self._route(key).query((b"LLEN", self._queue(key)), done)

    def _queue(self, key: bytes) -> bytes:
        return b"%bqueue/%b" % (self._prefix, key)

    def check(self, keys: Sequence[bytes], done: Done[bool]) -> None:
        if len(keys) == 1 and is_polled(keys[0]):
            self._polls.check(keys[0], done)
        else:
            self._check_from(keys, 0, done)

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
        """A list can be large, so those who ask while one is on its way share the next."""
        self._next_listers.append(done)
        self._list_if_due()

    def _list_if_due(self) -> None:
        if self._next_listers and not self._listing:
            listers, self._next_listers, self._listing = self._next_listers, [], True
            self._ask_every_shard(b"HKEYS", _concatenate, partial(self._listed, listers))

    def _listed(self, listers: list[Done[Sequence[bytes]]], keys: Sequence[bytes] | RequestError) -> None:
        self._listing = False
        while listers:
            listers.pop()(keys)
        self._list_if_due()

    def wait(self, keys: Sequence[bytes], waiter: Waiter) -> Cancel:
        wait = ShardedWait(self._prefix, self._route, self._reader, waiter)
        wait.start(keys, self._forecast)
        return wait.cancel

    def barrier(self, key: bytes, size: int, waiter: Waiter, counted: Done[object]) -> Cancel:
        wait = ShardedWait(self._prefix, self._route, self._reader, waiter)
        wait.arrive(key, size, self._prepare(b"barrier", key, counted))
        return wait.cancel


def _concatenate(lists: list[list[bytes]]) -> list[bytes]:
    return list(chain.from_iterable(lists))
