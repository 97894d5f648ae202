"""The life of key spaces: which one is current, who holds it, and when it is freed."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from rallypoint_contracts.bundles import Admit
from rallypoint_contracts.journal import Grant, JournalVerdict, Refuse, Revoke
from rallypoint_registrar import refusals
from rallypoint_registrar.liveness import Liveness
from rallypoint_registrar.state import Block, Group, GroupKey, OpenLaunch, Sidecar, Space, Ticket


class Spaces:
    def __init__(self) -> None:
        self.groups: dict[GroupKey, Group] = {}
        self.launches: dict[str, OpenLaunch] = {}
        self.verdicts: dict[str, list[JournalVerdict]] = defaultdict(list)
        self.admits: dict[int, list[Admit]] = defaultdict(list)  # by deputy
        self.liveness = Liveness(self.verdicts)
        self.unused: list[str] = []
        self._by_name: dict[str, Space] = {}
        self._opened = 0

    def group(self, key: GroupKey, standing: bool) -> Group | None:
        """None if the key's launch is closed."""
        launch = self.launches.get(key.launch)
        if key.launch and launch is None:
            return None
        group = self.groups.setdefault(key, Group(key))
        if launch and standing and not group.standing:
            # Under c10d each round has a new port, and nobody comes back to the last one.
            for earlier in [one for one in launch.groups if one.standing]:
                earlier.standing = False
                self.tidy(earlier)
            group.standing = True
        if launch:
            launch.groups[group] = None
        return group

    def open(self, group: Group, opener: Sidecar) -> Space:
        """Make an empty space current."""
        self._opened += 1
        # With the sidecar's id, a name is new even to a shard that has outlived an earlier log.
        space = Space(f"{opener.id}.{self._opened}")
        self._by_name[space.name] = space
        space.arrivals = sum(len(pending.seats) for pending in group.pending.values())
        self.make_current(group, space)
        if group.key.of_launchers:
            self.launches[space.name] = OpenLaunch(group)
        return space

    def make_current(self, group: Group, space: Space | None) -> None:
        earlier, group.current = group.current, space
        if earlier is None or earlier is space:
            return
        if not earlier.connected:
            self._free(earlier)
        if launch := self.launches.pop(earlier.name, None):
            self._close(launch)

    def grant(self, tickets: Iterable[Ticket], space: Space) -> None:
        by_sidecar: dict[Sidecar, list[int]] = defaultdict(list)
        for ticket in tickets:
            ticket.space = space
            space.tickets.add(ticket)
            by_sidecar[ticket.sidecar].append(ticket.id)
        for sidecar, ids in by_sidecar.items():
            self.verdicts[sidecar.id].append(Grant(space.name, ids))

    def admit(self, blocks: Iterable[Block], space: Space) -> None:
        for block in blocks:
            space.blocks.add(block)
            senders = list(map(attrgetter("id"), block.sidecars))
            self.admits[block.post.home].append(Admit(space.name, senders, block.numbers.decode()))

    def used(self, name: str, sidecars: Iterable[str]) -> None:
        if space := self._by_name.get(name):
            space.users.update(sidecars)

    def refuse(self, ticket: Ticket, message: str) -> None:
        self.verdicts[ticket.sidecar.id].append(Refuse(message, [ticket.id]))
        self.withdraw(ticket)

    def withdraw(self, ticket: Ticket) -> None:
        """Forget a request that was never granted."""
        group, pending = ticket.group, ticket.init
        ticket.sidecar.tickets.pop(ticket.id, None)
        for waiting in group.hosts, group.attaching, group.gathering:
            waiting.pop(ticket, None)
        if pending is not None:
            del pending.seats[ticket.rank]
            if not pending.seats:
                del group.pending[pending.function]

    def release(self, holder: Ticket | Block, space: Space) -> None:
        if isinstance(holder, Block):
            space.blocks.remove(holder)
        else:
            space.tickets.remove(holder)
        if not space.connected and space is not holder.group.current:
            self._free(space)

    def tidy(self, group: Group) -> None:
        if group.standing or group.hosts or (group.current and group.current.connected):
            return
        self.make_current(group, None)
        connected = any(sealed.present for sealed in group.sealed.values())
        if not (group.pending or group.attaching or connected) and self.groups.get(group.key) is group:
            del self.groups[group.key]
            if launch := self.launches.get(group.key.launch):
                del launch.groups[group]

    def _free(self, space: Space) -> None:
        for ticket in space.stragglers:
            self.verdicts[ticket.sidecar.id].append(Revoke(refusals.DISPLACED, [ticket.id]))
        self._by_name.pop(space.name, None)
        self.unused.append(space.name)

    def _close(self, launch: OpenLaunch) -> None:
        for group in launch.groups:
            joining = [ticket for pending in group.pending.values() for ticket in pending.seats.values()]
            for ticket in [*joining, *group.attaching, *group.gathering]:
                self.refuse(ticket, refusals.LAUNCH_CLOSED)
            group.standing = False
            self.tidy(group)
