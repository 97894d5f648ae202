"""Reading values from the shards.

A user's key is answered by a round trip that began after the read arrived. PyTorch's write-once keys are
cached and read ahead. A long value takes two steps: the first finds its length, and so what else fits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeAlias

from rallypoint_common.errors import BackendError, RequestError
from rallypoint_engines.interface import BYTES_PER_GET, Done, nothing
from rallypoint_engines.torch_keys import is_write_once, successors
from rallypoint_engines.valkey.cache import WriteOnceCache
from rallypoint_engines.valkey.layout import BULK_MARK, GROWN, MAX_INLINE, shard_of
from rallypoint_engines.valkey.leases import Lease
from rallypoint_engines.valkey.pipeline import Pipeline
from rallypoint_engines.valkey.rounds import Found

MAX_READ_AHEAD = 127
MAX_DEFERRED = 1024
# Appends can make a value of any length, but a shard closes the link instead of sending 256 MiB.
MAX_VALUE = 200 * 1024 * 1024

# For each key, None if it is missing, else its value or, for a long one, a mark with its length.
Stored: TypeAlias = list[bytes | None]


def is_mark(stored: bytes) -> bool:
    return stored.startswith(BULK_MARK)


def size_of(stored: bytes) -> int:
    return int(stored[len(BULK_MARK) :].removesuffix(GROWN)) if stored.startswith(BULK_MARK) else len(stored)


def _leading_values(keys: Sequence[bytes], stored: Stored) -> tuple[list[bytes], dict[bytes, int], bool]:
    """As many as fill one reply, and the sizes of those among them that are only marks so far.

    These are either all grown or all not, so that one more step fetches them.
    """
    values: list[bytes] = []
    sizes: dict[bytes, int] = {}
    total, grown = 0, False
    for key, value in zip(keys, stored, strict=True):
        if value and is_mark(value):
            if sizes and value.endswith(GROWN) != grown:
                break
            sizes[key], grown = size_of(value), value.endswith(GROWN)
            total += sizes[key]
        elif value:
            total += len(value)
        values.append(value or b"")
        if total >= BYTES_PER_GET:
            break
    return values, sizes, grown


def _hand_over(key: bytes, done: Done[Stored], found: Found | RequestError) -> None:
    done(found if isinstance(found, RequestError) else [found[key]])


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
        self.values: dict[bytes, bytes] = {}
        self._marks: dict[bytes, bytes] = {}
        self._pipelines, self._cache = pipelines, cache
        self._space = space
        self._keys_hash, self._bulk_hash, self._grown = space + b"keys", space + b"bulk", space + b"grown/"
        # Local ranks want the same write-once keys, so while some are on their way, further reads stand back.
        self._fetches = 0
        self._deferred: list[Callable[[], None]] = []

    def known(self, key: bytes) -> bytes | None:
        value, cache = self.values.get(key), self._cache
        return value if value is None or monotonic() < cache.valid_until or cache.is_valid() else None

    def by_shard(self, keys: Sequence[bytes]) -> dict[Pipeline, list[bytes]]:
        pipelines = self._pipelines
        groups: dict[Pipeline, list[bytes]] = {}
        for key in keys:
            groups.setdefault(pipelines[shard_of(key, len(pipelines))], []).append(key)
        return groups

    def look_up(
        self, keys: Sequence[bytes], done: Done[Stored], read_ahead: bool = True, patient: bool = True
    ) -> None:
        if len(keys) == 1 and not is_write_once(key := keys[0]):
            pipeline = self._pipelines[shard_of(key, len(self._pipelines))]
            pipeline.read(self._keys_hash, keys, MAX_INLINE, partial(_hand_over, key, done))
        else:
            self._look_up_through_cache(keys, done, read_ahead, patient)

    def _look_up_through_cache(
        self, keys: Sequence[bytes], done: Done[Stored], read_ahead: bool, patient: bool
    ) -> None:
        stored = list(map(self.values.get, keys))
        if self._marks:
            stored = [
                self._marks.get(key) if value is None else value
                for key, value in zip(keys, stored, strict=True)
            ]
        if stored.count(None) < len(stored) and not self._cache.is_valid():
            stored = [None] * len(keys)
        if None not in stored:
            done(stored)
            return
        absent = [key for key, value in zip(keys, stored, strict=True) if value is None]
        if patient and self._stands_back(absent[0]):
            self._deferred.append(partial(self.look_up, keys, done, read_ahead, False))
            return

        def finish(found: Found | RequestError) -> None:
            if isinstance(found, RequestError):
                done(found)
                return
            if read_ahead and len(keys) == 1 and (keys[0] in self.values or keys[0] in self._marks):
                self._read_ahead(
                    self._keys_hash, self._uncached(successors(keys[0], MAX_READ_AHEAD)), MAX_INLINE
                )
            done([found[key] if value is None else value for key, value in zip(keys, stored, strict=True)])

        self._fetch(self._keys_hash, absent, MAX_INLINE, finish)

    def get(self, keys: Sequence[bytes], done: Done[Sequence[bytes]], patient: bool = True) -> None:
        self.look_up(keys, partial(self._get_long_values, keys, done, patient))

    def _get_long_values(
        self, keys: Sequence[bytes], done: Done[Sequence[bytes]], patient: bool, stored: Stored | RequestError
    ) -> None:
        if isinstance(stored, RequestError):
            done(stored)
            return
        values, sizes, grown = _leading_values(keys, stored)
        if not sizes:
            done(values)
            return
        if (longest := max(sizes.values())) > MAX_VALUE:
            done(BackendError(f"a value of {longest:,} bytes is above the limit of {MAX_VALUE:,}"))
            return
        if patient and self._stands_back(next(iter(sizes))):
            self._deferred.append(partial(self.get, keys, done, False))
            return

        def finish(bodies: Found | RequestError) -> None:
            if isinstance(bodies, RequestError):
                done(bodies)
            elif any(bodies[key] is None for key in sizes):  # moved or deleted between the two steps
                self._cache.clear()
                self.get(keys, done)
            else:
                done(
                    [
                        bodies[key] or b"" if key in sizes else value
                        for key, value in zip(keys, values, strict=False)
                    ]
                )

        if len(keys) == 1 and keys[0] in self._marks:
            self._read_long_values_ahead(keys[0], sizes[keys[0]])
        self._fetch(self._grown if grown else self._bulk_hash, list(sizes), longest, finish)

    def _read_long_values_ahead(self, key: bytes, size: int) -> None:
        """Gloo's addresses grow with the world, so this window is bounded in bytes."""
        ahead = [
            successor
            for successor in successors(key, min(MAX_READ_AHEAD, BYTES_PER_GET // max(size, 1)))
            if successor not in self.values and 0 < size_of(self._marks.get(successor, b"")) <= 2 * size
        ]
        self._read_ahead(self._bulk_hash, ahead, size)

    def _uncached(self, keys: list[bytes]) -> list[bytes]:
        return [key for key in keys if key not in self.values and key not in self._marks]

    def _read_ahead(self, hash_name: bytes, keys: list[bytes], size: int) -> None:
        # Nobody has asked for these keys yet, so a shard that is in trouble is left alone.
        keys = [key for pipeline, some in self.by_shard(keys).items() if pipeline.connected for key in some]
        if keys:
            self._fetch(hash_name, keys, size, nothing)

    def _stands_back(self, key: bytes) -> bool:
        return self._fetches > 0 and len(self._deferred) < MAX_DEFERRED and is_write_once(key) is not None

    def _fetch(self, hash_name: bytes, keys: list[bytes], size: int, done: Done[Found]) -> None:
        if is_write_once(keys[0]):
            self._fetches += 1
            done = partial(self._fetched_write_once, done)
        elif len(keys) == 1:
            self._pipelines[shard_of(keys[0], len(self._pipelines))].read(hash_name, keys, size, done)
            return
        groups, clears = self.by_shard(keys), self._cache.clears
        everything: dict[bytes, bytes | None] = {}
        collect = gather(
            len(groups), lambda parts: done(parts if isinstance(parts, RequestError) else everything)
        )

        def keep(lease: Lease, some: list[bytes], found: Found | RequestError) -> None:
            # A notice can arrive between a round's replies, and so overtake the value that it outdates.
            fresh = self._cache.clears == clears
            if not isinstance(found, RequestError):
                for key in some:
                    value = everything[key] = found[key]
                    if fresh and value is not None and key not in self.values and is_write_once(key):
                        self._remember(hash_name, key, value, lease)
            collect(found)

        for pipeline, some in groups.items():
            pipeline.read(hash_name, some, size, partial(keep, pipeline.lease, some))

    def _remember(self, hash_name: bytes, key: bytes, value: bytes, lease: Lease) -> None:
        if lease.mutable and (self._space + key).startswith(lease.mutable):
            return
        if not is_mark(value):
            self._cache.put(self.values, key, value, lease)
        elif hash_name == self._keys_hash:
            self._cache.put(self._marks, key, value, lease)

    def _fetched_write_once(self, done: Done[Found], found: Found | RequestError) -> None:
        self._fetches -= 1
        done(found)
        deferred, self._deferred = self._deferred, []
        for retry in deferred:
            retry()
