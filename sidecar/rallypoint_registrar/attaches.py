"""The rules for every store that is not made for an init: launchers, direct clients, dynamic RPC."""

from rallypoint_contracts.journal import Attach, Refuse
from rallypoint_registrar import refusals
from rallypoint_registrar.census import Census
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Group, GroupKey, Sidecar, Space, Ticket


def _offers(ticket: Ticket) -> bool:
    return ticket.attach is not None and ticket.attach.offers_to_host


class Attaches:
    def __init__(self, spaces: Spaces, census: Census) -> None:
        self._spaces, self._census = spaces, census

    def arrive(self, sidecar: Sidecar, at: float, attach: Attach) -> None:
        group = self._group(attach)
        if group is None:
            self._spaces.verdicts[sidecar.id].append(Refuse(refusals.LAUNCH_CLOSED, [attach.ticket]))
            return
        position = self._spaces.liveness.position
        ticket = Ticket(
            attach.ticket, sidecar, group, attach.node, at, attach.family, attach.pid, position, attach=attach
        )
        sidecar.tickets[ticket.id] = ticket
        group.attaching[ticket] = None
        if attach.launchers:
            self._census.arrived(at)
        if attach.host and not group.standing and not group.hosts:
            self.settle(group)
        else:
            self._consider(ticket, attach)
            self.gather(group)

    def settle(self, group: Group) -> None:
        """Look again at every held attach: hosts first, since the others wait for one."""
        held = [(ticket, ticket.attach) for ticket in group.attaching if ticket.attach]
        for ticket, attach in sorted(held, key=lambda pair: not pair[1].host):
            self._consider(ticket, attach)
        self.gather(group)

    def gather(self, group: Group) -> None:
        """Let hosts go on whose workers have all arrived, and launchers once none is left to host."""
        last = next(reversed(group.attaching), None)
        if last and last.attach:
            self._do_without_host(last, last.attach.workers)
        for host in list(group.gathering):
            if host.attach and group.current and group.current.arrivals >= host.attach.workers:
                del group.gathering[host]
                self._grant(host, host.attach, group.current)

    def expire(self, ticket: Ticket) -> None:
        """On stock PyTorch it would fail now. So an elastic launch starts with those that are there."""
        if ticket.attach and _offers(ticket) and not self._is_hosted_elsewhere(ticket.group):
            self._do_without_host(ticket, ticket.attach.launchers)
        if ticket.space is None:
            message = refusals.attach_timeout(ticket, ticket.group)
            if ticket.group.key.of_launchers:
                self._census.refused(refusals.error("timeout", message, ticket))
            self._spaces.refuse(ticket, message)
            ticket.ended = True

    def _do_without_host(self, ticket: Ticket, quorum: int) -> None:
        """Those that offer become the hosts together, so that the launch outlives any one of them."""
        group = ticket.group
        if group.hosts or not _offers(ticket) or len(group.attaching) < quorum:
            return
        present = [one for one in group.attaching if _offers(one) and not one.sidecar.absent]
        if len(present) >= quorum and not ticket.sidecar.absent:
            self._spaces.open(group, ticket.sidecar)
            group.hosts[ticket] = None
            self.settle(group)

    def _is_hosted_elsewhere(self, group: Group) -> bool:
        """A host that knows the endpoint by another address would train beside these launchers."""
        others = (one for key, one in self._spaces.groups.items() if key.port == group.key.port)
        return any(one.key.of_launchers and not all(map(_offers, one.hosts)) for one in others)

    def _group(self, attach: Attach) -> Group | None:
        if attach.launchers:
            return self._spaces.group(GroupKey("", attach.scope, attach.port, of_launchers=True), False)
        launchers = self._spaces.groups.get(GroupKey("", attach.scope, attach.port, of_launchers=True))
        if not attach.launch and launchers and launchers.current and launchers.current.node_ranks:
            # An outsider would reach a static launcher's server, and so share the keys of its workers.
            return self._spaces.group(GroupKey(launchers.current.name, "", attach.port), True)
        return self._spaces.group(GroupKey(attach.launch, attach.scope, attach.port), attach.standing)

    def _consider(self, ticket: Ticket, attach: Attach) -> None:
        group, spaces = ticket.group, self._spaces
        host = next(iter(group.hosts), None)
        hosting = attach.host and not group.standing and (host is None or host.family == ticket.family)
        if hosting and host is None:
            spaces.open(group, ticket.sidecar)
        elif not group.standing and not (host and self._host_lives(host, ticket, attach)):
            return
        space = group.current or spaces.open(group, ticket.sidecar)
        if attach.node_rank is not None and not self._seat_launcher(ticket, attach.node_rank, space):
            return
        del group.attaching[ticket]
        space.arrivals += attach.workers > 0
        if hosting:
            group.hosts[ticket] = group.gathering[ticket] = None
            return
        if attach.offers_to_host and host and _offers(host):
            group.hosts[ticket] = None
        self._grant(ticket, attach, space)

    def _host_lives(self, host: Ticket, ticket: Ticket, attach: Attach) -> bool:
        """Only another host claims its place. A client must just not get the keys of earlier pods."""
        liveness, since = self._spaces.liveness, ticket.sidecar.since
        group, among_equals = ticket.group, attach.offers_to_host and _offers(host)
        # Launchers too few for a launch of their own can only be joining this one.
        if attach.host or (among_equals and len(group.attaching) >= attach.launchers):
            return liveness.keeps_place(host.sidecar, ticket, group.hosts, unchecked=since)
        return liveness.has_spoken(
            host.sidecar, liveness.arrival_of(ticket, since) if among_equals else since, group
        )

    def _seat_launcher(self, ticket: Ticket, node_rank: int, space: Space) -> bool:
        earlier = space.node_ranks.get(node_rank)
        if earlier is not None and earlier.family != ticket.family:
            if not (earlier.ended or earlier.released):
                if self._spaces.liveness.keeps_place(earlier.sidecar, ticket):
                    error = refusals.duplicate(ticket, 0, earlier)
                    self._census.refused(error)
                    self._spaces.refuse(ticket, error["message"])
                return False
            if self._is_ending(space):
                return False
        space.node_ranks[node_rank] = ticket
        return True

    def _is_ending(self, space: Space) -> bool:
        """Whether a launch's workers have broken up and no others have come.

        Then a node's second launcher is either the first of the next launch, or early for a restart.
        """
        groups = self._spaces.launches[space.name].groups
        broken = any(not sealed.takes_replacements for group in groups for sealed in group.sealed.values())
        return broken and not any(group.pending for group in groups)

    def _grant(self, ticket: Ticket, attach: Attach, space: Space) -> None:
        self._spaces.grant([ticket], space)
        if space.complete_at is None and len(space.tickets) >= attach.launchers > 0:
            space.complete_at = self._census.now
