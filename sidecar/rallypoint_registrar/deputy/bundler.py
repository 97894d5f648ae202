"""Sorts the events of many pods into few sections. No I/O.

Each pod's events keep their order, and so do a node's successive sidecars. Different pods' may change places,
as they may on their way to any journal.
"""

import enum
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count, groupby

from msgspec.structs import replace

from rallypoint_contracts import bundles, journal, wire
from rallypoint_contracts.endings import is_clean
from rallypoint_contracts.journal import Entry, JournalEvent
from rallypoint_contracts.lines import MAX_WORLD
from rallypoint_engines.interface import nothing
from rallypoint_registrar.deputy.sections import Draft, Seat

_OPENINGS = frozenset({journal.Up, journal.Speaks})


class Haste(enum.IntEnum):
    """How soon a bundle should leave."""

    NONE = 0  # nobody waits for it
    WHEN_QUIET = 1  # joins and deaths, which come in crowds
    NOW = 2


class Bundler:
    def __init__(self, home: int, name: str) -> None:
        """`name` is new with each start of the deputy, so that those of its blocks are."""
        self.next = 0
        self.waiting = 0  # entries
        self.haste = Haste.NONE
        self._home, self._own_ending = home, journal.relayed_id("", home)
        self._names = (f"{name}.{number}" for number in count())
        self._drafts: list[Draft] = []
        self._alike: dict[Hashable, list[Draft]] = defaultdict(list)
        self._last_place: dict[str, int] = {}
        self._started: dict[str, str] = {}  # in this bundle: each sidecar's node
        self._start_from: dict[str | None, int] = {}  # the first place for a node's Up; None is for all
        # By sidecar and ticket. What a restart loses here, the registrar finds out from the rows.
        self._unreleased: dict[str, dict[int, Seat]] = defaultdict(dict)
        self._unended: dict[str, dict[int, Seat]] = defaultdict(dict)
        self._answers_due = Counter[str]()

    def keep_answers_of(self, summoned: Iterable[str]) -> None:
        """Each summons brings one answer, and the registrar needs only as many as it asked for."""
        self._answers_due.update(summoned)

    def add(self, data: bytes) -> Entry:
        entry = journal.read_sound_entry(data)
        if entry and entry[0].endswith(self._own_ending) and (events := _separable(entry[1])):
            for event in events:
                self._add_event(entry[0], event)
        else:
            entry = journal.read_entry(data, nothing)  # the registrar reports what is unreadable
            self._last_place[entry[0]] = len(self._drafts) - 1
            self._put(bundles.Verbatim, (), entry[0], data, Haste.NOW)
            self._start_from[None] = len(self._drafts)
            if answers := min(entry[1].count(journal.Present()), self._answers_due[entry[0]]):
                self._answers_due[entry[0]] -= answers
        self.next += 1
        self.waiting += 1
        return entry

    def take(self, unlinked: list[str], answers: dict[str, list[str]]) -> bundles.Bundle:
        sections = [draft.section() for draft in self._drafts]
        bundle = bundles.Bundle(self._home, self.next - self.waiting, self.next, sections, unlinked, answers)
        for of_this_bundle in self._drafts, self._alike, self._last_place, self._started, self._start_from:
            of_this_bundle.clear()
        self.waiting, self.haste = 0, Haste.NONE
        return bundle

    def _add_event(self, sender: str, event: JournalEvent) -> None:
        match event:
            case journal.Joining() if _is_ordinary(event):
                call = event.call
                alike = call.launch, call.scope, call.port, call.standing, call.function, call.world
                block = self._put(bundles.Joined, alike, sender, event, Haste.WHEN_QUIET).block
                seats = {joiner.ticket: (block, joiner.rank, call.node) for joiner in event.joiners}
                self._unreleased[sender].update(seats)
                self._unended[sender].update(seats)
            case journal.Fact():
                self._put(bundles.Learned, event.kind, sender, event, Haste.NONE)
            case journal.Used():
                self._put(bundles.SpaceUsed, event.space, sender, event, Haste.NONE)
            case journal.Up(_, node, _):
                self._started[sender] = node
                self._last_place[sender] = max(self._start_from.get(one, 0) for one in (node, None))
                self._put(bundles.Started, (), sender, event, Haste.NONE)
            case journal.Released() | journal.Ended():
                self._add_departure(sender, event)
            case journal.Parted(endings):
                haste = Haste.WHEN_QUIET if all(map(is_clean, endings)) else Haste.NOW
                self._put(bundles.Farewells, (), sender, event, haste)
            case journal.Present() if self._answers_due[sender]:
                self._answers_due[sender] -= 1
            case journal.Down():
                del self._answers_due[sender]
                self._unreleased.pop(sender, None)
                self._unended.pop(sender, None)
                self._put(bundles.Rows, (), sender, event, Haste.WHEN_QUIET)
            case _:
                haste = Haste.WHEN_QUIET if isinstance(event, journal.Waiting) else Haste.NOW
                self._put(bundles.Rows, (), sender, event, haste)

    def _add_departure(self, sender: str, event: journal.Released | journal.Ended) -> None:
        ended = isinstance(event, journal.Ended)
        known = (self._unended if ended else self._unreleased)[sender]
        kind = bundles.BlockEnded if ended else bundles.BlockReleased
        manner = (event.how, event.used) if isinstance(event, journal.Ended) else ("",)
        found = [(number, known.pop(number, None)) for number in event.tickets]
        if isinstance(event, journal.Ended) and not event.used and len(set(map(_block_of, found))) > 1:
            # Between two parts, a ticket of the second could be given a seat that the first has vacated.
            found = [(number, None) for number in event.tickets]
        if not manner[0]:  # deaths that share an event share its time, so only their order tells the first
            found.sort(key=_block_of)
        for block, pairs in groupby(found, _block_of):
            numbers, seats = map(list, zip(*pairs, strict=True))
            part = replace(event, tickets=numbers)
            if block:
                haste = Haste.WHEN_QUIET if manner[0] else Haste.NONE
                self._put(kind, (block, manner), sender, part, haste).seats.append(seats)
            else:
                self._put(bundles.Rows, (), sender, part, Haste.NOW)

    def _put(
        self, kind: type[bundles.Section], alike: Hashable, sender: str, event: object, haste: Haste
    ) -> Draft:
        """Into the first section of its like that is not before the sender's last event."""
        drafts, earliest = self._alike[kind, alike], self._last_place.get(sender, 0)
        for draft in drafts:
            if draft.place >= earliest:
                break
        else:
            draft = Draft(kind, len(self._drafts), next(self._names))
            drafts.append(draft)
            self._drafts.append(draft)
        draft.senders.append(sender)
        draft.rows.append((self.next, event))
        self._last_place[sender] = draft.place
        node = self._started.get(sender)
        if draft.place > self._start_from.get(node, 0):
            self._start_from[node] = draft.place
        if haste > self.haste:
            self.haste = haste
        return draft


def _block_of(pair: tuple[int, Seat | None]) -> str:
    return pair[1][0] if pair[1] else ""


def _separable(events: list[JournalEvent]) -> Sequence[JournalEvent]:
    """Its events, if each means the same as an entry of its own."""
    if _OPENINGS.isdisjoint(map(type, events)):
        return events
    match events:
        case [journal.Up() as up, journal.Speaks(wire.VERSION), *rest]:
            events = [up, *rest]
        case [journal.Up(), *rest]:
            pass
        case _:
            return ()
    return events if _OPENINGS.isdisjoint(map(type, rest)) else ()


def _is_ordinary(join: journal.Joining) -> bool:
    """Rank 0 is the host, which has rules of its own."""
    call = join.call
    for joiner in join.joiners:
        if not 0 < joiner.rank < call.world:
            return False
    return bool(join.joiners) and call.world <= MAX_WORLD and 0 <= call.port < 1 << 16
