"""The work queued for one shard. It outlives connections, which is what makes a broken one a mere pause.

Rounds go out one at a time, in order, and each stays queued until its replies have all arrived.
"""

import secrets
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

from rallypoint_sidecar.engine import Done, nothing
from rallypoint_sidecar.errors import OutageError, RequestError
from rallypoint_sidecar.sharded import layout
from rallypoint_sidecar.sharded.pacing import Pacer
from rallypoint_sidecar.sharded.resp import Command, RespConnection
from rallypoint_sidecar.sharded.rounds import Callback, Found, Round

# What may pile up while the shard is away. Clients that stay connected are held back long before this.
MAX_BACKLOG_ROUNDS = 200
MAX_BACKLOG_BYTES = 64 * 1024 * 1024


class Ticket:
    """One waiter's place in one key's list on the shard."""

    __slots__ = ("enlisted", "id", "key", "on_end", "space")

    def __init__(self, ticket_id: bytes, space: bytes, key: bytes, on_end: Done[None]) -> None:
        self.id, self.space, self.key = ticket_id, space, key
        self.on_end: Done[None] | None = on_end  # None once withdrawn
        self.enlisted = False


class Pipeline:
    def __init__(self, attempt: int, pacer: Pacer) -> None:
        self.id = secrets.token_hex(layout.LINK_ID_SIZE // 2).encode()
        self.links_key = layout.links_key(attempt)
        self.acknowledged = 0
        # While set, requests fail at once. `on_refused` hears of each.
        self.refusal: RequestError | None = None
        self.on_refused: Callable[[], None] = nothing
        self.on_served: Callable[[], None] = nothing
        self._pacer = pacer
        self._connection: RespConnection | None = None
        self._rounds: deque[Round] = deque()
        self._in_flight = False
        self._due = False
        self._tickets: dict[bytes, Ticket] = {}
        self._serials = count()

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def busy(self) -> bool:
        return self._connection is not None and bool(self._rounds)

    # Queueing

    def _open_round(self) -> Round:
        self._pacer.queued(self)
        rounds = self._rounds
        if not rounds or not rounds[-1].open:
            rounds.append(Round())
        return rounds[-1]

    def _admit(self, done: Callback) -> Round | None:
        refusal = self.refusal
        if refusal is None and self._connection is None and self._backlog_is_full():
            refusal = OutageError("a shard is out of reach, and the sidecar can hold no more requests for it")
        if refusal is None:
            return self._open_round()
        self.on_refused()
        done(refusal)
        return None

    def _backlog_is_full(self) -> bool:
        rounds = self._rounds
        return len(rounds) > MAX_BACKLOG_ROUNDS or sum(queued.size for queued in rounds) > MAX_BACKLOG_BYTES

    def change(
        self, op: bytes, space: bytes, key: bytes, first: bytes, second: bytes, done: Callback
    ) -> None:
        if batch := self._admit(done):
            batch.change(op, space, key, first, second, done)

    def set(self, space: bytes, key: bytes, value: bytes, cached: bytes, done: Callback) -> None:
        if batch := self._admit(done):
            batch.set(space, key, value, cached, done)

    def add(self, space: bytes, key: bytes, delta: int, done: Done[int]) -> None:
        if batch := self._admit(done):
            batch.add(space, key, delta, done)

    def read(self, hash_name: bytes, keys: Sequence[bytes], size_each: int, done: Done[Found]) -> None:
        if batch := self._admit(done):
            batch.read(hash_name, keys, size_each, done)

    def query(self, command: Command, done: Callback) -> None:
        if batch := self._admit(done):
            batch.query(command, done)

    def post(self, op: bytes, space: bytes, key: bytes, argument: bytes, done: Callback = nothing) -> None:
        """A change of our own, which waits out an outage of any length."""
        if self.refusal is None or isinstance(self.refusal, OutageError):
            self._open_round().change(op, space, key, argument, b"", done)

    # Waiting

    def enlist(
        self, op: bytes, space: bytes, key: bytes, size: int, on_answer: Callback, on_end: Done[None]
    ) -> Ticket:
        """`on_answer` gets the shard's answer to `op`. `on_end` runs on a wake-up, which may come first."""
        ticket = Ticket(b"%b%012x" % (self.id, next(self._serials)), space, key, on_end)
        if batch := self._admit(on_answer):
            self._tickets[ticket.id] = ticket
            batch.enlist(op, space, key, ticket.id, size, partial(self._answered, ticket, on_answer))
        return ticket

    def _answered(self, ticket: Ticket, on_answer: Callback, answer: object) -> None:
        ticket.enlisted = True
        if answer == 0:
            self._end(ticket.id)
        elif answer is None:
            self._tickets.pop(ticket.id, None)
        elif ticket.on_end is None:
            self.withdraw(ticket)
        on_answer(answer)

    def withdraw(self, ticket: Ticket) -> None:
        ticket.on_end = None
        if ticket.enlisted and ticket.id in self._tickets:
            del self._tickets[ticket.id]
            self.post(b"withdraw", ticket.space, ticket.key, ticket.id)

    def wake(self, ticket_ids: bytes) -> None:
        for at in range(0, len(ticket_ids), layout.TICKET_SIZE):
            ticket = self._tickets.get(ticket_ids[at : at + layout.TICKET_SIZE])
            # One that was withdrawn too early stays, so that its withdrawal passes a pushed item on.
            if ticket and ticket.on_end:
                self._end(ticket.id)

    def _end(self, ticket_id: bytes) -> None:
        ticket = self._tickets.pop(ticket_id, None)
        if ticket and ticket.on_end:
            ticket.on_end(None)

    def _rechecked(self, ticket_id: bytes, still_waiting: object) -> None:
        if still_waiting == 0:
            self._end(ticket_id)

    # Sending

    def resume(self, connection: RespConnection) -> None:
        self._connection, self.refusal, self._in_flight = connection, None, False
        # Wake-ups that were published while we were away are lost, but the shard's lists tell of them.
        for ticket in self._tickets.values():
            self.post(b"recheck", ticket.space, ticket.key, ticket.id, partial(self._rechecked, ticket.id))
        self.flush()

    def pause(self) -> None:
        self._connection = None

    def refuse(self, error: RequestError) -> None:
        """Fail all that is waiting and all that comes, until `resume`."""
        self.refusal = error
        for batch in list(self._rounds):
            batch.give_up(error)
        for ticket in list(self._tickets.values()):
            if on_end := ticket.on_end:
                self.withdraw(ticket)
                on_end(error)

    def flush(self) -> None:
        self._due = bool(self._rounds)
        if self._in_flight or self._connection is None or not self._rounds:
            return
        batch = self._rounds[0]
        batch.open = False
        if batch.changes:
            batch.number = self.acknowledged + 1
        self._in_flight, self._due = True, len(self._rounds) > 1
        self._connection.send(*batch.encode(self.links_key, self.id), self._on_replies)

    def _on_replies(self, replies: list[Any]) -> None:
        if self._connection is None:
            return
        batch = self._rounds[0]
        if refusal := batch.refusal(replies):
            self._connection.abort(refusal)
            return
        self._rounds.popleft()
        self._in_flight, self.refusal = False, None
        self.on_served()
        self.acknowledged = batch.number or self.acknowledged
        self._pacer.deliver(batch.complete, replies)
        if self._due:
            self.flush()
