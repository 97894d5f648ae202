"""The registrar: events in, verdicts out, and no I/O.

Verdicts depend only on the order of the entries, never on a clock or on how the entries are batched. So a
registrar that replays the log repeats what its predecessor said, and sidecars ignore what they have heard.
"""

from collections.abc import Iterable
from itertools import filterfalse, islice

from rallypoint_contracts import bundles, journal, wire
from rallypoint_contracts.bundles import Bundle
from rallypoint_contracts.journal import Dismiss, Drop, Entry, JournalEvent, JournalVerdict, OnUnreadable
from rallypoint_contracts.roster import Roster
from rallypoint_engines.interface import nothing
from rallypoint_registrar import refusals, snapshots
from rallypoint_registrar.attaches import Attaches
from rallypoint_registrar.census import Census
from rallypoint_registrar.departures import Departures
from rallypoint_registrar.joins import Joins
from rallypoint_registrar.seals import Seals
from rallypoint_registrar.spaces import Spaces
from rallypoint_registrar.state import Group, Register, Sidecar, Ticket
from rallypoint_registrar.summaries import Summaries


class Registrar:
    def __init__(self, generation: int, skipped: OnUnreadable = nothing) -> None:
        self._generation, self._skipped = generation, skipped
        self._handed_over = 0
        self._register = Register()
        self._sidecars, self._by_node = self._register.sidecars, self._register.by_node
        self._census = Census()
        self._spaces = Spaces()
        self._liveness = self._spaces.liveness
        self._attaches = Attaches(self._spaces, self._census)
        self._seals = Seals(self._spaces, self._census)
        self._joins = Joins(self._spaces, self._attaches, self._seals, self._census)
        self._departures = Departures(self._spaces, self._attaches, self._seals, self._joins)
        self._summaries = Summaries(self._register, self._spaces, self._seals, self._census)

    @property
    def sidecar_count(self) -> int:
        return len(self._sidecars)

    @property
    def size(self) -> int:
        """Of the job: its sidecars, and the ranks of its largest init."""
        pending = (len(one.seats) for group in self._spaces.groups.values() for one in group.pending.values())
        return len(self._sidecars) + max(self._census.most_ranks, max(pending, default=0))

    @property
    def position(self) -> int:
        return self._liveness.position

    def watched(self) -> list[Sidecar]:
        """Those whose links to look at. A deputy reports the closed links of its pods by itself."""
        return [one for one in self._sidecars.values() if (one.summoned or not one.post) and not one.absent]

    def awaited(self, most: int | None = None) -> list[Sidecar]:
        """While ranks are held up, the sidecars that neither hold a request nor report a long wait."""
        held = (one.pending or one.attaching or one.gathering for one in self._spaces.groups.values())
        if not (any(held) or any(self._census.waits.values())):
            return []
        blocks = (block for post in self._register.posts.values() for block in post.blocks.values())
        packed = set[Sidecar]().union(*(block.sidecars for block in blocks if not block.init.space))
        others = filterfalse(packed.__contains__, self._sidecars.values())
        idle = (one for one in others if not (one.absent or self._census.waits.get(one.node)))
        return list(islice((one for one in idle if all(held.space for held in one.tickets.values())), most))

    def take_unchecked(self) -> set[Sidecar]:
        """The sidecars whose links a RollCall must vouch for, so that a world can be sealed."""
        since, self._handed_over = self._handed_over, self.position
        return self._seals.unchecked(since)

    def take_admits(self) -> dict[int, list[bundles.Admit]]:
        """For each deputy, the grants to whole blocks. They go before the verdicts of the same `apply`."""
        admits = dict(self._spaces.admits)
        self._spaces.admits.clear()
        return admits

    def snapshot(self) -> bytes:
        """An entry that stands for all that were applied."""
        return snapshots.write(self._parts())

    def restore(self, snapshot: bytes) -> None:
        """Only before any other entry. Raises Unreadable."""
        snapshots.read(snapshot, self._parts())

    def apply(self, entries: Iterable[Entry | Bundle]) -> dict[str, list[JournalVerdict]]:
        """The verdicts that these entries bring, for each sidecar that is still there."""
        for entry in entries:
            if isinstance(entry, Bundle):
                self._apply_bundle(entry)
            else:
                self._apply_one(*entry)
                self._hand_out_drops([entry[0]])
        verdicts = {
            sender: told
            for sender, told in self._spaces.verdicts.items()
            if sender in self._sidecars or isinstance(told[-1], Dismiss | journal.Revoke)
        }
        self._spaces.verdicts.clear()
        return verdicts

    def roster(self) -> Roster:
        return self._census.as_roster(self._generation, self._spaces.groups.values())

    def _parts(self) -> dict[str, object]:
        return {
            "register": self._register,
            "census": self._census,
            "endings": self._census.endings,
            "attaches": self._attaches,
            "joins": self._joins,
            "spaces": self._spaces,
            "liveness": self._liveness,
            "seals": self._seals,
            "departures": self._departures,
        }

    def _apply_bundle(self, bundle: Bundle) -> None:
        post, speakers = self._register.post(bundle.home), []
        for section in bundle.sections:
            all_new = bundle.start >= post.next
            if all_new and isinstance(section, bundles.Rows) and self._summaries.apply(post, section):
                speakers += section.senders
            else:
                for sender, events in bundles.entries_of(section, post.next, self._skipped):
                    self._apply_one(sender, events)
                    speakers.append(sender)
        self._hand_out_drops(reversed(speakers))  # only now, since a later row may be its sender's last
        post.next = max(post.next, bundle.end)
        if bundle.unlinked:
            self._apply_one(journal.REGISTRAR, [journal.RollCall(self.position, bundle.unlinked, False)])

    def _apply_one(self, sender: str, events: list[JournalEvent]) -> None:
        self._liveness.position += 1
        if sender == journal.REGISTRAR:
            self._apply_own(events)
        else:
            self._apply_entry(sender, events)

    def _apply_entry(self, sender: str, events: list[JournalEvent]) -> None:
        if problem := _version_problem(events):
            self._spaces.verdicts[sender].append(Dismiss(f"the registrar refuses: {problem}"))
            return
        if events and isinstance(events[0], journal.Up):
            self._start(sender, events[0])
        sidecar = self._sidecars.get(sender)
        if sidecar is None:
            return
        lives = sidecar.post is None or sidecar.absent or journal.Present() in events
        if lives:
            self._hear_from(sidecar)
        for event in events:
            if sender in self._sidecars:
                self._apply_event(sidecar, event)
        if lives:
            self._departures.recall([sidecar])
        self._departures.displace()

    def _hear_from(self, sidecar: Sidecar) -> None:
        if sidecar.absent:
            self._census.sidecar_returned(sidecar.node)
            self._register.absent.remove(sidecar.id)
            sidecar.set_absent(False)
        sidecar.heard, sidecar.summoned = self.position, False

    def _hand_out_drops(self, speakers: Iterable[str]) -> None:
        """To the first that is still there."""
        if self._spaces.unused and (sender := next(filter(self._sidecars.__contains__, speakers), None)):
            self._spaces.verdicts[sender] += [Drop(name) for name in self._spaces.unused]
            self._spaces.unused.clear()

    def _apply_own(self, events: list[JournalEvent]) -> None:
        for event in events:
            match event:
                case journal.RollCall(position, doubted, seals):
                    self._summon(position, doubted)
                    if seals:
                        self._liveness.checked = max(position, self._liveness.checked or 0)
                        self._seals.links_checked(0, self._liveness.checked)
                case journal.Vouched(since, position, doubted):
                    self._summon(position, doubted)
                    self._seals.links_checked(since, position)
                case journal.Parted(endings):
                    self._census.endings.add(endings)
                case journal.Absent(position, overdue):
                    for sidecar in (absent := self._silent_since(position, overdue)):
                        self._liveness.summon(sidecar)
                        sidecar.set_absent(True)
                        self._register.absent.add(sidecar.id)
                        self._census.sidecar_absent(sidecar.node)
                    self._departures.recall(absent)
        self._departures.displace()

    def _summon(self, position: int, ids: list[str]) -> None:
        for sidecar in self._silent_since(position, ids):
            self._liveness.summon(sidecar)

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
                self._spaces.used(space, [sidecar.id])
            case journal.Released(numbers):
                self._departures.revisit(
                    self._departures.release(ticket) for ticket in _known(sidecar, numbers)
                )
            case journal.Ended(at, how, detail, used, numbers):
                tickets = [ticket for ticket in _known(sidecar, numbers) if not ticket.ended]
                self._census.died(tickets, at, how, detail)
                if not sidecar.post:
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
        home = journal.home_in(sender)
        post = None if home is None else self._register.post(home)
        sidecar = Sidecar(sender, up.node, self.position, self.position, post)
        self._sidecars[sender] = self._by_node[up.node] = sidecar
        self._census.sidecars_started([up.node], [up.host], [up.at])

    def _dismiss(self, sidecar: Sidecar, at: float, message: str) -> None:
        sidecar.unpack()
        for ticket in sidecar.tickets.values() if self._liveness.checks_links else ():
            if ticket.space and not ticket.released:
                ticket.space.stragglers.append(ticket)
        self._stop(sidecar, at)
        self._spaces.verdicts[sidecar.id].append(Dismiss(message))

    def _stop(self, sidecar: Sidecar, at: float) -> None:
        sidecar.unpack()
        del self._sidecars[sidecar.id], self._by_node[sidecar.node]
        self._register.absent.discard(sidecar.id)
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
    if sidecar.post and not all(number in sidecar.tickets for number in numbers):
        sidecar.unpack()
    return [ticket for ticket in map(sidecar.tickets.get, numbers) if ticket is not None]
