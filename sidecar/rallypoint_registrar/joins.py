"""The rules for inits: hold each until its whole world is there."""

from collections.abc import Mapping, Sequence

from rallypoint_contracts.journal import Call, Joiner, Refuse
from rallypoint_registrar import masks, refusals
from rallypoint_registrar.attaches import Attaches
from rallypoint_registrar.census import Census
from rallypoint_registrar.seals import Seals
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
    def __init__(self, spaces: Spaces, attaches: Attaches, seals: Seals, census: Census) -> None:
        self._spaces, self._attaches, self._seals, self._census = spaces, attaches, seals, census
        self._liveness = spaces.liveness

    def arrive(self, sidecar: Sidecar, at: float, call: Call, joiners: Sequence[Joiner]) -> None:
        if not call.launch or call.launch in self._spaces.launches:
            self._census.arrived(at)
        self._admit(sidecar, at, call, joiners, self._liveness.position)

    def reconsider(self, claims: Mapping[Ticket, Call]) -> None:
        """For joins whose rival has answered, or has gone."""
        for claim, call in claims.items():
            if claim.sidecar.summoned:
                claim.sidecar.claims[claim] = call  # it may itself have died meanwhile
            elif claim.sidecar.tickets.pop(claim.id, None):
                claim.sidecar.unpack()
                joiner = Joiner(claim.id, claim.rank, claim.family, claim.pid)
                self._admit(claim.sidecar, claim.at, call, [joiner], claim.position)

    def _admit(
        self, sidecar: Sidecar, at: float, call: Call, joiners: Sequence[Joiner], position: int
    ) -> None:
        group = self._spaces.group(GroupKey(call.launch, call.scope, call.port), call.standing)
        if group is None:
            refused = [joiner.ticket for joiner in joiners]
            self._spaces.verdicts[sidecar.id].append(Refuse(refusals.LAUNCH_CLOSED, refused))
            return
        node, function, world = call.node, call.function, call.world
        for joiner in joiners:
            pending, rank = group.pending.get(function), joiner.rank
            ticket = Ticket(
                joiner.ticket, sidecar, group, node, at, joiner.family, joiner.pid, position, rank
            )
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
            if not (sealed and sealed.vacant and sealed.takes_replacements):
                continue
            if not self._awaits_answer(sealed.witness().sidecar, group):
                seats = pending.seats.tickets()
                for rank in sorted(sealed.vacant.intersection(seats)):
                    self._replace(seats[rank], pending.world, sealed)

    def expire(self, ticket: Ticket, pending: Init) -> None:
        # All ranks time out together, and naming the missing ones takes a pass over the world.
        if pending.timeout_message is None:
            missing = set(masks.ranks_in(pending.missing())) or {
                one.rank for one in pending.seats.values() if one.sidecar.summoned
            }
            if not missing and len(pending.seats) == pending.world:
                self._seals.seal(
                    ticket.group, pending, ticket.sidecar
                )  # only the check of the links was left
                return
            pending.timeout_message = refusals.join_timeout(pending, missing)
        message = pending.timeout_message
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
        of_another_size = pending.seats.values() if pending and pending.world != call.world else ()
        obstacle = rival or next(iter(of_another_size), None)
        if not 0 <= rank < call.world:
            error = refusals.out_of_range(ticket, call.world)
        elif not obstacle:
            return True
        elif not self._liveness.keeps_place(obstacle.sidecar, ticket, of_another_size):
            ticket.sidecar.tickets[ticket.id], ticket.rival = ticket, obstacle
            obstacle.sidecar.claims[ticket] = call
            return False
        elif rival is not None:
            error = refusals.duplicate(ticket, call.world, rival)
        else:
            error = refusals.world_size(ticket, call.world, group.pending[call.function])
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
            self._seals.complete(group, pending, ticket.sidecar)
        if ticket.rank == 0:
            self._attaches.settle(group)

    def _awaits_answer(self, sidecar: Sidecar, group: Group) -> bool:
        if not (self._liveness.checks_links and sidecar.summoned):
            return False
        sidecar.callers[group] = None
        return True

    def _replace(self, ticket: Ticket, world: int, sealed: Init) -> bool:
        group, space = ticket.group, sealed.space
        if space is None or world != sealed.world or not sealed.takes_replacements:
            return False
        if self._awaits_answer(ticket.sidecar, group):
            return False
        since = self._liveness.arrival_of(ticket, unchecked=ticket.sidecar.since)
        if not self._liveness.has_spoken(sealed.witness().sidecar, since, group):
            return False
        ticket.sidecar.unpack()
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
