"""What gateways and the registrar tell each other, through journals. This is a stored format.

An entry of EVENTS is the JSON list [sidecar id, event, ...]. An entry of a sidecar's verdict journal is a
list of verdicts. Each event and verdict is a list of its kind and its fields. A ticket is a gateway's number
for one request.

The first release's registrar ignores an unknown kind, but dies of a further field. So while its shards may
run, say something new with a new kind.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from rallypoint_contracts import wire
from rallypoint_contracts.endings import ProcessEnd

EVENTS = "events"
HOME_EVENTS = "home-events"  # on each shard: what its relayed gateways tell its deputy
REGISTRAR = "registrar"  # the sender of its own events
UNRESOLVED, RESOLVED = "unresolved_master", "resolved_master"
Function: TypeAlias = Literal["init_process_group", "init_rpc"]
# Empty for the end of a process that is no rank's death. The others are those of roster.Death.
How: TypeAlias = Literal["", "raised", "exited", "vanished"]
OnUnreadable: TypeAlias = Callable[[wire.Unreadable], None]
T = TypeVar("T")


def verdict_journal(sidecar: str) -> str:
    return f"verdicts/{sidecar}"


def store_lost(cause: Exception) -> str:
    return f"the store cannot serve this job any more: {cause}"


def relayed_id(sidecar: str, home: int) -> str:
    """Its verdict journal is on that shard, whose deputy fills it."""
    return f"{sidecar}@{home}"


def home_in(sidecar: str) -> int | None:
    _, at, home = sidecar.rpartition("@")
    return int(home) if at and home.isdecimal() and len(home) < 10 else None


class _Listed(Struct, array_like=True, frozen=True, gc=False):
    pass


class Call(_Listed, frozen=True):
    """What the ranks of one join have in common."""

    node: str
    launch: str  # the launchers' space, if a captured launcher started the process
    scope: str  # otherwise, the address of a master that the hook had to guess
    port: int
    standing: bool  # a launcher's MASTER_PORT, where no worker is the host
    function: Function
    world: int


class Joiner(_Listed, frozen=True):
    ticket: int
    rank: int
    family: str  # shared by a member and its descendants
    pid: int


class Attach(_Listed, frozen=True):
    ticket: int
    node: str
    launch: str
    scope: str
    port: int
    standing: bool
    family: str
    pid: int
    host: bool  # on stock PyTorch, it would run the server
    workers: int  # the world size of a store that waits for workers, or 0
    launchers: int  # for a launcher, how many it needs; otherwise 0
    node_rank: int | None  # of a static launcher

    @property
    def offers_to_host(self) -> bool:
        """A c10d launcher that would do without a host gives the most nodes of its launch as `workers`."""
        return self.launchers > 0 and self.workers > 0 and self.node_rank is None and not self.host


class ReportedWait(_Listed, frozen=True):
    key: str
    since: float
    ranks: list[int]
    nodes: list[str]


# Events


class Up(_Listed, frozen=True, tag="up"):
    at: float
    node: str
    host: str


class Speaks(_Listed, frozen=True, tag="speaks"):
    """Follows Up. A registrar that cannot read this version dismisses the sidecar."""

    version: int


class Down(_Listed, frozen=True, tag="down"):
    at: float


class Joining(_Listed, frozen=True, tag="join"):
    at: float
    call: Call
    joiners: list[Joiner]


class Attaching(_Listed, frozen=True, tag="attach"):
    at: float
    attach: Attach


class Released(_Listed, frozen=True, tag="released"):
    """Their last TCP connection has closed."""

    tickets: list[int]


class Ended(_Listed, frozen=True, tag="ended"):
    """Their process is gone."""

    at: float
    how: How
    detail: str
    used: bool
    tickets: list[int]


class Parted(_Listed, frozen=True, tag="parted"):
    """What is known so far of how these end. No verdict depends on it."""

    endings: list[ProcessEnd]


class Used(_Listed, frozen=True, tag="used"):
    """A rank of this sidecar has used the space."""

    space: str


class Expired(_Listed, frozen=True, tag="expired"):
    """Its timeout has passed: refuse it, and say who is missing."""

    ticket: int


class Fact(_Listed, frozen=True, tag="fact"):
    at: float
    node: str
    kind: str  # "hook", "ipv4", "ipv6", a roster.FindingKind, or RESOLVED, which ends UNRESOLVED
    detail: str


class Waiting(_Listed, frozen=True, tag="waits"):
    """Replaces this sidecar's earlier list."""

    waits: list[ReportedWait]


class Present(_Listed, frozen=True, tag="present"):
    """A relayed sidecar's answer to a summons. Its other events may have waited at its deputy for seconds."""


# The registrar's own events. Each says nothing of a sidecar that has an entry after `position`.


class RollCall(_Listed, frozen=True, tag="roll"):
    """Summon the doubted. If it `seals`, the others in each world that was full at `position` were linked."""

    position: int
    doubted: list[str]
    seals: bool


class Vouched(_Listed, frozen=True, tag="vouched"):
    """A RollCall that seals only the worlds that became full after `since`: deputies answer in any order."""

    since: int
    position: int
    doubted: list[str]


class Absent(_Listed, frozen=True, tag="absent"):
    """These have long left a summons unanswered."""

    position: int
    sidecars: list[str]


# Verdicts


class Grant(_Listed, frozen=True, tag="grant"):
    space: str
    tickets: list[int]


class Refuse(_Listed, frozen=True, tag="refuse"):
    message: str
    tickets: list[int]


class Revoke(_Listed, frozen=True, tag="revoke"):
    """These were granted, but their space is no longer theirs: close their connections."""

    message: str
    tickets: list[int]


class Summon(_Listed, frozen=True, tag="call"):
    """Asks for any entry, as a sign of life."""


class Drop(_Listed, frozen=True, tag="drop"):
    space: str


class Dismiss(_Listed, frozen=True, tag="dismiss"):
    """This sidecar gets no more stores."""

    message: str


JournalEvent: TypeAlias = (
    Up
    | Speaks
    | Down
    | Joining
    | Attaching
    | Released
    | Ended
    | Parted
    | Used
    | Expired
    | Fact
    | Waiting
    | Present
    | RollCall
    | Vouched
    | Absent
)
JournalVerdict: TypeAlias = Grant | Refuse | Revoke | Summon | Drop | Dismiss
Entry: TypeAlias = tuple[str, list[JournalEvent]]
"""The sender's id, and its events."""

_EVENTS = {kind.__struct_config__.tag: kind for kind in get_args(JournalEvent)}
_VERDICTS = {kind.__struct_config__.tag: kind for kind in get_args(JournalVerdict)}
_read_items: Callable[[bytes], list[Any]] = Decoder(list[str | JournalEvent]).decode


def encode_entry(sender: str, events: Iterable[JournalEvent]) -> bytes:
    return wire.encode([sender, *events])


def read_sound_entry(data: bytes) -> Entry | None:
    """Read in one go, an entry costs a third of what it does item by item."""
    try:
        sender, *events = _read_items(data)
    except (DecodeError, ValueError, RecursionError):
        return None
    return (sender, events) if type(sender) is str and str not in map(type, events) else None


def read_entry(data: bytes, skipped: OnUnreadable) -> Entry:
    """What cannot be read is left out. The entry itself is kept, since its position counts."""
    if entry := read_sound_entry(data):
        return entry
    match _items(data, skipped):
        case [str(sender), *events]:
            return sender, _readable(events, _EVENTS, skipped)
        case [*_]:
            skipped(wire.Unreadable("a journal entry is unreadable: it names no sender"))
    return "", []


def read_verdicts(data: bytes, skipped: OnUnreadable) -> list[JournalVerdict]:
    return _readable(_items(data, skipped) or [], _VERDICTS, skipped)


def _items(data: bytes, skipped: OnUnreadable) -> list[Any] | None:
    try:
        return wire.convert(wire.parse(data, "a journal entry"), list, "a journal entry")
    except wire.Unreadable as error:
        skipped(error)
        return None


def _readable(items: list[Any], kinds: dict[Any, type[T]], skipped: OnUnreadable) -> list[T]:
    """Each kind is looked up here, since msgspec would analyse a union anew for each item."""
    read = []
    for item in items:
        match item:
            case [str(tag), *_] if tag in kinds:
                try:
                    read.append(wire.convert(item, kinds[tag], f"a journal's {tag!r}"))
                except wire.Unreadable as error:
                    skipped(error)
            case _:
                skipped(wire.Unreadable(f"a journal's item is of no known kind: {item!r:.80}"))
    return read
