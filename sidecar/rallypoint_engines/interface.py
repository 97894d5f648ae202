"""What a store engine offers to connections and to the registrar. There are two: in memory, and on shards.

Key spaces take callbacks, not coroutines, because a task per request would double a request's cost.
A callback runs exactly once, possibly before the call returns, with the result or a `RequestError`.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

from rallypoint_common.errors import RequestError

T = TypeVar("T")
Done: TypeAlias = Callable[[T | RequestError], None]

NO_LANE = -1
KEYS_PER_GET = 512
BYTES_PER_GET = 2 * 1024 * 1024


class Waiter(Protocol):
    """One WAIT or BARRIER. Exactly one of `wake` and `fail` is called, unless it is cancelled first."""

    def parked(self) -> None:
        """The engine now holds the waiter: any later write to its keys will wake it."""

    def wake(self, values: Sequence[bytes] | None = None) -> None:
        """`values` are those of all the keys, if the read that found them can serve the GET that follows."""

    def fail(self, error: RequestError) -> None: ...


Cancel: TypeAlias = Callable[[], None]


def nothing(*_: object) -> None:
    """The callback for a result that nobody needs, and the Cancel of a wait that is already over."""


class KeySpace(Protocol):
    """One TCPStore's worth of keys, with the semantics of PyTorch's libuv server."""

    @property
    def known(self) -> Callable[[bytes], bytes | None]:
        """Gives a key's value if that can be served at once. None says nothing of the key."""

    def lane(self, key: bytes) -> int:
        """Calls on keys of one lane take effect in the order they were made. NO_LANE orders nothing."""

    def set(self, key: bytes, value: bytes, done: Done[object]) -> None: ...

    def append(self, key: bytes, value: bytes, done: Done[object]) -> None: ...

    def push(self, key: bytes, value: bytes, done: Done[object]) -> None: ...

    def add(self, key: bytes, delta: int, done: Done[int]) -> None: ...

    def compare_set(self, key: bytes, expected: bytes, desired: bytes, done: Done[bytes]) -> None: ...

    def delete(self, key: bytes, done: Done[int]) -> None: ...

    def pop(self, key: bytes, done: Done[tuple[int, bytes]]) -> None:
        """The queue's length before the pop, and its first item."""

    def queue_length(self, key: bytes, done: Done[int]) -> None: ...

    def get(self, keys: Sequence[bytes], done: Done[Sequence[bytes]]) -> None:
        """Of up to KEYS_PER_GET keys, the leading values that fill BYTES_PER_GET. A missing one is empty."""

    def check(self, keys: Sequence[bytes], done: Done[bool]) -> None: ...

    def count_keys(self, done: Done[int]) -> None: ...

    def list_keys(self, done: Done[Sequence[bytes]]) -> None: ...

    def wait(self, keys: Sequence[bytes], waiter: Waiter) -> Cancel: ...

    def barrier(self, key: bytes, size: int, waiter: Waiter, counted: Done[object]) -> Cancel:
        """The arrival is a write: it counts, and `counted` runs, even if the waiter is cancelled."""


class JournalTail(Protocol):
    """One follower's place in a journal."""

    @property
    def seen(self) -> int:
        """How many of the journal's entries it has had."""

    def __aiter__(self) -> AsyncIterator[Sequence[bytes]]: ...

    def trim(self, head: bytes = b"") -> None:
        """Replace the entries that it has had by `head`, or by nothing. Call it between two batches."""


class Journals(Protocol):
    def append(self, journal: str, entry: bytes) -> None:
        """Add an entry to a log that all sidecars share: exactly once, and in this caller's order."""

    def follow(self, journal: str) -> JournalTail:
        """Every entry from the first, in batches, without polling. A journal has one follower at a time.

        An outage is a pause of any length. Raises BackendError if the journal was lost.
        """

    async def followed(self, journals: Sequence[str]) -> Sequence[str]:
        """Those whose follower has a link right now. One that is catching up may be left out."""


class Engine(Journals, Protocol):
    """One generation's store. Key space and journal names may be any text."""

    @property
    def journals(self) -> Sequence[Journals]:
        """Those of each shard. The engine's own are the first shard's."""

    @property
    def unready(self) -> str | None:
        """Why requests cannot be served right now, or None if they can."""

    @property
    def hindrance(self) -> str | None:
        """The part of `unready` that matters to clients: a shard never reached, or one they missed."""

    def space(self, name: str) -> KeySpace: ...

    def drop_space(self, name: str) -> None:
        """Free a key space everywhere. One call from any sidecar is enough, once no client uses it."""

    async def close(self) -> None:
        """Deliver what was accepted, then let go of the shards."""
