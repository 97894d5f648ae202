"""The rules for inits: hold each until its whole world is there, then seal it. Work per rank is constant."""

from collections.abc import Sequence

from rallypoint_contracts.journal import Call, Joiner, Refuse
from rallypoint_registrar import refusals
from rallypoint_registrar.attaches import Attaches
from rallypoint_registrar.census import Census
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Group, GroupKey, Init, Sidecar, Ticket


def _seat(ticket: Ticket, pending: Init) -> None:
    pending.seats[ticket.rank] = ticket.sidecar.tickets[ticket.id] = ticket
    ticket.init, pending.timeout_message = pending, None
    if pending.expired:
        pending.expired.discard(ticket.rank)
    if ticket.group.current is not None:
        ticket.group.current.arrivals += 1


class Joins:
    def __init__(self, spaces: Spaces, attaches: Attaches, census: Census) -> None:
        self._spaces, self._attaches, self._census = spaces, attaches, census

    def arrive(self, sidecar: Sidecar, at: float, call: Call, joiners: Sequence[Joiner]) -> None:
        group = self._spaces.group(GroupKey(call.launch, call.scope, call.port), call.standing)
        if group is None:
            refused = [joiner.ticket for joiner in joiners]
            self._spaces.verdicts[sidecar.id].append(Refuse(refusals.LAUNCH_CLOSED, refused))
            return
        self._census.arrived(at)
        node, function, world = call.node, call.function, call.world
        for joiner in joiners:
            pending, rank = group.pending.get(function), joiner.rank
            ticket = Ticket(joiner.ticket, sidecar, group, node, at, joiner.family, joiner.pid, rank)
            # Nearly every rank of a large job is neither the first, the last, the host, nor in any dispute.
            if (
                pending is not None
                and 0 < rank < world == pending.world > len(pending.seats) + 1
                and rank not in pending.seats
                and function not in group.sealed
            ):
                _seat(ticket, pending)
            elif self._admissible(ticket, call):
                self._hold(ticket, call)
        self._attaches.gather(group)
        self._spaces.tidy(group)

    def fill_vacancies(self, group: Group) -> None:
        """Give the seats of ranks that died without using the store to their replacements."""
        for function, pending in list(group.pending.items()):
            sealed = group.sealed.get(function)
            if sealed and sealed.vacant and sealed.takes_replacements:
                for rank in sorted(sealed.vacant.intersection(pending.seats)):
                    self._replace(pending.seats[rank], pending.world, sealed)

    def expire(self, ticket: Ticket, pending: Init) -> None:
        # All ranks time out together, and naming the missing ones takes a pass over the world.
        message = pending.timeout_message = pending.timeout_message or refusals.join_timeout(pending)
        pending.expired.add(ticket.rank)
        self._census.refused(refusals.error("timeout", message, ticket))
        self._spaces.refuse(ticket, message)

    def _admissible(self, ticket: Ticket, call: Call) -> bool:
        rank, group = ticket.rank, ticket.group
        pending, sealed = group.pending.get(call.function), group.sealed.get(call.function)
        rival = pending.seats.get(rank) if pending else None
        if (
            rival is None
            and sealed
            and (seated := sealed.present.get(rank))
            and seated.family != ticket.family
        ):
            rival = seated
        if not 0 <= rank < call.world:
            error = refusals.out_of_range(ticket, call.world)
        elif rival is not None:
            error = refusals.duplicate(ticket, call.world, rival)
        elif pending and pending.world != call.world:
            error = refusals.world_size(ticket, call.world, pending)
        else:
            return True
        self._census.refused(error)
        self._spaces.refuse(ticket, error["message"])
        return False

    def _hold(self, ticket: Ticket, call: Call) -> None:
        group = ticket.group
        sealed = group.sealed.get(call.function)
        if sealed and ticket.rank in sealed.vacant and self._replace(ticket, call.world, sealed):
            return
        pending = group.pending.get(call.function)
        if pending is None:
            pending = group.pending[call.function] = Init(call.function, call.port, call.world, ticket.at)
            if launch := self._spaces.launches.get(call.launch):
                self._attaches.settle(launch.launchers)
        _seat(ticket, pending)
        if ticket.rank == 0 and not group.standing:
            if not group.hosts:
                self._spaces.open(group, ticket.sidecar)
            group.hosts[ticket] = None
        if len(pending.seats) == pending.world:
            self._seal(group, pending, ticket.sidecar)
        if ticket.rank == 0:
            self._attaches.settle(group)

    def _seal(self, group: Group, pending: Init, last: Sidecar) -> None:
        space = group.current
        if space is None or pending.function in space.sealed_by:
            space = self._spaces.open(group, last)
        space.sealed_by.add(pending.function)
        pending.space, pending.sealed_at, pending.present = space, self._census.now, dict(pending.seats)
        group.sealed[pending.function] = group.pending.pop(pending.function)
        self._spaces.grant(pending.seats.values(), space)
        self._census.sealed(pending)

    def _replace(self, ticket: Ticket, world: int, sealed: Init) -> bool:
        group, space = ticket.group, sealed.space
        if space is None or world != sealed.world or not sealed.takes_replacements:
            return False
        witness = next(reversed(sealed.present.values()))
        if not self._spaces.is_alive(witness.sidecar, ticket.sidecar, group):
            return False
        self._spaces.withdraw(ticket)
        ticket.sidecar.tickets[ticket.id] = sealed.seats[ticket.rank] = sealed.present[ticket.rank] = ticket
        ticket.init = sealed
        sealed.vacant.remove(ticket.rank)
        self._spaces.grant([ticket], space)
        self._census.replaced(ticket.rank)
        if ticket.rank == 0 and not group.standing:
            self._spaces.make_current(group, space)
            group.hosts[ticket] = None
            self._attaches.settle(group)
        return True
