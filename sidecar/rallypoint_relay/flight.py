"""A flight: all that a relay sends to one shard in one go. No I/O.

Like a round, it has its changes first, as one atomic call, and its reads after them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hiredis import ReplyError

from rallypoint_contracts.relay import LARGE, Work
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.resp import Command, pack, pack_without_copying
from rallypoint_engines.valkey.rounds import read_command
from rallypoint_relay.changes import MergedChanges, Places, pack_shares, share, share_from_receipt
from rallypoint_relay.parcel import Parcel

# A flight takes nothing that adds to it once it weighs this much, in bytes in either direction.
MAX_WEIGHT = 8 * 1024 * 1024
_HEAVY = 256 * 1024
_REPEATABLE = (b"HKEYS", b"HLEN", b"LLEN", b"EXISTS", b"LRANGE")


@dataclass
class Housekeeping:
    """What a flight tells the shard beside the sidecars' work."""

    known_fences: int = 0
    new_fences: list[bytes] = field(default_factory=list)
    spent_receipts: list[bytes] = field(default_factory=list)


class Flight:
    def __init__(self, relay: bytes, generation: int, number: int, housekeeping: Housekeeping) -> None:
        self.number, self.housekeeping = number, housekeeping
        self.parcels: list[Parcel] = []
        self.changers: list[bytes] = []  # the slots of the rounds that its receipt is for
        self._relay, self._generation = relay, generation
        self._links_key = layout.links_key(generation)
        self._weight = 0
        self._changes = MergedChanges(relay)
        self._names: list[bytes] = []
        self._guarded: list[bytes] = []
        self._reads: dict[bytes, dict[bytes, None]] = {}
        self._queries: list[Command] = []
        self._asked: dict[Command, int] = {}
        # For each parcel: where its changes' results are, and its queries'.
        self._claims: list[tuple[Places, list[int]]] = []
        self._settles = False

    @property
    def weight(self) -> int:
        return self._weight + self._changes.weight

    @property
    def who(self) -> bytes:
        return b",".join(self._names)

    @property
    def changes(self) -> bool:
        return bool(self._names or self._settles or self.housekeeping.new_fences)

    def fits(self, parcel: Parcel) -> bool:
        work = parcel.work
        return self.weight < MAX_WEIGHT or (
            not work.changes
            and all(query in self._asked for query in work.queries)
            and all(self._reads.get(source, {}).keys() >= set(keys) for source, keys, _ in work.reads)
        )

    def take(self, parcel: Parcel) -> None:
        work = parcel.work
        self.parcels.append(parcel)
        if work.past:
            self._settles = True
            self._claims.append(([], [self._ask(self._settlement(work))]))
            return
        places: Places = []
        if work.changes and parcel.applied is None:
            places = self._changes.take(work.changes)
            self.changers.append(parcel.customer.slot)
            self._names.append(b"%b:%d" % (parcel.customer.slot, work.number))
            self._guarded += work.guarded
            self._weight += parcel.size
        for source, keys, size_each in work.reads:
            wanted = self._reads.setdefault(source, {})
            before = len(wanted)
            wanted.update(dict.fromkeys(keys))
            self._weight += (len(wanted) - before) * size_each
        self._claims.append((places, list(map(self._ask, work.queries))))

    def _settlement(self, work: Work) -> Command:
        assert work.past
        proof = (self._links_key, self._generation, work.past.relay, work.past.flight)
        return (*layout.FCALL, b"settle", *proof, work.number, *work.past.doubts)

    def _ask(self, query: Command) -> int:
        index = len(self._queries)
        if query[0] in _REPEATABLE:
            index = self._asked.setdefault(query, index)
        if index == len(self._queries):
            self._queries.append(query)
        return index

    def encode(self) -> tuple[list[bytes], int]:
        """The bytes to send, and how many replies they bring."""
        if self.changes:
            call = self._call()
            large = any(parcel.size > LARGE for parcel in self.parcels)
            pieces = pack_without_copying(call) if large else [pack(call)]
        else:
            # Without this, a shard that was emptied under us would answer that every key is missing.
            pieces = [pack((b"HEXISTS", self._links_key, self._relay))]
        pieces += [pack(read_command(source, keys)) for source, keys in self._reads.items()]
        pieces += map(pack, self._queries)
        return pieces, 1 + len(self._reads) + len(self._queries)

    def _call(self) -> Command:
        keeping, guarded = self.housekeeping, self._guarded
        guard: Command = (b"guard", len(guarded), *guarded) if guarded else ()
        return (
            *layout.FCALL,
            b"merge",
            self._links_key,
            self._relay,
            self.number,
            self.who,
            pack_shares(self._changes.sums, [places for places, _ in self._claims if places]),
            keeping.known_fences,
            b" ".join(keeping.new_fences),
            b" ".join(keeping.spent_receipts),
            *guard,
            *self._changes.arguments,
        )

    def refusal(self, replies: list[Any]) -> str | None:
        """Why the shard did not serve this flight, if it did not. A query's error is for who asked alone."""
        first_query = 1 + len(self._reads)
        vital = replies[:first_query]
        if self._settles:
            claims = zip(self.parcels, self._claims, strict=True)
            vital += [replies[first_query + asked[0]] for parcel, (_, asked) in claims if parcel.work.past]
        for reply in vital:
            if type(reply) is ReplyError:
                return str(reply)
        return None if self.changes or replies[0] else "the record of this link is gone"

    def is_heavy(self, replies: list[Any]) -> bool:
        """Whether many short values, or a popped one, have made the answers large after all."""
        if self.weight < _HEAVY:
            return False
        lists = (reply for reply in replies if type(reply) is list)
        items = (
            inner for one in lists for item in one for inner in (item if type(item) is list else (item,))
        )
        return sum(len(item) for item in items if type(item) is bytes) >= _HEAVY

    def outcomes(self, replies: list[Any]) -> Iterator[tuple[Parcel, list[Any] | None]]:
        """Each round's replies, or None if the flight has only settled its past and it must fly again."""
        found = {
            source: dict(zip(keys, values, strict=True))
            for (source, keys), values in zip(self._reads.items(), replies[1:], strict=False)
        }
        results, sums, answers = replies[0], self._changes.sums, replies[1 + len(found) :]
        for parcel, (places, asked) in zip(self.parcels, self._claims, strict=True):
            work = parcel.work
            if work.past:
                receipt, work.past = answers[asked[0]], None
                parcel.applied = share_from_receipt(*receipt) if receipt else None
                yield parcel, None
                continue
            own: list[Any] = [share(results, sums, places) if places else parcel.applied or 1]
            for source, keys, _ in work.reads:
                own.append(list(map(found[source].__getitem__, keys)))
            own += map(answers.__getitem__, asked)
            yield parcel, own
