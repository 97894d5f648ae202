"""What follows when a ticket or a whole sidecar goes, and when a sidecar that others wait for is heard of."""

from collections.abc import Iterable, Sequence

from rallypoint_contracts.journal import Refuse, Revoke
from rallypoint_registrar import refusals
from rallypoint_registrar.attaches import Attaches
from rallypoint_registrar.joins import Joins
from rallypoint_registrar.seals import Seals
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Group, Sidecar, Space, Ticket

# A displaced pod may come back and read before it hears that it was displaced, so its spaces stay on.
KEPT_SPACES = 4


class Departures:
    def __init__(self, spaces: Spaces, attaches: Attaches, seals: Seals, joins: Joins) -> None:
        self._spaces, self._attaches, self._seals, self._joins = spaces, attaches, seals, joins
        self._kept: dict[Space, list[Ticket]] = {}

    def release(self, ticket: Ticket) -> Group:
        """Its last connection has closed."""
        ticket.released = True
        if ticket.space is None:
            self._spaces.withdraw(ticket)
            return ticket.group
        _leave(ticket)
        self._spaces.release(ticket, ticket.space)
        if ticket.ended or ticket.init is None:
            del ticket.sidecar.tickets[ticket.id]
        return ticket.group

    def end(self, ticket: Ticket, used: bool | None = None) -> Group:
        """Its process is gone. Unless told whether that used the store, goes by the whole sidecar."""
        ticket.ended = True
        if ticket.space is None:
            self._spaces.withdraw(ticket)
            return ticket.group
        _leave(ticket)
        used = ticket.sidecar.id in ticket.space.users if used is None else used
        if ticket.init is not None and not used:
            ticket.init.vacant.add(ticket.rank)
        if ticket.released:
            del ticket.sidecar.tickets[ticket.id]
        return ticket.group

    def end_all(self, sidecar: Sidecar) -> None:
        tickets = list(sidecar.tickets.values())
        for ticket in tickets:
            if not ticket.ended:
                self.end(ticket)
            if ticket.space and not ticket.released:
                self.release(ticket)
        self.revisit(ticket.group for ticket in tickets)
        self.recall([sidecar])

    def displace(self) -> None:
        """All at once, so that what waits for them is looked at once. They may still ask for other stores."""
        liveness = self._spaces.liveness
        while sidecars := list(liveness.displaced):
            liveness.displaced.clear()
            tickets = [ticket for one in sidecars for ticket in one.tickets.values() if not ticket.ended]
            groups = [self._take_away(ticket) for ticket in tickets]
            while len(self._kept) > KEPT_SPACES:
                oldest = self._kept.pop(next(iter(self._kept)))
                groups += [self.release(ticket) for ticket in oldest if not ticket.released]
            self.revisit(groups)
            self.recall(sidecars)

    def _take_away(self, ticket: Ticket) -> Group:
        told = self._spaces.verdicts[ticket.sidecar.id]
        told.append((Revoke if ticket.space else Refuse)(refusals.DISPLACED, [ticket.id]))
        if ticket.space:
            self._kept.setdefault(ticket.space, []).append(ticket)
        return self.end(ticket)

    def recall(self, sidecars: Sequence[Sidecar]) -> None:
        """Look again at all that waited to hear of them."""
        callers: dict[Group, None] = {}
        for sidecar in sidecars:
            callers |= sidecar.callers
            claims, sidecar.callers, sidecar.claims = sidecar.claims, {}, {}
            self._joins.reconsider(claims)
        for group in callers:
            self._joins.fill_vacancies(group)
            self._seals.seal_if_heard(group)
            self._attaches.settle(group)

    def revisit(self, groups: Iterable[Group]) -> None:
        for group in dict.fromkeys(groups):
            self._joins.fill_vacancies(group)
            self._spaces.tidy(group)


def _leave(ticket: Ticket) -> None:
    ticket.group.hosts.pop(ticket, None)
    if ticket.init is not None and ticket.init.present.get(ticket.rank) is ticket:
        del ticket.init.present[ticket.rank]
