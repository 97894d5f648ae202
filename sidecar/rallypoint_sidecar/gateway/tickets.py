"""A sidecar's side of each request: tells the registrar, and turns its verdict into a port or an error."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rallypoint_common.address import Address
from rallypoint_common.errors import BackendError, SetupError
from rallypoint_contracts import journal
from rallypoint_contracts.journal import Attach, Call, How
from rallypoint_contracts.lines import ErrorReply, PortReply, Reply
from rallypoint_sidecar.gateway.outbox import Outbox, linger_for
from rallypoint_sidecar.tcpstore.server import StorePort, StoreServer

log = logging.getLogger(__name__)
_LOOPBACK = Address("127.0.0.1", 0)
Answer = Callable[[Reply], None]


@dataclass(slots=True, eq=False)
class Process:
    """It lives as long as one of its connections to the gateway."""

    token: str
    node: str
    family: str
    pid: int
    connections: int = 0
    tickets: dict[int, "LocalTicket"] = field(default_factory=dict)
    last_words: tuple[float, How, str] | None = None


@dataclass(slots=True, eq=False)
class LocalTicket:
    number: int
    process: Process
    reply: Answer
    rank: int | None = None  # None for an attach
    world: int = 0
    of_launcher: bool = False
    space: str = ""
    port: StorePort | None = None
    connected: bool = False
    released: bool = False


class Tickets:
    def __init__(self, server: StoreServer, outbox: Outbox) -> None:
        self.held: dict[int, LocalTicket] = {}
        self.granted: dict[int, LocalTicket] = {}
        self.busy = asyncio.Event()
        self._server, self._outbox = server, outbox
        self._numbers = itertools.count()
        self._used_space = ""
        self._arriving = True

    def next_number(self) -> int:
        return next(self._numbers)

    def join(self, process: Process, call: Call, rank: int, reply: Answer) -> LocalTicket:
        ticket = self._hold(LocalTicket(self.next_number(), process, reply, rank, call.world))
        joiners = [journal.Joiner(ticket.number, rank, process.family, process.pid)]
        self._outbox.send_merged(
            call, journal.Joining(time.time(), call, joiners), joiners, linger_for(call.world)
        )
        return ticket

    def attach(self, process: Process, attach: Attach, reply: Answer) -> LocalTicket:
        ticket = self._hold(LocalTicket(attach.ticket, process, reply, of_launcher=attach.launchers > 0))
        self._outbox.send(journal.Attaching(time.time(), attach))
        return ticket

    async def grant(self, space: str, numbers: Sequence[int]) -> None:
        for number in numbers:
            if ticket := self.held.get(number):
                await self._open_port(ticket, space)

    def refuse(self, message: str, numbers: Sequence[int]) -> None:
        for number in numbers:
            if ticket := self.held.get(number):
                log.warning("refused pid %s on %s: %s", ticket.process.pid, ticket.process.node, message)
                self.withdraw(ticket)
                ticket.reply(ErrorReply(message))

    def revoke(self, message: str, numbers: Sequence[int]) -> None:
        for number in numbers:
            if (ticket := self.granted.get(number)) and ticket.port:
                self._release(ticket)
                ticket.port.fail(BackendError(message))

    def withdraw(self, ticket: LocalTicket) -> None:
        """Give up a held request, even if its grant is already on the way."""
        if ticket.number in self.held:
            self._end(ticket, time.time(), "", "", used=False)

    def process_ended(self, process: Process) -> None:
        at, how, detail = process.last_words or (time.time(), "vanished", "")
        # Its death counts once, as that of its rank in its largest group. A helper's does not count.
        main = max(process.tickets.values(), key=lambda ticket: ticket.world, default=None)
        for ticket in list(process.tickets.values()):
            counts = ticket is main and ticket.rank is not None and process.family == process.token
            used = ticket.port is not None and ticket.port.used
            self._end(ticket, at, how if counts else "", detail, used)

    def _hold(self, ticket: LocalTicket) -> LocalTicket:
        self._turn(arriving=True)
        self.held[ticket.number] = ticket.process.tickets[ticket.number] = ticket
        self.busy.set()
        return ticket

    async def _open_port(self, ticket: LocalTicket, space: str) -> None:
        try:
            port = await self._server.listen(_LOOPBACK, space, lambda: self._port_changed(ticket))
        except (OSError, SetupError) as error:
            self.refuse(f"the sidecar cannot open a port: {error}", [ticket.number])
            return
        if self.held.pop(ticket.number, None) is None:
            port.close()
            return
        ticket.port, ticket.space = port, space
        self.granted[ticket.number] = ticket
        for earlier in list(ticket.process.tickets.values()):
            if earlier.released and earlier.world <= ticket.world:
                self._end(earlier, time.time(), "", "", used=True)  # or a loop of inits would pile them up
        ticket.reply(PortReply(port.port, space))

    def _port_changed(self, ticket: LocalTicket) -> None:
        if ticket.port is None or ticket.released:
            return
        if ticket.port.used and ticket.rank is not None and ticket.space != self._used_space:
            self._used_space = ticket.space
            self._outbox.send(journal.Used(ticket.space), linger_for(ticket.world))
        if ticket.port.connections:
            ticket.connected = True
        elif ticket.connected:
            self._release(ticket)

    def _end(self, ticket: LocalTicket, at: float, how: How, detail: str, used: bool) -> None:
        self._turn(arriving=False)
        self.held.pop(ticket.number, None)
        del ticket.process.tickets[ticket.number]
        ended = journal.Ended(at, how, detail, used, [ticket.number])
        self._outbox.send_merged((how, detail, used), ended, ended.tickets, linger_for(ticket.world))
        # A forked child may still be using the connection.
        if not ticket.released and not (ticket.port and ticket.port.connections):
            self._release(ticket)

    def _release(self, ticket: LocalTicket) -> None:
        self._turn(arriving=False)
        ticket.released = True
        if ticket.port is not None:
            ticket.port.close()
            del self.granted[ticket.number]
        if ticket.rank is None:
            ticket.process.tickets.pop(ticket.number, None)
        released = journal.Released([ticket.number])
        self._outbox.send_merged("released", released, released.tickets, linger_for(ticket.world))

    def _turn(self, arriving: bool) -> None:
        """Arrivals may overtake each other, and so may departures, but neither may overtake the other."""
        if arriving != self._arriving:
            self._arriving = arriving
            self._outbox.keep_order()
