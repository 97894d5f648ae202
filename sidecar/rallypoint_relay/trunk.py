"""A relay's link to one shard. Flights go one at a time, and one in doubt goes again as it was."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from rallypoint_contracts.relay import Again, Answer, ShardStanding, frame, frame_without_copying
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.resp import RespConnection
from rallypoint_relay.budget import ByteBudget, ByteHold
from rallypoint_relay.corking import Corking
from rallypoint_relay.flight import MAX_WEIGHT, Flight
from rallypoint_relay.parcel import Parcel
from rallypoint_relay.receipts import Receipts


class Audience(Protocol):
    """The sidecars of one generation."""

    id: bytes
    generation: int
    outgoing: ByteBudget
    corking: Corking

    def announce(self, trunk: "Trunk") -> None: ...

    def tell(self, shard: int, channel: bytes, message: bytes) -> None: ...

    def channels(self, shard: int) -> Iterable[bytes]: ...

    def evict(self, slots: Iterable[bytes]) -> None: ...


class Trunk:
    def __init__(self, shard: int, problem: str, audience: Audience) -> None:
        self.shard, self.id = shard, audience.id
        self.acknowledged = 0
        self.has_served = False
        self.problem: str | None = problem
        self.verdict = b""
        self.receipts = Receipts()
        self._audience = audience
        self._mutable: dict[bytes, None] = {}
        self._connection: RespConnection | None = None
        self._small: list[Parcel] = []
        self._large: list[Parcel] = []
        self._flight: Flight | None = None
        self._hold: ByteHold | None = None  # if the flight is of large parcels
        self._larges_turn = False
        self._due = False
        self._loop = asyncio.get_running_loop()

    def standing(self, epoch: bytes) -> ShardStanding:
        return ShardStanding(self.shard, self.problem, self.verdict, epoch, list(self._mutable))

    # What its dialer asks and reports

    @property
    def channels(self) -> Iterable[bytes]:
        return self._audience.channels(self.shard)

    def hear(self, channel: bytes, message: bytes) -> None:
        if channel == layout.MUTABLE_CHANNEL:
            self._mutable[message] = None
        self._audience.tell(self.shard, channel, message)

    def connected(self, connection: RespConnection) -> None:
        self._connection, self.problem = connection, None
        self._audience.announce(self)
        self.has_served = True
        if self._flight:
            connection.send(*self._flight.encode(), self._on_replies)
        self.fly_soon()

    def went_down(self, problem: str) -> None:
        self._connection = None
        if problem != self.problem:
            self.problem = problem
            self._audience.announce(self)
        # Nothing that waits for this shard may keep large values from the others.
        waiting, self._small, self._large = self._small + self._large, [], []
        for parcel in waiting:
            self._decline(parcel)
        for parcel in self._flight.parcels if self._flight else ():
            parcel.release()
        if self._hold:
            self._hold.release()

    def condemn(self, verdict: bytes, problem: str) -> None:
        self.verdict = verdict
        self.went_down(problem)
        self._flight = None

    # Flights

    def queue(self, parcel: Parcel) -> None:
        if self._connection is None:
            self._decline(parcel)
        else:
            (self._large if parcel.large else self._small).append(parcel)
            self.fly_soon()

    def _decline(self, parcel: Parcel, leased: bool = False) -> None:
        parcel.release()
        parcel.customer.write(frame(Again(self.shard, leased)))

    def fly_soon(self) -> None:
        if not (self._due or self._flight):
            self._due = True
            self._loop.call_soon(self._fly)

    def _fly(self) -> None:
        self._due = False
        if self._flight or self._connection is None:
            return
        # Taking turns, so that a small round waits for one large flight at most.
        hold = None
        if self._large and (self._larges_turn or not self._small):
            hold = self._audience.outgoing.hold(MAX_WEIGHT, self.fly_soon)
        if not (hold or self._small or self.receipts.urgent):
            return
        flight = Flight(
            self.id, self._audience.generation, self.acknowledged + 1, self.receipts.housekeeping()
        )
        self._flight, self._hold, self._larges_turn = flight, hold, not hold
        if hold:
            self._large = _board(flight, self._large)
            hold.resize(max(flight.weight, MAX_WEIGHT // 2))  # a list of keys is of unknown size
        else:
            self._small = _board(flight, self._small)
        self._connection.send(*flight.encode(), self._on_replies)

    def _on_replies(self, replies: list[Any]) -> None:
        flight, hold = self._flight, self._hold
        if flight is None or self._connection is None:
            return
        refusal = flight.refusal(replies)
        if refusal and not refusal.startswith(("LEASED", "FENCED")):
            self._connection.abort(refusal)
            return
        self._flight = self._hold = None
        if not (hold or refusal) and flight.is_heavy(replies):
            hold = self._audience.outgoing.overdraw(flight.weight)
        sending = _Sending(hold)
        if refusal:
            self._disband(flight, refusal)
        else:
            self._land(flight, replies, sending)
        sending.one_done()
        if not self._small:
            self._audience.corking.served(self.shard)
        if self._small or self._large or self.receipts.urgent:
            self.fly_soon()

    def _disband(self, flight: Flight, refusal: str) -> None:
        """The flight has changed nothing."""
        offenders: list[Parcel] = []
        if refusal.startswith("LEASED"):
            # The shard announces the prefix of each key that it refuses to change, but may do so just after
            # this reply. The flight then goes once more as it was.
            mutable = tuple(self._mutable)
            offenders = [one for one in flight.parcels if any(key.startswith(mutable) for key in one.guards)]
        else:
            self._audience.evict(self.receipts.learn_fences(refusal.encode().split()[1:]))
        for parcel in flight.parcels:
            if parcel in offenders:
                self._decline(parcel, leased=True)
            else:
                self.queue(parcel)

    def _land(self, flight: Flight, replies: list[Any], sending: "_Sending") -> None:
        if flight.changes:
            self.acknowledged = flight.number
            self.receipts.done(flight.housekeeping)
            self.receipts.issued(flight.who, flight.changers)
        shared: dict[int, bytes] = {}
        for parcel, own in flight.outcomes(replies):
            if own is None:
                self.queue(parcel)
                continue
            answer = Answer(self.shard, self.acknowledged, own)
            if sending.hold:
                parcel.release()
                parcel.customer.write_large(frame_without_copying(answer, shared), sending.one_more())
            else:
                parcel.customer.write(frame(answer))


def _board(flight: Flight, waiting: list[Parcel]) -> list[Parcel]:
    """Returns those that are left."""
    left = []
    for parcel in waiting:
        if not parcel.customer.open:
            parcel.release()
        elif flight.fits(parcel):
            flight.take(parcel)
        else:
            left.append(parcel)
    return left


class _Sending:
    """Keeps a flight's hold until all its answers have left."""

    def __init__(self, hold: ByteHold | None) -> None:
        self.hold = hold
        self._unsent = 1

    def one_more(self) -> Callable[[], None]:
        self._unsent += 1
        return self.one_done

    def one_done(self) -> None:
        self._unsent -= 1
        if self.hold and not self._unsent:
            self.hold.release()
