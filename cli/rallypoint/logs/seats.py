"""Says whose a pod's lines are, and which pods are worth reading. No I/O.

A seat is the node that a pod plays, such as worker-3. Under InPlace it changes, and the pod's log says when.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from rallypoint_contracts.status import JobStatus
from rallypoint_operator.diagnosis.text import epoch
from rallypoint_operator.lifecycle.in_place import LISTED
from rallypoint_operator.worker_env import Role, node_name

Seat = tuple[str, int]
_TAKES_SEAT = re.compile(r"rallypoint: attempt [0-9]+ starts here, as node ([0-9]{1,6}) of [0-9]+$")
# As torchrun's --tee marks a local rank, and PyTorch's tracebacks a global one.
_MARKED = re.compile(r"\[(default|rank)([0-9]{1,9})\]:")


@dataclass(frozen=True)
class LoggedPod:
    name: str
    uid: str
    slot: Seat
    """Its role and its own index."""
    attempt: int
    containers: tuple[str, ...]
    started: bool
    ended: bool
    indexed: bool = True
    """False for an injected pod whose controller numbers none."""


@dataclass(frozen=True)
class Seating:
    roles: Sequence[Role] = ()
    """Empty for an injected workload, whose ranks are dealt by others."""
    status: JobStatus = field(default_factory=JobStatus)

    def seats(self) -> Iterator[Seat]:
        return ((role.name, index) for role in self.roles for index in range(role.nodes))

    def ranks_of(self, seat: Seat) -> range | None:
        first = 0
        for role in self.roles:
            if role.name == seat[0] and seat[1] < role.nodes:
                return range(
                    first + seat[1] * role.procs_per_node, first + (seat[1] + 1) * role.procs_per_node
                )
            first += role.nodes * role.procs_per_node
        return None

    def seat_of_rank(self, rank: int) -> Seat | None:
        for role in self.roles:
            if rank < role.nodes * role.procs_per_node:
                return role.name, rank // role.procs_per_node
            rank -= role.nodes * role.procs_per_node
        return None

    def seat_of_node(self, number: int) -> Seat | None:
        for role in self.roles:
            if number < role.nodes:
                return role.name, number
            number -= role.nodes
        return None

    @property
    def ranks_are_as_declared(self) -> bool:
        """Not if the launcher starts another number of them, or a failed job's size has been edited."""
        total = sum(role.nodes * role.procs_per_node for role in self.roles)
        shrunk = self.status.get("inPlace", {}).get("nodes", 0) * self.roles[0].procs_per_node if total else 0
        return bool(total) and (
            "ranks" not in self.status or self.status["ranks"]["expected"] in (total, shrunk)
        )

    @property
    def may_move(self) -> bool:
        return "inPlace" in self.status

    @property
    def lists_all_moves(self) -> bool:
        return len(self.status.get("inPlace", {}).get("moved", ())) < LISTED

    def present_seat(self, pod: LoggedPod) -> Seat | None:
        """None for a spare, and where the status does not say."""
        if not self.may_move:
            return pod.slot if pod.indexed else None
        in_place = self.status["inPlace"]
        moved = {
            one["pod"]: self.seat_of_rank(int(one["ranks"].split("-")[0]))
            for one in in_place.get("moved", ())
        }
        if pod.name in moved:
            return moved[pod.name]
        seated = len(self.roles) > 1 or pod.slot[1] < in_place.get("nodes", self.roles[0].nodes)
        return pod.slot if seated and self.lists_all_moves and pod.slot not in moved.values() else None

    def order(self, slot: Seat) -> tuple[int, Seat]:
        roles = [role.name for role in self.roles]
        return roles.index(slot[0]) if slot[0] in roles else len(roles), slot


@dataclass(frozen=True)
class LogFilter:
    """Everything, if both are empty."""

    ranks: Collection[int] = ()
    nodes: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.ranks or self.nodes)

    def covers(self, seat: Seat, seating: Seating) -> bool:
        held = seating.ranks_of(seat) or ()
        return not self or node_name(*seat) in self.nodes or any(rank in held for rank in self.ranks)

    def may_be_in(self, pod: LoggedPod, seating: Seating) -> bool:
        seats = filter(None, [pod.slot, seating.present_seat(pod)])
        return not seating.lists_all_moves or any(self.covers(seat, seating) for seat in seats)


def followed(pods: Sequence[LoggedPod], seating: Seating, limit: int) -> list[LoggedPod]:
    """Those of the first seats and of the last, which is where programs usually report."""
    places = {pod.uid: seating.present_seat(pod) or pod.slot for pod in pods}
    seats = sorted(set(places.values()), key=seating.order)
    real = [seat for seat in seats if seating.ranks_of(seat)] or seats
    kept = set(seats if len(seats) <= limit else [*real[: max(limit - 1, 1)], *real[-1:]][:limit])
    return [pod for pod in pods if places[pod.uid] in kept]


class LineLabeller:
    """For the lines of one container, in order."""

    def __init__(self, pod: LoggedPod, seating: Seating, wanted: LogFilter, from_the_start: bool) -> None:
        self._pod, self._seating, self._wanted = pod, seating, wanted
        self._seat = pod.slot if from_the_start and pod.indexed else seating.present_seat(pod)
        # A tail may begin in an earlier attempt, in which the pod had another seat.
        restarted = seating.may_move and not from_the_start and seating.status.get("attempt") != pod.attempt
        self._known_from = epoch(seating.status.get("launchTime", "1970-01-01T00:00:00Z")) if restarted else 0

    def label(self, text: str, time: float, by_rank: bool = True) -> str | None:
        """None if the line is not wanted."""
        if self._seating.roles and (taken := _TAKES_SEAT.search(text)):
            self._seat, self._known_from = self._seating.seat_of_node(int(taken[1])), 0
        if (seat := self._seat) is None or time < self._known_from:
            is_wanted = self._wanted.covers(seat or self._pod.slot, self._seating)
            return self._pod.name if is_wanted else None
        if not self._wanted.covers(seat, self._seating):
            return None
        if not by_rank:
            return node_name(*seat)
        if (ranks := self._seating.ranks_of(seat)) is None:
            return self._pod.name if self._seating.roles else node_name(*seat)
        if (rank := _writer(text, ranks)) is None:
            return f"ranks {ranks[0]}-{ranks[-1]}"
        is_wanted = (
            not self._wanted.ranks or rank in self._wanted.ranks or node_name(*seat) in self._wanted.nodes
        )
        return f"rank {rank}" if is_wanted else None


def _writer(text: str, ranks: range) -> int | None:
    if len(ranks) == 1:
        return ranks[0]
    if (marked := _MARKED.match(text)) is None:
        return None
    rank = int(marked[2]) + (ranks[0] if marked[1] == "default" else 0)
    return rank if rank in ranks else None
