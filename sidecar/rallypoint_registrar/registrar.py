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
from rallypoint_registrar.departures import Departures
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
        self._departures = Departures(self._spaces, self._attaches, self._seals, self._joins)

    @property
    def sidecar_count(self) -> int:
        return len(self._sidecars)

    @property
    def position(self) -> int:
        return self._liveness.position

    def not_absent(self) -> list[Sidecar]:
        return [sidecar for sidecar in self._sidecars.values() if not sidecar.absent]

    def awaited(self) -> list[Sidecar]:
        """While ranks are held up, the sidecars that neither hold a request nor report a long wait."""
        held = (one.pending or one.attaching or one.gathering for one in self._spaces.groups.values())
        if not (any(held) or any(self._census.waits.values())):
            return []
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
            if sender in self._sidecars or isinstance(told[-1], Dismiss | journal.Revoke)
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
            sidecar.set_absent(False)
        sidecar.heard, sidecar.summoned = self.position, False
        for event in events:
            if sender in self._sidecars:
                self._apply_event(sidecar, event)
        self._departures.recall([sidecar])
        self._departures.displace()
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
                    for sidecar in (absent := self._silent_since(position, overdue)):
                        self._liveness.summon(sidecar)
                        sidecar.set_absent(True)
                        self._census.sidecar_absent(sidecar.node)
                    self._departures.recall(absent)
        self._departures.displace()

    def _silent_since(self, position: int, ids: list[str]) -> list[Sidecar]:
        return [one for one in map(self._sidecars.get, ids) if one is not None and one.heard <= position]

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
                self._departures.revisit(
                    self._departures.release(ticket) for ticket in _known(sidecar, numbers)
                )
            case journal.Ended(at, how, detail, used, numbers):
                tickets = [ticket for ticket in _known(sidecar, numbers) if not ticket.ended]
                self._census.died(tickets, at, how, detail)
                self._census.endings.died(tickets, at, how, detail)
                self._departures.revisit(self._departures.end(ticket, used) for ticket in tickets)
            case journal.Expired(number):
                self._departures.revisit(self._expire(ticket) for ticket in _known(sidecar, [number]))
            case _:
                self._apply_news(sidecar, event)

    def _apply_news(self, sidecar: Sidecar, event: JournalEvent) -> None:
        """What a sidecar says of itself, as against its tickets."""
        match event:
            case journal.Fact(at, node, kind, detail):
                self._census.learn(node, kind, detail, at)
            case journal.Waiting(waits):
                self._census.waits[sidecar.node] = waits
            case journal.Parted(endings):
                self._census.endings.add(endings)
            case journal.Down(at):
                self._stop(sidecar, at)

    def _start(self, sender: str, up: journal.Up) -> None:
        if earlier := self._by_node.get(up.node):
            self._dismiss(earlier, up.at, refusals.DISMISSED)
        sidecar = Sidecar(sender, up.node, self.position, self.position)
        self._sidecars[sender] = self._by_node[up.node] = sidecar
        self._census.sidecar_started(up.node, up.host, up.at)

    def _dismiss(self, sidecar: Sidecar, at: float, message: str) -> None:
        for ticket in sidecar.tickets.values() if self._liveness.checked is not None else ():
            if ticket.space and not ticket.released:
                ticket.space.stragglers.append(ticket)
        self._stop(sidecar, at)
        self._spaces.verdicts[sidecar.id].append(Dismiss(message))

    def _stop(self, sidecar: Sidecar, at: float) -> None:
        del self._sidecars[sidecar.id], self._by_node[sidecar.node]
        self._census.sidecar_stopped(sidecar.node)
        self._census.died([one for one in sidecar.tickets.values() if not one.ended], at, "vanished", "")
        self._departures.end_all(sidecar)

    def _expire(self, ticket: Ticket) -> Group:
        if ticket.space is None and ticket.init is not None:
            self._joins.expire(ticket, ticket.init)
        elif ticket.rival is not None:
            self._spaces.refuse(ticket, refusals.claim_timeout(ticket.rival))
        elif ticket.space is None:
            self._attaches.expire(ticket)
        return ticket.group


def _version_problem(events: list[JournalEvent]) -> str | None:
    versions = [event.version for event in events if isinstance(event, journal.Speaks)]
    return wire.version_problem("this sidecar", versions[0]) if versions else None


def _known(sidecar: Sidecar, numbers: list[int]) -> list[Ticket]:
    """A sidecar may speak of a ticket whose refusal it has not heard yet."""
    return [ticket for ticket in map(sidecar.tickets.get, numbers) if ticket is not None]
