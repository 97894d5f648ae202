"""The engine that keeps keys in the sidecar itself. It is also the plainest statement of the semantics."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence

from rallypoint_engines import counters
from rallypoint_engines.interface import BYTES_PER_GET, Cancel, Done, Waiter, nothing


class MemorySpace:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._appended: dict[bytes, bytearray] = {}  # joined to the value when that is next read
        self._queues: dict[bytes, deque[bytes]] = {}
        # For each key, oldest first, its waiters and the keys that each still lacks.
        self._waiters: dict[bytes, dict[Waiter, set[bytes]]] = {}

    def known(self, key: bytes) -> bytes | None:
        if key in self._appended:
            self._values[key] += self._appended.pop(key)
        return self._values.get(key)

    def lane(self, key: bytes) -> int:
        return 0

    def set(self, key: bytes, value: bytes, done: Done[object]) -> None:
        self._store(key, value)
        done(None)

    def append(self, key: bytes, value: bytes, done: Done[object]) -> None:
        self._values.setdefault(key, b"")
        self._appended.setdefault(key, bytearray()).extend(value)
        self._wake(key)
        done(None)

    def push(self, key: bytes, value: bytes, done: Done[object]) -> None:
        self._queues.setdefault(key, deque()).append(value)
        if key in self._waiters:
            self._tick_off(key, [next(iter(self._waiters[key]))])
        done(None)

    def add(self, key: bytes, delta: int, done: Done[int]) -> None:
        total = self._increment(key, delta)
        if total is None:
            done(counters.not_a_counter(key))
        else:
            self._wake(key)
            done(total)

    def compare_set(self, key: bytes, expected: bytes, desired: bytes, done: Done[bytes]) -> None:
        if (self.known(key) or b"") == expected:
            self._store(key, desired)
            done(desired)
        else:
            done(self._values.get(key, expected))

    def delete(self, key: bytes, done: Done[int]) -> None:
        self._appended.pop(key, None)
        done(int(self._values.pop(key, None) is not None))

    def pop(self, key: bytes, done: Done[tuple[int, bytes]]) -> None:
        queue = self._queues.get(key)
        if queue is None:
            done((0, b""))
            return
        if len(queue) == 1:
            del self._queues[key]
        done((len(queue), queue.popleft()))

    def queue_length(self, key: bytes, done: Done[int]) -> None:
        done(len(self._queues.get(key, ())))

    def get(self, keys: Sequence[bytes], done: Done[Sequence[bytes]]) -> None:
        values, size = [], 0
        for key in keys:
            values.append(self.known(key) or b"")
            size += len(values[-1])
            if size >= BYTES_PER_GET:
                break
        done(values)

    def check(self, keys: Sequence[bytes], done: Done[bool]) -> None:
        done(all(map(self._exists, keys)))

    def count_keys(self, done: Done[int]) -> None:
        done(len(self._values))

    def list_keys(self, done: Done[Sequence[bytes]]) -> None:
        done(list(self._values))

    def wait(self, keys: Sequence[bytes], waiter: Waiter) -> Cancel:
        return self._park([key for key in keys if not self._exists(key)], waiter)

    def barrier(self, key: bytes, size: int, waiter: Waiter, counted: Done[object]) -> Cancel:
        arrivals = self._increment(key, 1)
        if arrivals is None:
            counted(counters.not_a_counter(key))
            return nothing
        counted(None)
        if arrivals >= size:
            self._wake(key)
        return self._park([key] if arrivals < size else [], waiter)

    def _exists(self, key: bytes) -> bool:
        return key in self._values or key in self._queues

    def _store(self, key: bytes, value: bytes) -> None:
        self._values[key] = value
        self._appended.pop(key, None)
        self._wake(key)

    def _increment(self, key: bytes, delta: int) -> int | None:
        value = self.known(key)
        total = 0 if value is None else counters.parse(value)
        if total is not None:
            total = counters.wrap(total + delta)
            self._values[key] = b"%d" % total
        return total

    def _park(self, keys: Sequence[bytes], waiter: Waiter) -> Cancel:
        if not keys:
            waiter.wake()
            return nothing
        lacking = set(keys)
        for key in lacking:
            self._waiters.setdefault(key, {})[waiter] = lacking
        waiter.parked()

        def cancel() -> None:
            while lacking:
                self._unpark(lacking.pop(), waiter)

        return cancel

    def _unpark(self, key: bytes, waiter: Waiter) -> None:
        del self._waiters[key][waiter]
        if not self._waiters[key]:
            del self._waiters[key]

    def _wake(self, key: bytes) -> None:
        if key in self._waiters:
            self._tick_off(key, list(self._waiters[key]))

    def _tick_off(self, key: bytes, waiters: list[Waiter]) -> None:
        # Wake only after the bookkeeping, because a woken connection may call back at once.
        finished = []
        for waiter in waiters:
            lacking = self._waiters[key][waiter]
            lacking.remove(key)
            self._unpark(key, waiter)
            if not lacking:
                finished.append(waiter)
        for waiter in finished:
            waiter.wake()


class MemoryTail:
    def __init__(self, entries: list[bytes], appended: asyncio.Event) -> None:
        self.seen = 0
        self._entries, self._appended = entries, appended

    async def __aiter__(self) -> AsyncIterator[Sequence[bytes]]:
        while True:
            while self.seen == len(self._entries):
                await self._appended.wait()
            batch, self.seen = self._entries[self.seen :], len(self._entries)
            yield batch

    def trim(self, head: bytes = b"") -> None:
        self._entries[: self.seen] = [head] if head else []
        self.seen = 1 if head else 0


class MemoryEngine:
    unready = hindrance = None

    def __init__(self) -> None:
        self._spaces: defaultdict[str, MemorySpace] = defaultdict(MemorySpace)
        self._journals: defaultdict[str, list[bytes]] = defaultdict(list)
        self._appended = asyncio.Event()
        self.journals = [self]

    def space(self, name: str) -> MemorySpace:
        return self._spaces[name]

    def drop_space(self, name: str) -> None:
        self._spaces.pop(name, None)

    def append(self, journal: str, entry: bytes) -> None:
        self._journals[journal].append(entry)
        self._appended.set()
        self._appended.clear()

    def follow(self, journal: str) -> MemoryTail:
        return MemoryTail(self._journals[journal], self._appended)

    async def followed(self, journals: Sequence[str]) -> Sequence[str]:
        return journals

    async def close(self) -> None:
        pass
