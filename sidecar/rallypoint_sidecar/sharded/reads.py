"""Reading values from the shards, and the cache of the keys that PyTorch writes only once.

Users' keys are never cached: each read of one is answered by a round trip that began after it arrived.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from zlib import crc32

from rallypoint_sidecar.engine import BYTES_PER_GET, Done, nothing
from rallypoint_sidecar.errors import RequestError
from rallypoint_sidecar.sharded.layout import BULK_MARK, MAX_INLINE
from rallypoint_sidecar.sharded.pipeline import Pipeline
from rallypoint_sidecar.sharded.rounds import Found
from rallypoint_sidecar.torch_keys import is_write_once, successors

CACHE_BYTES = 8 * 1024 * 1024
_ENTRY_OVERHEAD = 256
MAX_READ_AHEAD = 127

Stored = list[bytes | None]


class WriteOnceCache:
    """Shared by all key spaces. The oldest entry goes first, since ranks read their peers' keys in order."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[bytes, bytes], bytes] = OrderedDict()
        self._size = 0
        self.get = self._entries.get

    def put(self, space: bytes, key: bytes, stored: bytes) -> None:
        if (old := self._entries.pop((space, key), None)) is not None:
            self._size -= _cost(key, old)
        self._entries[space, key] = stored
        self._size += _cost(key, stored)
        while self._size > CACHE_BYTES:
            (_, old_key), old = self._entries.popitem(last=False)
            self._size -= _cost(old_key, old)

    def clear(self, *_: object) -> None:
        self._entries.clear()
        self._size = 0


def _cost(key: bytes, stored: bytes) -> int:
    return _ENTRY_OVERHEAD + len(key) + len(stored)


def gather(count: int, done: Done[list[Any]]) -> Callable[[Any], None]:
    """A callback for `count` calls. `done` then gets all their results, or the first error as it comes."""
    results: list[Any] = []

    def collect(result: Any) -> None:
        nonlocal count
        if isinstance(result, RequestError):
            failed_before, count = count < 0, -1
            if not failed_before:
                done(result)
        elif count > 0:
            results.append(result)
            if len(results) == count:
                done(results)

    return collect


class Reader:
    def __init__(self, space: bytes, pipelines: Sequence[Pipeline], cache: WriteOnceCache) -> None:
        self._space, self._pipelines, self._cache = space, pipelines, cache
        self._keys_hash, self._bulk_hash = space + b"keys", space + b"bulk"
        self._reading_ahead = False

    def by_shard(self, keys: Sequence[bytes]) -> dict[Pipeline, list[bytes]]:
        pipelines = self._pipelines
        groups: dict[Pipeline, list[bytes]] = {}
        for key in keys:
            groups.setdefault(pipelines[crc32(key) % len(pipelines)], []).append(key)
        return groups

    def look_up(self, keys: Sequence[bytes], done: Done[Stored], read_ahead: bool = True) -> None:
        """For each key, None if it is missing, else its value or, for a long one, a mark with its length."""
        space, cached = self._space, self._cache.get
        stored = [cached((space, key)) for key in keys]
        if None not in stored:
            done(stored)
            return
        groups = self.by_shard([key for key, value in zip(keys, stored, strict=True) if value is None])
        fetched: dict[bytes, bytes | None] = {}

        def finish(results: object) -> None:
            if isinstance(results, RequestError):
                done(results)
                return
            if read_ahead and len(keys) == 1 and (value := cached((space, keys[0]))) is not None:
                self._read_ahead(keys[0], size_of(value))
            done([fetched.get(key, value) for key, value in zip(keys, stored, strict=True)])

        collect = gather(len(groups), finish) if len(groups) > 1 else finish
        for pipeline, wanted in groups.items():
            pipeline.read(self._keys_hash, wanted, MAX_INLINE, partial(self._keep, wanted, fetched, collect))

    def _keep(
        self,
        keys: list[bytes],
        fetched: dict[bytes, bytes | None],
        done: Done[None],
        found: Found | RequestError,
    ) -> None:
        # Cache each shard's part as it comes: held back, it could outlive the notice that it is stale.
        if isinstance(found, RequestError):
            done(found)
            return
        for key in keys:
            value = fetched[key] = found[key]
            if value is not None and self._cache.get((self._space, key)) is None and is_write_once(key):
                self._cache.put(self._space, key, value)
        done(None)

    def _read_ahead(self, key: bytes, size: int) -> None:
        ahead = [
            successor
            for successor in successors(key, MAX_READ_AHEAD)
            if self._cache.get((self._space, successor)) is None
        ]
        if self._reading_ahead or not ahead:
            return
        # A shard that refuses requests is left alone: nobody has asked for these keys yet.
        groups = {pipeline: keys for pipeline, keys in self.by_shard(ahead).items() if not pipeline.refusal}
        self._reading_ahead = bool(groups)
        collect = gather(len(groups), self._finish_reading_ahead)
        for pipeline, keys in groups.items():
            pipeline.read(
                self._keys_hash, keys, min(size, MAX_INLINE), partial(self._keep, keys, {}, collect)
            )

    def _finish_reading_ahead(self, _: object) -> None:
        self._reading_ahead = False

    def get(self, keys: Sequence[bytes], done: Done[Sequence[bytes]]) -> None:
        self.look_up(keys, partial(self._fetch_long_values, keys, done))

    def _fetch_long_values(
        self, keys: Sequence[bytes], done: Done[Sequence[bytes]], stored: Stored | RequestError
    ) -> None:
        if isinstance(stored, RequestError):
            done(stored)
            return
        values: list[bytes] = []
        sizes: dict[bytes, int] = {}
        total = 0
        for key, value in zip(keys, stored, strict=True):
            values.append(value or b"")
            total += (size := size_of(values[-1]))
            if is_mark(values[-1]):
                sizes[key] = size
            if total >= BYTES_PER_GET:
                break
        if not sizes:
            done(values)
            return
        bodies: dict[bytes, bytes | None] = {key: self._cache.get((self._bulk_hash, key)) for key in sizes}
        absent = [key for key, body in bodies.items() if body is None]
        if len(keys) == 1 and absent:
            self._read_long_values_ahead(keys[0], total)

        def finish(results: object) -> None:
            if isinstance(results, RequestError):
                done(results)
            elif None in bodies.values():  # one was shortened or deleted between our two reads
                self._cache.clear()
                self.get(keys, done)
            else:
                done([bodies.get(key) or value for key, value in zip(keys, values, strict=False)])

        if absent:
            self._read_bodies(absent, max(sizes.values()), bodies, finish)
        else:
            finish(None)

    def _read_bodies(
        self, keys: list[bytes], size: int, bodies: dict[bytes, bytes | None], done: Done[Any]
    ) -> None:
        def keep(wanted: list[bytes], found: Found | RequestError) -> None:
            if not isinstance(found, RequestError):
                for key in wanted:
                    body = bodies[key] = found[key]
                    if body is not None and len(body) <= BYTES_PER_GET and is_write_once(key):
                        self._cache.put(self._bulk_hash, key, body)
            collect(found)

        groups = self.by_shard(keys)
        collect = gather(len(groups), done)
        for pipeline, wanted in groups.items():
            pipeline.read(self._bulk_hash, wanted, size, partial(keep, wanted))

    def _read_long_values_ahead(self, key: bytes, size: int) -> None:
        """Gloo's addresses grow with the world, so the window is bounded in bytes."""
        cached = self._cache.get
        ahead = [
            successor
            for successor in successors(key, min(MAX_READ_AHEAD, BYTES_PER_GET // max(size, 1)))
            if is_mark(mark := cached((self._space, successor)) or b"")
            and size_of(mark) <= 2 * size
            and cached((self._bulk_hash, successor)) is None
        ]
        if ahead:
            self._read_bodies(ahead, size, {}, nothing)


def is_mark(stored: bytes) -> bool:
    return stored.startswith(BULK_MARK)


def size_of(stored: bytes) -> int:
    return int(stored[len(BULK_MARK) :]) if stored.startswith(BULK_MARK) else len(stored)
