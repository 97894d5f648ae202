"""The rules for every store that is not made for an init: launchers, direct clients, dynamic RPC."""

from rallypoint_contracts.journal import Attach, Refuse
from rallypoint_registrar import refusals
from rallypoint_registrar.census import Census
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Group, GroupKey, Sidecar, Space, Ticket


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
        """Let hosts go on whose workers have all arrived."""
        for host in list(group.gathering):
            if host.attach and group.current and group.current.arrivals >= host.attach.workers:
                del group.gathering[host]
                self._grant(host, host.attach, group.current)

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
        else:
            self._grant(ticket, attach, space)

    def _host_lives(self, host: Ticket, ticket: Ticket, attach: Attach) -> bool:
        """Only another host claims its place. A client must just not get the keys of earlier pods."""
        liveness, since = self._spaces.liveness, ticket.sidecar.since
        if attach.host:
            return liveness.keeps_place(host.sidecar, ticket, unchecked=since)
        return liveness.has_spoken(host.sidecar, since, ticket.group)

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
