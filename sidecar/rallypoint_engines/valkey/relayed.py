"""A link whose rounds travel on the one connection that its sidecar has to a relay."""

from collections.abc import Callable
from typing import Any

from hiredis import ReplyError

from rallypoint_common.address import Address
from rallypoint_contracts.relay import Again, Answer, Listen, Mark, Past, ShardStanding, Work
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.dialer import loss_of
from rallypoint_engines.valkey.link import Link, LinkSettings, OutageLog
from rallypoint_engines.valkey.pacing import Pacer
from rallypoint_engines.valkey.relay_connection import RelayConnection
from rallypoint_engines.valkey.rounds import Round


class RelayedLink(Link):
    def __init__(
        self, shard: int, address: Address, settings: LinkSettings, pacer: Pacer, activity: Activity
    ) -> None:
        super().__init__(address, settings, pacer, activity)
        self._shard = shard
        self._connection: RelayConnection | None = None
        self.epoch = b""
        self._sent: tuple[Round, Callable[[list[Any]], None]] | None = None
        self._last_change = b"", 0  # its relay and flight
        self._doubts: list[bytes] = []
        self._unsettled = False  # the shard has yet to be shown those two, on this connection
        self._log = OutageLog()

    # The connection

    def attach(self, connection: RelayConnection) -> None:
        self._connection = connection
        self._unsettled = bool(self._doubts or self._last_change[1])
        for channel in self._subscribers:
            self._listen(channel, True)

    def detach(self, relay: Address, reason: str) -> None:
        if self._connection and self._sent and self._sent[0].changes:
            self._doubts.append(self._connection.address)
        self._connection = self._sent = None
        self.went_down(f"cannot reach shard {self._address} through the relay {relay}: {reason}")

    def take_standing(self, standing: ShardStanding) -> None:
        for prefix in standing.mutable:
            self.hear(layout.MUTABLE_CHANNEL, prefix)
        if standing.problem is None:
            self._come_up(standing.epoch)
        elif standing.verdict:
            self.condemn(standing.verdict, standing.problem)
        elif not self._condemned:
            if self.problem is None:
                self._log.began(standing.problem)
            self.went_down(standing.problem)

    def _come_up(self, epoch: bytes) -> None:
        if self.epoch and epoch != self.epoch:  # this relay never saw the shard as it was
            self._mark(b"lost")
            self.condemn(b"lost", loss_of(self._address, self._settings.generation))
        elif self._connection and self.problem and not self._condemned:
            self.epoch = epoch
            self._log.ended(f"shard {self._address} is connected")
            self._came_up(self, self._connection.address)
            if self._unsettled:
                self.pipeline.probe()

    def _listen(self, channel: bytes, on: bool) -> None:
        if self._connection:
            self._connection.send(Listen(self._shard, channel, on))

    def _mark(self, mark: bytes) -> None:
        if self._connection:
            self._connection.send(Mark(self._shard, mark))

    # Rounds

    def carry(self, batch: Round, on_replies: Callable[[list[Any]], None]) -> None:
        # The relay keeps a round that may have reached the shard, and answers it after the shard's return.
        if self._connection and not self._sent:
            self._sent = batch, on_replies
            past = Past(*self._last_change, self._doubts) if self._unsettled else None
            self._connection.send(Work(self._shard, batch.number, *batch.parts(), past))

    def abort(self, reason: str) -> None:
        if self._connection:
            self._connection.abort(reason)

    def answered(self, answer: Answer) -> None:
        assert self._sent and self._connection
        (batch, on_replies), self._sent = self._sent, None
        if batch.changes:
            self._last_change = self._connection.address[: layout.LINK_ID_SIZE], answer.flight
        self._doubts, self._unsettled = [], False
        on_replies(answer.replies)

    def declined(self, again: Again) -> None:
        assert self._sent
        (batch, on_replies), self._sent = self._sent, None
        if again.leased:
            on_replies([ReplyError("LEASED")])
        elif self.problem is None:
            self.carry(batch, on_replies)
