"""The records on which the registrar's rules work."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, cast

from msgspec import Struct

from rallypoint_contracts.bundles import PodRow, read_pods, read_rows
from rallypoint_contracts.journal import Attach, Call, Function, Joining
from rallypoint_registrar import masks


@dataclass(slots=True, eq=False)
class Post:
    """What the registrar keeps for one deputy."""

    home: int
    next: int = 0  # the number of the first entry of its journal that has not arrived
    blocks: dict[str, Block] = field(default_factory=dict)  # those that are packed and still in use


@dataclass(slots=True, eq=False)
class Sidecar:
    """`since` and `heard` are the log positions of its first entry and of its latest sign of life."""

    id: str
    node: str
    since: int
    heard: int
    post: Post | None = None
    tickets: dict[int, Ticket] = field(default_factory=dict)  # all of them only after `unpack`
    callers: dict[Group, None] = field(default_factory=dict)  # these wait for a sign of its life
    claims: dict[Ticket, Call] = field(
        default_factory=dict
    )  # and so do these joins, which it is in the way of
    summoned: bool = False
    absent: bool = False

    def unpack(self) -> None:
        for block in list(self.post.blocks.values()) if self.post else ():
            if self in block.sidecars:
                block.init.unpack()

    def set_absent(self, absent: bool) -> None:
        """Keeps its tickets where the rules find them without a search."""
        self.unpack()
        self.absent = absent
        for ticket in self.tickets.values():
            if ticket in ticket.group.hosts:
                ticket.group.hosts.move_to_end(ticket, last=absent)
            if absent and ticket.init and ticket.space:
                ticket.init.gone_quiet.append(ticket)


class Register:
    """The sidecars that have come and not gone, and their deputies."""

    def __init__(self) -> None:
        self.sidecars: dict[str, Sidecar] = {}
        self.by_node: dict[str, Sidecar] = {}
        self.absent: set[str] = set()
        self.posts: dict[int, Post] = {}

    def post(self, home: int) -> Post:
        return self.posts.get(home) or self.posts.setdefault(home, Post(home))


# A Struct, since there is one for each rank and it is made in a fraction of a dataclass's time.
class Ticket(Struct, eq=False):
    """One request. It is held until it has a space, and then connected until it is released."""

    id: int
    sidecar: Sidecar
    group: Group
    node: str
    at: float
    family: str
    pid: int
    position: int
    rank: int = -1
    init: Init | None = None
    attach: Attach | None = None
    space: Space | None = None
    rival: Ticket | None = None  # whose life it waits to hear of
    released: bool = False
    ended: bool = False

    def __str__(self) -> str:
        return f"pid {self.pid} on {self.node}"


@dataclass(slots=True, eq=False)
class Block:
    """Many pods' joins of one init, packed: they have no tickets until a rule needs a single one.

    Sets of ranks are masks. `rows`, `pods` and `numbers` are the unread parts of a bundles.Joined.
    """

    name: str
    post: Post
    group: Group
    init: Init
    position: int  # of its first row
    sidecars: list[Sidecar]
    ranks: int
    rows: bytes
    pods: bytes
    numbers: bytes
    released: int = 0
    ended: int = 0

    def unpack(self) -> dict[int, Ticket]:
        """Its tickets by rank, as they would be had they never been packed."""
        init, space, tickets = self.init, self.init.space, {}
        released, ended = set(masks.ranks_in(self.released)), set(masks.ranks_in(self.ended))
        for index, (sidecar, (_, row)) in enumerate(zip(self.sidecars, read_rows(self.rows), strict=True)):
            joining, position = cast(Joining, row), self.position + index
            origin, known = (sidecar, self.group, joining.call.node, joining.at), sidecar.tickets
            disordered = any(one.position > position for one in known.values())
            for joiner in joining.joiners:
                rank = joiner.rank
                ticket = Ticket(joiner.ticket, *origin, joiner.family, joiner.pid, position, rank, init)
                ticket.space, ticket.released, ticket.ended = space, rank in released, rank in ended
                tickets[rank] = ticket
                if not (ticket.released and ticket.ended):
                    known[ticket.id] = ticket
            if disordered:
                sidecar.tickets = dict(sorted(known.items(), key=lambda item: item[1].position > position))
        if space:
            space.blocks.discard(self)
            space.tickets.update(ticket for ticket in tickets.values() if not ticket.released)
        self.post.blocks.pop(self.name, None)
        return tickets


@dataclass(slots=True, eq=False)
class Seats:
    """Tickets by rank, in the order in which they came. Asking for a packed one unpacks the whole init."""

    held: dict[int | Block, Ticket | Block] = field(default_factory=dict)  # a block is its own key
    packed: int = 0  # the mask of the ranks that blocks hold here
    singles: set[int] = field(default_factory=set)  # the other ranks
    packed_count: int = 0

    def __len__(self) -> int:
        return len(self.singles) + self.packed_count

    def __contains__(self, rank: int) -> bool:
        return rank in self.singles or (self.packed_count > 0 and self._is_packed(rank))

    def __setitem__(self, rank: int, ticket: Ticket) -> None:
        if self.packed and self._is_packed(rank):
            self.tickets()
        self.held[rank] = ticket
        self.singles.add(rank)

    def __delitem__(self, rank: int) -> None:
        del self.held[rank]
        self.singles.remove(rank)

    def get(self, rank: int) -> Ticket | None:
        held = self.tickets() if self.packed and self._is_packed(rank) else self.held
        return cast("Ticket | None", held.get(rank))

    def tickets(self) -> dict[int, Ticket]:
        if self.packed:
            self.blocks()[0].init.unpack()
        return cast(dict[int, Ticket], self.held)

    def values(self) -> Collection[Ticket]:
        return self.tickets().values()

    def copy(self) -> Seats:
        return Seats(dict(self.held), self.packed, set(self.singles), self.packed_count)

    def blocks(self) -> list[Block]:
        return [one for one in self.held.values() if isinstance(one, Block)] if self.packed else []

    def loose(self) -> list[Ticket]:
        return [one for one in self.held.values() if isinstance(one, Ticket)]

    def sidecars(self) -> Iterator[Sidecar]:
        """Some more than once. A block names them all, though some may have left."""
        held = self.held.values()
        return chain.from_iterable(one.sidecars if isinstance(one, Block) else (one.sidecar,) for one in held)

    def pod_rows(self, absent_too: bool) -> Iterator[PodRow]:
        for one in self.held.values():
            if isinstance(one, Block):
                yield from read_pods(one.pods)  # an absent sidecar is never packed
            elif absent_too or not one.sidecar.absent:
                yield one.node, one.at, one.rank, 1

    def overlaps(self, ranks: int) -> bool:
        if len(self.singles) < ranks.bit_count():
            return bool(ranks & (self.packed | masks.of_ranks(self.singles)))
        return bool(ranks & self.packed) or not self.singles.isdisjoint(masks.ranks_in(ranks))

    def add_block(self, block: Block) -> None:
        self.held[block] = block
        self.packed |= block.ranks
        self.packed_count += block.ranks.bit_count()

    def leave(self, block: Block, ranks: int) -> None:
        self.packed_count -= (self.packed & ranks).bit_count()
        self.packed &= ~ranks
        if not self.packed & block.ranks:
            self.held.pop(block, None)

    def expand(self, tickets: dict[Block, dict[int, Ticket]]) -> None:
        here, earlier = set(masks.ranks_in(self.packed)), self.held
        self.held, self.packed, self.packed_count = {}, 0, 0
        self.singles |= here
        for key, one in earlier.items():
            if isinstance(one, Block):
                self.held.update((rank, ticket) for rank, ticket in tickets[one].items() if rank in here)
            else:
                self.held[key] = one

    def _is_packed(self, rank: int) -> bool:
        return 0 <= rank < self.packed.bit_length() and bool(self.packed >> rank & 1)


@dataclass(slots=True, eq=False)
class Space:
    name: str
    tickets: set[Ticket] = field(default_factory=set)
    blocks: set[Block] = field(default_factory=set)
    users: set[str] = field(default_factory=set)  # the sidecars of ranks that have used it
    sealed_by: set[Function] = field(default_factory=set)
    arrivals: int = 0  # what a stock server's `init/` counter would say
    node_ranks: dict[int, Ticket] = field(default_factory=dict)
    complete_at: float | None = None
    stragglers: list[Ticket] = field(default_factory=list)  # of dismissed sidecars, which may still run

    @property
    def connected(self) -> bool:
        return bool(self.tickets or self.blocks)


@dataclass(slots=True, eq=False)
class Init:
    """One init. Once it is sealed, each of its ranks is present, vacant (it died unused) or neither."""

    function: Function
    port: int
    world: int
    first_at: float
    seats: Seats = field(default_factory=Seats)
    expired: set[int] = field(default_factory=set)
    timeout_message: str | None = None
    full_since: int = 0  # a position
    checks: int = 0  # of its links, since it became full
    unheard: list[Sidecar] = field(default_factory=list)  # summoned before its seal
    sealed_at: float | None = None
    space: Space | None = None
    present: Seats = field(default_factory=Seats)
    vacant: set[int] = field(default_factory=set)
    gone_quiet: list[Ticket] = field(default_factory=list)

    def unpack(self) -> None:
        if tickets := {block: block.unpack() for block in self.seats.blocks()}:
            self.seats.expand(tickets)
            self.present.expand(tickets)

    def witness(self) -> Ticket:
        """The member to ask whether a sealed world lives: an absent one, if there is any."""
        quiet = self.gone_quiet
        while quiet and not (quiet[-1].sidecar.absent and self.present.get(quiet[-1].rank) is quiet[-1]):
            quiet.pop()
        return quiet[-1] if quiet else next(reversed(self.present.tickets().values()))

    @property
    def takes_replacements(self) -> bool:
        return bool(self.present) and len(self.present) + len(self.vacant) == self.world

    def missing(self) -> int:
        """A mask."""
        seated = [ticket.rank for ticket in self.seats.loose() if not ticket.sidecar.absent]
        return ((1 << self.world) - 1) & ~(self.seats.packed | masks.of_ranks([*seated, *self.expired]))


class GroupKey(NamedTuple):
    launch: str
    scope: str
    port: int
    of_launchers: bool = False


@dataclass(slots=True, eq=False)
class Group:
    """All that would meet at one stock server. Dicts stand for sets where order must survive a replay."""

    key: GroupKey
    standing: bool = False  # its space stays while nobody uses it
    current: Space | None = None
    hosts: OrderedDict[Ticket, None] = field(default_factory=OrderedDict)  # absent ones last
    attaching: dict[Ticket, None] = field(default_factory=dict)
    gathering: dict[Ticket, None] = field(default_factory=dict)  # hosts that wait for their workers
    pending: dict[Function, Init] = field(default_factory=dict)
    sealed: dict[Function, Init] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class OpenLaunch:
    launchers: Group
    groups: dict[Group, None] = field(default_factory=dict)
