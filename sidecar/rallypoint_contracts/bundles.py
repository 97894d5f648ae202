"""What deputies and the registrar tell each other. This is a stored format.

A relayed gateway writes to the deputy of its home shard, which forwards many entries as one Bundle. A bundle
means what its `rows` would mean as entries of one event each, section by section. A section's other fields
sum its rows up, so that the registrar seldom has to read those.

A bundle is MessagePack, in which the registrar passes over a `packed` field without looking at it. The other
messages are JSON.
"""

import zlib
from collections.abc import Iterator
from typing import TypeAlias

from msgspec import DecodeError, Struct, msgpack
from msgspec.json import Decoder, encode

from rallypoint_contracts import journal, wire
from rallypoint_contracts.journal import Call, Entry, How, JournalEvent, OnUnreadable

Runs: TypeAlias = list[tuple[int, int]]
"""Ranks, as ascending ranges that leave out their second number."""
Row: TypeAlias = tuple[int, JournalEvent]
"""The number of the entry that the event came from, in its deputy's journal, and the event."""
PodRow: TypeAlias = tuple[str, float, int, int]
"""What the roster needs of a join: its node, its time, its lowest rank and its number of ranks."""


def orders_journal(home: int) -> str:
    return f"orders/{home}"


class Verbatim(Struct, tag="verbatim"):
    """Entries that the deputy does not take apart, with their numbers."""

    entries: list[tuple[int, bytes]]


class Rows(Struct, tag="rows"):
    senders: list[str]
    rows: bytes  # packed: a Row for each sender


class Started(Rows, tag="started"):
    nodes: list[str]
    hosts: list[str]
    times: list[float]


class Learned(Rows, tag="learned"):
    kind: str
    nodes: list[str]
    details: list[str]
    times: list[float]


class Joined(Rows, tag="joined"):
    """Different ranks of one world, all in range, and not rank 0. Together they are a *block*."""

    block: str
    call: Call  # of the first row
    ranks: Runs
    first_at: float
    last_at: float
    pods: bytes  # packed: a PodRow for each sender
    tickets: bytes  # JSON: a list for each sender


class SpaceUsed(Rows, tag="used"):
    space: str


class Farewells(Rows, tag="parted"):
    """Every row is a Parted."""


class BlockReleased(Rows, tag="released"):
    block: str
    ranks: Runs


class BlockEnded(Rows, tag="ended"):
    block: str
    ranks: Runs
    how: How
    used: bool
    earliest: list[tuple[float, int, str, str]]  # the time, rank, node and detail of the first few


Section: TypeAlias = (
    Verbatim | Rows | Started | Learned | Joined | SpaceUsed | Farewells | BlockReleased | BlockEnded
)


class Bundle(Struct):
    """The entries from `start` up to `end` of a deputy's journal. After a restart it may send some again."""

    home: int
    start: int
    end: int
    sections: list[Section]
    unlinked: list[str] = []  # sidecars whose links have closed since they last spoke
    answers: dict[str, list[str]] = {}  # for each Check that is done, those in doubt


class Admit(Struct):
    """A Grant for each of a block's senders."""

    space: str
    senders: list[str]
    tickets: str  # Joined.tickets


class Check(Struct):
    """Asks which of these have no link. Before a seal, also which of them give no recent sign of life."""

    name: str
    sidecars: list[str]
    seals: bool


class Orders(Struct):
    """An entry of a deputy's orders journal. It is carried out in the order of these fields."""

    admits: list[Admit] = []
    verdicts: dict[str, str] = {}  # an entry for each of these sidecars' journals
    checks: list[Check] = []


class Checkpoint(Struct):
    """The head of a deputy's journal, in place of the entries before number `next`."""

    next: int
    sidecars: list[str]


_read_bundle, _read_checkpoint = msgpack.Decoder(Bundle).decode, Decoder(Checkpoint).decode
_read_rows, _read_pods = Decoder(list[Row]).decode, Decoder(list[PodRow]).decode


def packed(items: object) -> bytes:
    return zlib.compress(encode(items), level=1)


def read_rows(data: bytes) -> list[Row]:
    return _read_rows(zlib.decompress(data))


def read_pods(data: bytes) -> list[PodRow]:
    return _read_pods(zlib.decompress(data))


def encode_bundle(bundle: Bundle) -> bytes:
    return msgpack.encode(bundle)


def read_bundle(data: bytes) -> Bundle | None:
    """None for any other entry."""
    try:
        return None if data.startswith(b"[") else _read_bundle(data)
    except (DecodeError, UnicodeError, RecursionError):
        return None


def read_checkpoint(data: bytes) -> Checkpoint | None:
    """None for any other entry."""
    try:
        return _read_checkpoint(data)
    except (DecodeError, UnicodeError, RecursionError):
        return None


def read_orders(data: bytes, skipped: OnUnreadable) -> Orders:
    try:
        return wire.decode(data, Orders, "an entry of a deputy's orders")
    except wire.Unreadable as error:
        skipped(error)
        return Orders()


def entries_of(section: Section, start: int, skipped: OnUnreadable) -> Iterator[Entry]:
    """What a section means, without the entries numbered below `start`."""
    if isinstance(section, Verbatim):
        texts = (text for number, text in section.entries if number >= start)
        yield from (journal.read_entry(text, skipped) for text in texts)
        return
    try:
        rows = read_rows(section.rows)
    except (DecodeError, zlib.error) as error:
        skipped(wire.Unreadable(f"a deputy's rows are unreadable: {error}"))
        return
    for sender, (number, event) in zip(section.senders, rows, strict=False):
        if number >= start:
            yield sender, [event]
