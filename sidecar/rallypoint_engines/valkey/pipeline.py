"""The work queued for one shard. It outlives connections, which is what makes a broken one a mere pause.

Rounds go out one at a time, in order, and each stays queued until its replies have all arrived.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from time import monotonic
from typing import Any, Protocol

from rallypoint_common.errors import OutageError, RequestError
from rallypoint_engines.interface import Done, nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.leases import RETRY_AFTER, Lease
from rallypoint_engines.valkey.pacing import Pacer
from rallypoint_engines.valkey.resp import Command
from rallypoint_engines.valkey.rounds import Callback, Found, Round, must_wait_for_leases

# What may pile up while the shard is away. Clients that stay connected are held back long before this.
MAX_BACKLOG_ROUNDS = 200
MAX_BACKLOG_BYTES = 64 * 1024 * 1024
_SERIAL_SIZE = layout.TOKEN_SIZE - layout.ADDRESS_SIZE


class Carrier(Protocol):
    """Takes rounds to the shard, for as long as one connection lasts."""

    def carry(self, batch: Round, on_replies: Callable[[list[Any]], None]) -> None: ...

    def abort(self, reason: str) -> None: ...


class WakeToken:
    """One waiter's place in one key's list on the shard, where it has the pipeline's address before it."""

    __slots__ = ("enlisted", "key", "on_end", "serial", "space")

    def __init__(self, serial: bytes, space: bytes, key: bytes, on_end: Done[None]) -> None:
        self.serial, self.space, self.key = serial, space, key
        self.on_end: Done[None] | None = on_end  # None once withdrawn
        self.enlisted = False


class Pipeline:
    def __init__(self, pacer: Pacer) -> None:
        self.id = secrets.token_hex(layout.LINK_ID_SIZE // 2).encode()
        self.acknowledged = 0
        # While set, requests fail at once. `on_refused` hears of each.
        self.refusal: RequestError | None = None
        self.on_refused: Callable[[], None] = nothing
        self.on_served: Callable[[], None] = nothing
        self.lease = Lease(self.probe)
        self._address = self.id + layout.NO_SLOT
        self._pacer = pacer
        self._connection: Carrier | None = None
        self._rounds: deque[Round] = deque()
        self._in_flight = False
        self._due = False
        self._tokens: dict[bytes, WakeToken] = {}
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

    def guard(self, space: bytes, key: bytes) -> None:
        """Precedes each change to a key that sidecars cache."""
        if batch := self._admit(nothing):
            batch.guarded.append((space, key))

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

    def probe(self) -> None:
        """Makes sure of a round trip."""
        if self._connection and not self._rounds:
            self._rounds.append(Round())
            self.flush()

    # Waiting

    def enlist(
        self, op: bytes, space: bytes, key: bytes, size: int, on_answer: Callback, on_end: Done[None]
    ) -> WakeToken:
        """`on_answer` gets the shard's answer to `op`. `on_end` runs on a wake-up, which may come first."""
        token = WakeToken(next(self._serials).to_bytes(_SERIAL_SIZE), space, key, on_end)
        if batch := self._admit(on_answer):
            self._tokens[token.serial] = token
            answered = partial(self._answered, token, on_answer)
            batch.enlist(op, space, key, self._address + token.serial, size, answered)
        return token

    def _answered(self, token: WakeToken, on_answer: Callback, answer: object) -> None:
        token.enlisted = True
        if answer == 0:
            self._end(token.serial)
        elif answer is None:
            self._tokens.pop(token.serial, None)
        elif token.on_end is None:
            self.withdraw(token)
        on_answer(answer)

    def withdraw(self, token: WakeToken) -> None:
        token.on_end = None
        if token.enlisted and token.serial in self._tokens:
            del self._tokens[token.serial]
            self.post(b"withdraw", token.space, token.key, self._address + token.serial)

    def wake(self, token_ids: bytes) -> None:
        for at in range(layout.ADDRESS_SIZE, len(token_ids), layout.TOKEN_SIZE):
            token = self._tokens.get(token_ids[at : at + _SERIAL_SIZE])
            # One that was withdrawn too early stays, so that its withdrawal passes a pushed item on.
            if token and token.on_end:
                self._end(token.serial)

    def _end(self, serial: bytes) -> None:
        token = self._tokens.pop(serial, None)
        if token and token.on_end:
            token.on_end(None)

    def _rechecked(self, serial: bytes, still_waiting: object) -> None:
        if still_waiting == 0:
            self._end(serial)

    # Sending

    def resume(self, connection: Carrier, address: bytes) -> None:
        """Wake-ups now come to `address`."""
        self._connection, self.refusal, self._in_flight = connection, None, False
        before, self._address = self._address, address
        if address != before and self._rounds:
            self._rounds[-1].open = False  # tokens that a round merges have one address
        # Wake-ups that were published while we were away are lost, but the shard's lists tell of them.
        for serial, token in self._tokens.items():
            op, moved = (b"recheck", b"") if address == before else (b"readdress", address + serial)
            self.post(op, token.space, token.key, before + serial + moved, partial(self._rechecked, serial))
        self.flush()

    def pause(self) -> None:
        self._connection = None

    def refuse(self, error: RequestError) -> None:
        """Fail all that is waiting and all that comes, until `resume`."""
        self.refusal = error
        for batch in list(self._rounds):
            batch.give_up(error)
        for token in list(self._tokens.values()):
            if on_end := token.on_end:
                self.withdraw(token)
                on_end(error)

    def flush(self) -> None:
        self._due = bool(self._rounds)
        if self._in_flight or self._connection is None or not self._rounds:
            return
        batch = self._rounds[0]
        batch.open = False
        if batch.changes:
            batch.number = self.acknowledged + 1
        if self.lease.mutable:
            batch.guarded = [pair for pair in batch.guarded if not self.lease.may_change(b"".join(pair))]
        self._in_flight, self._due = True, len(self._rounds) > 1
        batch.first_sent = batch.first_sent or monotonic()
        self._connection.carry(batch, self._on_replies)

    def _send_again(self, connection: Carrier) -> None:
        if connection is self._connection:
            self._in_flight = False
            self.flush()

    def _on_replies(self, replies: list[Any]) -> None:
        if self._connection is None:
            return
        batch = self._rounds[0]
        if refusal := batch.refusal(replies):
            if must_wait_for_leases(replies):
                self.on_served()
                asyncio.get_running_loop().call_later(RETRY_AFTER, self._send_again, self._connection)
            else:
                self._connection.abort(refusal)
            return
        self.lease.since = batch.first_sent
        self._rounds.popleft()
        self._in_flight, self.refusal = False, None
        self.on_served()
        self.acknowledged = batch.number or self.acknowledged
        self._pacer.deliver(batch.complete, replies)
        if self._due:
            self.flush()
