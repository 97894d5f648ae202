"""A round: all that one link sends to its shard in one go. No I/O.

Its changes go first, as one atomic function call, and its reads after them. So a read sees every change that
was queued before it, and a round can be sent again without harm. Work on the same key is merged.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

from hiredis import ReplyError

from rallypoint_common.errors import BackendError, RequestError
from rallypoint_engines import counters
from rallypoint_engines.interface import Done, nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.resp import Command, pack, pack_without_copying

# A round takes no more work once it holds this many requests, or bytes in either direction.
MAX_REQUESTS = 1000
MAX_BYTES = 2 * 1024 * 1024

Found: TypeAlias = Mapping[bytes, bytes | None]
Callback: TypeAlias = Callable[[Any], None]


class _Adds:
    """Several adds to one key, sent as their sum. Each caller gets the total it would have seen alone."""

    def __init__(self, key: bytes, at: int) -> None:
        self.key, self.at = key, at
        self.sum = 0
        self.callers: list[tuple[int, Done[int]]] = []

    def __call__(self, result: int | bytes | RequestError | None) -> None:
        if result is None:
            result = counters.not_a_counter(self.key)
        for sum_so_far, done in self.callers:
            done(
                result
                if isinstance(result, RequestError)
                else counters.wrap(int(result) - self.sum + sum_so_far)
            )


class _Alike:
    """Requests that get one answer: waits on one key, arrivals at one barrier, or a run of sets."""

    def __init__(self, kind: tuple[bytes, object], at: int) -> None:
        self.kind, self.at = kind, at
        self.callers: list[Callback] = []

    def __call__(self, result: object) -> None:
        for done in self.callers:
            done(result)


class _Reads:
    """Everything wanted from one hash. Each key is fetched once."""

    def __init__(self) -> None:
        self.keys: dict[bytes, None] = {}
        self.size_each = 0
        self.callers: list[Done[Found]] = []

    def __call__(self, result: list[bytes | None] | RequestError) -> None:
        found = result if isinstance(result, RequestError) else dict(zip(self.keys, result, strict=True))
        callers, self.callers = self.callers, []
        for done in callers:
            done(found)


def read_command(source: bytes, keys: Iterable[bytes]) -> Command:
    """`source` names a hash or, if it ends in a slash, is the prefix of strings."""
    if source.endswith(b"/"):
        return (b"MGET", *(source + key for key in keys))
    return (b"HMGET", source, *keys)


def must_wait_for_leases(replies: list[Any]) -> bool:
    return type(replies[0]) is ReplyError and str(replies[0]).startswith("LEASED")


class Round:
    def __init__(self) -> None:
        self.open = True
        self.requests = 0
        self.size = 0
        self.number = 0
        self.first_sent = 0.0
        self.guarded: list[
            tuple[bytes, bytes]
        ] = []  # the changed keys that a cache may hold, with their spaces
        self._arguments: list[Any] = []
        self._on_change: list[Callback] = []
        self._mergeable: dict[tuple[bytes, bytes], _Adds | _Alike] = {}
        self._reads: dict[bytes, _Reads] = {}
        self._queries: list[Command] = []
        self._on_query: list[Callback] = []

    @property
    def changes(self) -> bool:
        return bool(self._arguments)

    def _count(self, size: int) -> None:
        self.requests += 1
        self.size += size
        self.open = self.requests < MAX_REQUESTS and self.size < MAX_BYTES

    def change(
        self, op: bytes, space: bytes, key: bytes, first: bytes, second: bytes, done: Callback
    ) -> None:
        if self._mergeable:
            self._mergeable.pop((space, key), None)
        self._arguments += (op, space, key, first, second)
        self._on_change.append(done)
        self._count(len(key) + len(first) + len(second))

    def set(self, space: bytes, key: bytes, value: bytes, cached: bytes, done: Callback) -> None:
        """If `cached` is not empty, sidecars of format 1 are told when the key is overwritten."""
        if len(value) > layout.MAX_INLINE or value.startswith(layout.BULK_MARK):
            self.change(b"set", space, key, value, cached, done)
            return
        if self._mergeable:
            self._mergeable.pop((space, key), None)
        run = self._on_change[-1] if self._on_change else None
        if not isinstance(run, _Alike) or run.kind != (space, cached):
            run = _Alike((space, cached), len(self._arguments) + 3)
            self._arguments += (b"sets", space, b"", 0, cached)
            self._on_change.append(run)
        run.callers.append(done)
        self._arguments += (key, value)
        self._arguments[run.at] += 2
        self._count(len(key) + len(value))

    def add(self, space: bytes, key: bytes, delta: int, done: Done[int]) -> None:
        adds = self._mergeable.get((space, key))
        if not isinstance(adds, _Adds):
            adds = self._mergeable[space, key] = _Adds(key, len(self._arguments) + 3)
            self._arguments += (b"add", space, key, 0, b"")
            self._on_change.append(adds)
        adds.sum += delta
        adds.callers.append((adds.sum, done))
        self._arguments[adds.at] = counters.wrap(adds.sum)
        self._count(len(key))

    def enlist(self, op: bytes, space: bytes, key: bytes, token: bytes, size: int, done: Callback) -> None:
        tokens = self._mergeable.get((space, key))
        if not isinstance(tokens, _Alike) or tokens.kind != (op, size):
            tokens = self._mergeable[space, key] = _Alike((op, size), len(self._arguments) + 3)
            self._arguments += (op, space, key, b"", size)
            self._on_change.append(tokens)
        tokens.callers.append(done)
        self._arguments[tokens.at] += token
        self._count(len(key))

    def read(self, hash_name: bytes, keys: Sequence[bytes], size_each: int, done: Done[Found]) -> None:
        reads = self._reads.get(hash_name) or self._reads.setdefault(hash_name, _Reads())
        before = len(reads.keys)
        reads.keys.update(dict.fromkeys(keys))
        reads.size_each = max(reads.size_each, size_each)
        reads.callers.append(done)
        self._count((len(reads.keys) - before) * size_each)

    def query(self, command: Command, done: Callback) -> None:
        self._queries.append(command)
        self._on_query.append(done)
        self._count(0)

    def encode(self, links_key: bytes, link: bytes) -> tuple[list[bytes], int]:
        """The bytes to send, and how many replies they bring."""
        if self._arguments:
            guard: Command = (b"guard", 2 * len(self.guarded), *chain(*self.guarded)) if self.guarded else ()
            call: Command = (*layout.FCALL, b"apply", links_key, link, self.number, *guard, *self._arguments)
            pieces = [pack(call)] if self.size < MAX_BYTES else pack_without_copying(call)
        else:
            # Without this, a shard that was emptied under us would answer that every key is missing.
            pieces = [pack((b"HEXISTS", links_key, link))]
        pieces += [pack(read_command(name, reads.keys)) for name, reads in self._reads.items()]
        pieces += map(pack, self._queries)
        return pieces, 1 + len(self._reads) + len(self._queries)

    def parts(
        self,
    ) -> tuple[list[bytes | int], list[bytes], list[tuple[bytes, list[bytes], int]], list[Command]]:
        """For a relay to merge: the changes, what they guard, the reads and the queries."""
        reads = [(name, list(reads.keys), reads.size_each) for name, reads in self._reads.items()]
        return self._arguments, list(chain(*self.guarded)), reads, self._queries

    def refusal(self, replies: list[Any]) -> str | None:
        """Why the shard did not serve this round, if it did not."""
        for reply in replies:
            if isinstance(reply, ReplyError):
                return str(reply)
        return None if self._arguments or replies[0] else "the record of this link is gone"

    def _readers(self) -> list[Callback]:
        return [*self._reads.values(), *self._on_query]

    def complete(self, replies: list[Any]) -> None:
        if self._arguments:
            self._arguments = []
            results = replies[0] if type(replies[0]) is list else replies[:1]
            for done, result in zip(self._on_change, results, strict=True):
                done(BackendError(f"a shard refused: {result}") if type(result) is ReplyError else result)
        for done, result in zip(self._readers(), replies[1:], strict=True):
            done(result)

    def give_up(self, error: RequestError) -> None:
        """Tell the callers. The round is still sent later, so writes that clients took for done land."""
        self.open = False
        callers = self._on_change + self._readers()
        self._on_change = [nothing] * len(self._on_change)
        self._on_query = [nothing] * len(self._on_query)
        for done in callers:
            done(error)
