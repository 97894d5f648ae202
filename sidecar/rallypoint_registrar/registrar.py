"""The registrar: events in, verdicts out, and no I/O.

Verdicts depend only on the order of the entries, never on a clock or on how the entries are batched. So a
registrar that replays the log repeats what its predecessor said, and sidecars ignore what they have heard.
"""

from collections.abc import Iterable

from rallypoint_contracts import journal, wire
from rallypoint_contracts.journal import Dismiss, Drop, Entry, JournalEvent, JournalVerdict
from rallypoint_contracts.roster import Roster
from rallypoint_registrar import refusals
from rallypoint_registrar.attaches import Attaches
from rallypoint_registrar.census import Census
from rallypoint_registrar.joins import Joins
from rallypoint_registrar.seals import Seals
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Group, Sidecar, Ticket


class Registrar:
    def __init__(self, generation: int) -> None:
        self._generation = generation
        self._handed_over = 0
        self._sidecars: dict[str, Sidecar] = {}
        self._by_node: dict[str, Sidecar] = {}
        self._census = Census()
        self._spaces = Spaces()
        self._liveness = self._spaces.liveness
        self._attaches = Attaches(self._spaces, self._census)
        self._seals = Seals(self._spaces, self._census)
        self._joins = Joins(self._spaces, self._attaches, self._seals, self._census)

    @property
    def sidecar_count(self) -> int:
        return len(self._sidecars)

    @property
    def position(self) -> int:
        return self._liveness.position

    def not_absent(self) -> list[Sidecar]:
        return [sidecar for sidecar in self._sidecars.values() if not sidecar.absent]

    @property
    def held_up(self) -> bool:
        groups = self._spaces.groups.values()
        return any(one.pending or one.attaching or one.gathering for one in groups) or any(
            self._census.waits.values()
        )

    def awaited(self) -> list[Sidecar]:
        """Those that neither hold a request nor report a long wait."""
        idle = (one for one in self.not_absent() if not self._census.waits.get(one.node))
        return [one for one in idle if all(ticket.space for ticket in one.tickets.values())]

    def take_unchecked(self) -> set[Sidecar]:
        """The sidecars whose links a RollCall must vouch for, so that a world can be sealed."""
        since, self._handed_over = self._handed_over, self.position
        return self._seals.unchecked(since)

    def apply(self, entries: Iterable[Entry]) -> dict[str, list[JournalVerdict]]:
        """The verdicts that these entries bring, for each sidecar that is still there."""
        for sender, events in entries:
            self._liveness.position += 1
            if sender == journal.REGISTRAR:
                self._apply_own(events)
            else:
                self._apply_entry(sender, events)
        verdicts = {
            sender: told
            for sender, told in self._spaces.verdicts.items()
            if sender in self._sidecars or isinstance(told[-1], Dismiss)
        }
        self._spaces.verdicts.clear()
        return verdicts

    def roster(self) -> Roster:
        return self._census.as_roster(self._generation, self._spaces.groups.values())

    def _apply_entry(self, sender: str, events: list[JournalEvent]) -> None:
        if problem := _version_problem(events):
            self._spaces.verdicts[sender].append(Dismiss(f"the registrar refuses: {problem}"))
            return
        if events and isinstance(events[0], journal.Up):
            self._start(sender, events[0])
        sidecar = self._sidecars.get(sender)
        if sidecar is None:
            return
        if sidecar.absent:
            self._census.sidecar_returned(sidecar.node)
        sidecar.heard, sidecar.summoned, sidecar.absent = self.position, False, False
        for event in events:
            if sender in self._sidecars:
                self._apply_event(sidecar, event)
        self._recall(sidecar)
        self._displace()
        if self._spaces.unused and sender in self._sidecars:
            self._spaces.verdicts[sender] += [Drop(name) for name in self._spaces.unused]
            self._spaces.unused.clear()

    def _apply_own(self, events: list[JournalEvent]) -> None:
        for event in events:
            match event:
                case journal.RollCall(position, doubted, seals):
                    for sidecar in self._silent_since(position, doubted):
                        self._liveness.summon(sidecar)
                    if seals:
                        self._liveness.checked = max(position, self._liveness.checked or 0)
                        self._seals.links_checked()
                case journal.Absent(position, overdue):
                    for sidecar in self._silent_since(position, overdue):
                        self._liveness.summon(sidecar)
                        sidecar.absent = True
                        self._census.sidecar_absent(sidecar.node)
                        self._recall(sidecar)
        self._displace()

    def _silent_since(self, position: int, ids: list[str]) -> list[Sidecar]:
        return [one for one in map(self._sidecars.get, ids) if one is not None and one.heard <= position]

    def _displace(self) -> None:
        """Unlike a dismissed sidecar, one that was displaced may come back and ask for other stores."""
        while self._liveness.displaced:
            sidecar, _ = self._liveness.displaced.popitem()
            for ticket in sidecar.tickets.values():
                if ticket.space is None:
                    self._spaces.verdicts[sidecar.id].append(journal.Refuse(refusals.DISPLACED, [ticket.id]))
            self._end_all(sidecar)

    def _apply_event(self, sidecar: Sidecar, event: JournalEvent) -> None:
        match event:
            case journal.Joining(at, call, joiners):
                self._joins.arrive(sidecar, at, call, joiners)
            case journal.Attaching(at, attach):
                self._census.now = at
                self._attaches.arrive(sidecar, at, attach)
            case journal.Used(space):
                sidecar.used_spaces.add(space)
            case journal.Released(numbers):
                self._revisit(self._release(ticket) for ticket in _known(sidecar, numbers))
            case journal.Ended(at, how, detail, used, numbers):
                tickets = _known(sidecar, numbers)
                self._census.died(tickets, at, how, detail)
                self._revisit(self._end(ticket, used) for ticket in tickets)
            case journal.Expired(number):
                self._revisit(self._expire(ticket) for ticket in _known(sidecar, [number]))
            case _:
                self._apply_news(sidecar, event)

    def _apply_news(self, sidecar: Sidecar, event: JournalEvent) -> None:
        """What a sidecar says of itself, as against its tickets."""
        match event:
            case journal.Fact(at, node, kind, detail):
                self._census.learn(node, kind, detail, at)
            case journal.Waiting(waits):
                self._census.waits[sidecar.node] = waits
            case journal.Down(at):
                self._stop(sidecar, at)

    def _start(self, sender: str, up: journal.Up) -> None:
        if earlier := self._by_node.get(up.node):
            self._dismiss(earlier, up.at, refusals.DISMISSED)
        sidecar = Sidecar(sender, up.node, self.position, self.position)
        self._sidecars[sender] = self._by_node[up.node] = sidecar
        self._census.sidecar_started(up.node, up.host, up.at)

    def _dismiss(self, sidecar: Sidecar, at: float, message: str) -> None:
        self._stop(sidecar, at)
        self._spaces.verdicts[sidecar.id].append(Dismiss(message))

    def _stop(self, sidecar: Sidecar, at: float) -> None:
        del self._sidecars[sidecar.id], self._by_node[sidecar.node]
        self._census.sidecar_stopped(sidecar.node)
        self._census.died([one for one in sidecar.tickets.values() if not one.ended], at, "vanished", "")
        self._end_all(sidecar)

    def _end_all(self, sidecar: Sidecar) -> None:
        tickets = list(sidecar.tickets.values())
        for ticket in tickets:
            if not ticket.ended:
                self._end(ticket, used=ticket.space is not None and ticket.space.name in sidecar.used_spaces)
            if ticket.space and not ticket.released:
                self._release(ticket)
        self._revisit(ticket.group for ticket in tickets)
        self._recall(sidecar)

    def _recall(self, sidecar: Sidecar) -> None:
        """Look again at all that waited to hear of it."""
        callers, claims, sidecar.callers, sidecar.claims = sidecar.callers, sidecar.claims, {}, {}
        self._joins.reconsider(claims)
        for group in callers:
            self._joins.fill_vacancies(group)
            self._seals.seal_if_heard(group)
            self._attaches.settle(group)

    def _revisit(self, groups: Iterable[Group]) -> None:
        for group in dict.fromkeys(groups):
            self._joins.fill_vacancies(group)
            self._spaces.tidy(group)

    def _expire(self, ticket: Ticket) -> Group:
        if ticket.space is None and ticket.init is not None:
            self._joins.expire(ticket, ticket.init)
        elif ticket.rival is not None:
            self._spaces.refuse(ticket, refusals.claim_timeout(ticket.rival))
        elif ticket.space is None:
            self._attaches.expire(ticket)
        return ticket.group

    def _release(self, ticket: Ticket) -> Group:
        ticket.released = True
        if ticket.space is None:
            self._spaces.withdraw(ticket)
            return ticket.group
        self._leave(ticket)
        self._spaces.release(ticket, ticket.space)
        if ticket.ended or ticket.init is None:
            del ticket.sidecar.tickets[ticket.id]
        return ticket.group

    def _end(self, ticket: Ticket, used: bool) -> Group:
        ticket.ended = True
        if ticket.space is None:
            self._spaces.withdraw(ticket)
            return ticket.group
        self._leave(ticket)
        if ticket.init is not None and not used:
            ticket.init.vacant.add(ticket.rank)
        if ticket.released:
            del ticket.sidecar.tickets[ticket.id]
        return ticket.group

    @staticmethod
    def _leave(ticket: Ticket) -> None:
        ticket.group.hosts.pop(ticket, None)
        if ticket.init is not None and ticket.init.present.get(ticket.rank) is ticket:
            del ticket.init.present[ticket.rank]


def _version_problem(events: list[JournalEvent]) -> str | None:
    versions = [event.version for event in events if isinstance(event, journal.Speaks)]
    return wire.version_problem("this sidecar", versions[0]) if versions else None


def _known(sidecar: Sidecar, numbers: list[int]) -> list[Ticket]:
    """A sidecar may speak of a ticket whose refusal it has not heard yet."""
    return [ticket for ticket in map(sidecar.tickets.get, numbers) if ticket is not None]
