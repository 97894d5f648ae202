"""The records on which the registrar's rules work."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from rallypoint_contracts.journal import Attach, Call, Function


@dataclass(slots=True, eq=False)
class Sidecar:
    """`since` and `heard` are the log positions of its first and its latest entry."""

    id: str
    node: str
    since: int
    heard: int
    tickets: dict[int, Ticket] = field(default_factory=dict)
    used_spaces: set[str] = field(default_factory=set)
    callers: dict[Group, None] = field(default_factory=dict)  # these wait for a sign of its life
    claims: dict[Ticket, Call] = field(
        default_factory=dict
    )  # and so do these joins, which it is in the way of
    summoned: bool = False
    absent: bool = False

    def set_absent(self, absent: bool) -> None:
        """Keeps its tickets where the rules find them without a search."""
        self.absent = absent
        for ticket in self.tickets.values():
            if ticket in ticket.group.hosts:
                ticket.group.hosts.move_to_end(ticket, last=absent)
            if absent and ticket.init and ticket.space:
                ticket.init.gone_quiet.append(ticket)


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
class Space:
    name: str
    tickets: set[Ticket] = field(default_factory=set)
    sealed_by: set[Function] = field(default_factory=set)
    arrivals: int = 0  # what a stock server's `init/` counter would say
    node_ranks: dict[int, Ticket] = field(default_factory=dict)
    complete_at: float | None = None
    stragglers: list[Ticket] = field(default_factory=list)  # of dismissed sidecars, which may still run


@dataclass(slots=True, eq=False)
class Init:
    """One init. Once it is sealed, each of its ranks is present, vacant (it died unused) or neither."""

    function: Function
    port: int
    world: int
    first_at: float
    seats: dict[int, Ticket] = field(default_factory=dict)
    expired: set[int] = field(default_factory=set)
    timeout_message: str | None = None
    full_since: int = 0  # a position
    checks: int = 0  # of its links, since it became full
    unheard: list[Sidecar] = field(default_factory=list)  # summoned before its seal
    sealed_at: float | None = None
    space: Space | None = None
    present: dict[int, Ticket] = field(default_factory=dict)
    vacant: set[int] = field(default_factory=set)
    gone_quiet: list[Ticket] = field(default_factory=list)

    def witness(self) -> Ticket:
        """The member to ask whether a sealed world lives: an absent one, if there is any."""
        quiet = self.gone_quiet
        while quiet and not (quiet[-1].sidecar.absent and self.present.get(quiet[-1].rank) is quiet[-1]):
            quiet.pop()
        return quiet[-1] if quiet else next(reversed(self.present.values()))

    @property
    def takes_replacements(self) -> bool:
        return bool(self.present) and len(self.present) + len(self.vacant) == self.world

    def missing(self) -> set[int]:
        seated = (rank for rank, ticket in self.seats.items() if not ticket.sidecar.absent)
        return set(range(self.world)).difference(seated, self.expired)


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
