"""One sidecar's round, on its way through the relay."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

from rallypoint_contracts.relay import LARGE, Work
from rallypoint_engines.valkey.layout import MAX_INLINE
from rallypoint_relay.budget import ByteHold

_DIGITS = b"0123456789"
_MERGED_BY_KEY = (b"add", b"park", b"barrier")


class Customer(Protocol):
    """A sidecar's connection."""

    slot: bytes
    open: bool

    def write(self, frame: bytes) -> None: ...

    def write_large(self, pieces: list[bytes], on_sent: Callable[[], None]) -> None: ...

    def cork(self) -> None:
        """Small frames are kept until `uncork`, or until a large one must follow them."""

    def uncork(self) -> None: ...

    def abort(self) -> None: ...


class Parcel:
    __slots__ = ("applied", "customer", "hold", "size", "work")

    def __init__(self, customer: Customer, work: Work, size: int, hold: ByteHold | None = None) -> None:
        self.customer, self.work, self.size, self.hold = customer, work, size, hold
        self.applied: list[Any] | None = None  # the results of changes that an earlier connection has made

    def release(self) -> None:
        if self.hold:
            self.hold.release()

    @property
    def guards(self) -> list[bytes]:
        """The cached keys that a flight would change for it, each after its space."""
        guarded = [] if self.work.past or self.applied else self.work.guarded
        return [space + key for space, key in zip(guarded[::2], guarded[1::2], strict=True)]

    @property
    def large(self) -> bool:
        work = self.work
        if self.size > LARGE or (work.queries and any(query[0] == b"HKEYS" for query in work.queries)):
            return True
        return bool(work.reads) and any(size_each > MAX_INLINE for _, _, size_each in work.reads)

    @property
    def shape(self) -> Hashable | None:
        """Equal for rounds that do the same thing, each for its own ranks. None if waiting would not pay."""
        changes, reads = self.work.changes, self.work.reads
        if not changes:
            return (reads[0][0], reads[0][1][0].translate(None, _DIGITS)) if reads and reads[0][1] else None
        op, space, key = changes[:3]
        if op in _MERGED_BY_KEY or op == b"log":
            return op, space, key
        if op == b"sets" and isinstance(first := changes[5], bytes):
            return op, space, first.translate(None, _DIGITS)
        return None
