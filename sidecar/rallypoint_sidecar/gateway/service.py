"""The sidecar's Unix socket, on which the hook asks for stores and shows that its process lives.

Each connection carries JSON lines, and at most one request. A process ends when its last connection closes.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import cast

from rallypoint_common.errors import RequestError
from rallypoint_contracts import journal, lines, wire
from rallypoint_engines.interface import Engine
from rallypoint_hook import names
from rallypoint_sidecar.gateway.head_start import gateway_listener
from rallypoint_sidecar.gateway.long_waits import LongWaits
from rallypoint_sidecar.gateway.outbox import Outbox
from rallypoint_sidecar.gateway.partings import Partings
from rallypoint_sidecar.gateway.tickets import LocalTicket, Process, Tickets
from rallypoint_sidecar.tcpstore.server import StoreServer

log = logging.getLogger(__name__)
_WATCH_INTERVAL = 1.0
_FACT_LINGER = 0.25
_VERDICTS_KEPT = 32


class Gateway:
    def __init__(
        self, engine: Engine, server: StoreServer, node: str | None, home: int | None = None
    ) -> None:
        """With a `home`, it speaks through the deputy of that shard."""
        token = secrets.token_hex(6)
        self.id = token if home is None else journal.relayed_id(token, home)
        self.node = node or f"unnamed-{token}"
        self._relayed, self._journals = home is not None, engine.journals[home or 0]
        self.engine = engine
        self._activity = server.activity
        self.outbox = Outbox(
            self._journals, journal.HOME_EVENTS if self._relayed else journal.EVENTS, self.id
        )
        self.tickets = Tickets(server, self.outbox)
        self.partings = Partings(self.outbox)
        self.processes: dict[str, Process] = {}
        self.connections: set[HookConnection] = set()
        self.broken: str | None = None
        # Why new requests wait for this sidecar to start again, after which the hook repeats them.
        self.postponed: Callable[[], str | None] = lambda: None
        self._facts: set[tuple[str, str]] = set()
        self._name_waits: dict[HookConnection, str] = {}

    def learn(self, node: str, kind: str, detail: str) -> None:
        if (node, kind) not in self._facts:
            self._facts.add((node, kind))
            self.outbox.send(journal.Fact(time.time(), node, kind, detail), _FACT_LINGER)

    def wait_for_name(self, connection: "HookConnection", node: str, detail: str) -> None:
        """This fact starts the rendezvous timeout, so it lasts only as long as a connection that gave it."""
        self._name_waits[connection] = node
        self.learn(node, journal.UNRESOLVED, detail)

    def end_name_wait(self, connection: "HookConnection") -> None:
        node = self._name_waits.pop(connection, None)
        if node is not None and node not in self._name_waits.values():
            self._facts.discard((node, journal.UNRESOLVED))
            self.outbox.send(journal.Fact(time.time(), node, journal.RESOLVED, ""))

    async def follow_verdicts(self) -> None:
        tail = self._journals.follow(journal.verdict_journal(self.id))
        try:
            async for entries in tail:
                for entry in entries:
                    for verdict in journal.read_verdicts(entry, self._activity.record_unreadable):
                        await self._obey(verdict)
                if tail.seen > _VERDICTS_KEPT:
                    tail.trim()
        except RequestError as error:
            self._break(journal.store_lost(error))

    async def watch_outages(self, timeout: float) -> None:
        while True:
            await self._tick()
            deadline = time.monotonic() + timeout
            while self.tickets.held and (unready := self.engine.unready):
                if time.monotonic() >= deadline:
                    message = f"the store has been out of reach for {timeout:g} s: {unready}"
                    self.tickets.refuse(message, list(self.tickets.held))
                await asyncio.sleep(_WATCH_INTERVAL)

    async def watch_waits(self) -> None:
        long_waits = LongWaits(self.engine)
        reported: list[journal.ReportedWait] = []
        while True:
            if not (self.tickets.held or self.tickets.granted or reported):
                self.tickets.busy.clear()
            await self._tick()
            found = await long_waits.find(list(self.tickets.granted.values()))
            if found != reported:
                reported = found
                self.outbox.send(journal.Waiting(found))

    async def _tick(self) -> None:
        await self.tickets.busy.wait()
        await asyncio.sleep(_WATCH_INTERVAL)

    async def _obey(self, verdict: journal.JournalVerdict) -> None:
        match verdict:
            case journal.Grant(space, numbers):
                await self.tickets.grant(space, numbers)
            case journal.Refuse(message, numbers):
                self.tickets.refuse(message, numbers)
            case journal.Revoke(message, numbers):
                self.tickets.revoke(message, numbers)
            case journal.Summon():
                if self._relayed:
                    self.outbox.send(journal.Present())
                self.outbox.flush()
            case journal.Drop(space):
                self.engine.drop_space(space)
            case journal.Dismiss(message):
                self._break(message)

    def _break(self, message: str) -> None:
        """Stores that are open go on. Only requests for new ones fail."""
        self.broken = message
        # A rank may have asked before the first link showed that this sidecar must start again.
        if not self.postponed():
            self.tickets.refuse(message, list(self.tickets.held))


class HookConnection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._unread = b""
        self._process: Process | None = None
        self._ticket: LocalTicket | None = None
        self._postponed: str | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._gateway.connections.add(self)

    def data_received(self, data: bytes) -> None:
        *whole, self._unread = (self._unread + data).split(b"\n")
        try:
            for line in whole:
                self._handle(lines.read_line(line))
            if len(self._unread) > lines.MAX_LINE:
                raise ValueError(f"a request is longer than {lines.MAX_LINE} bytes")
        except ValueError as error:
            self._reply(lines.ErrorReply(f"the sidecar refuses this request: {error}"))
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        gateway, process = self._gateway, self._process
        gateway.end_name_wait(self)
        if self not in gateway.connections or process is None:
            gateway.connections.discard(self)
            return
        gateway.connections.remove(self)
        process.connections -= 1
        if not process.connections:
            del gateway.processes[process.token]
            gateway.partings.ended(process)
            gateway.tickets.process_ended(process)

    def close(self) -> None:
        self._transport.close()

    def _handle(self, line: lines.Line) -> None:
        gateway = self._gateway
        match line:
            case lines.JoinLine() | lines.AttachLine():
                self._request(line, self._identify(line))
            case lines.ExpiredLine():
                self._expire()
            case lines.WithdrawLine() if self._ticket is not None:
                gateway.tickets.withdraw(self._ticket)
            case lines.HelloLine() | lines.ExitLine() | lines.ReapedLine():
                gateway.partings.hear(self._identify(line), line)
            case lines.FactLine(kind=journal.UNRESOLVED):
                gateway.wait_for_name(self, line.node or gateway.node, line.detail)
            case lines.FactLine():
                gateway.learn(line.node or gateway.node, line.kind, line.detail)
            case lines.LogLine():
                log.info("pid %s on %s: %r", line.pid, line.node or gateway.node, line.detail)

    def _identify(self, line: lines.Line) -> Process:
        if self._process is None:
            if not (token := line.process):
                raise ValueError("process must be given on a connection's first line")
            process = Process(token, line.node or self._gateway.node, line.family or token, line.pid)
            self._process = self._gateway.processes.setdefault(token, process)
            self._process.connections += 1
        return self._process

    def _request(self, line: lines.JoinLine | lines.AttachLine, process: Process) -> None:
        tickets = self._gateway.tickets
        if self._ticket is not None:
            raise ValueError("a connection carries one request")
        self._postponed = self._gateway.postponed()
        if self._postponed:
            return
        if self._gateway.broken:
            self._reply(lines.ErrorReply(self._gateway.broken))
        elif isinstance(line, lines.JoinLine):
            call = journal.Call(process.node, *line.place, line.function, line.world)
            self._gateway.partings.joins(process, line.rank, line.world)
            self._ticket = tickets.join(process, call, line.rank, self._reply)
        else:
            sender = tickets.next_number(), process.node, *line.place, process.family, process.pid
            attach = journal.Attach(*sender, line.host, line.workers, line.launchers, line.node_rank)
            self._ticket = tickets.attach(process, attach, self._reply)

    def _expire(self) -> None:
        gateway = self._gateway
        if self._postponed:
            self._reply(lines.ErrorReply(f"timed out: {self._postponed}"))
        if self._ticket is None:
            return
        if unready := gateway.engine.unready:
            gateway.tickets.refuse(
                f"timed out while the store is out of reach: {unready}", [self._ticket.number]
            )
        else:
            gateway.outbox.send(journal.Expired(self._ticket.number))

    def _reply(self, reply: lines.Reply) -> None:
        if not self._transport.is_closing():
            self._transport.write(lines.encode_reply(reply))


@contextlib.asynccontextmanager
async def open_gateway(
    engine: Engine,
    server: StoreServer,
    hook_dir: Path,
    node: str | None,
    outage_timeout: float = 300,
    home: int | None = None,
    opened: socket.socket | None = None,
) -> AsyncIterator[Gateway]:
    """Deliver the hook into `hook_dir`, and answer it there. Leave this before the engine closes."""
    gateway, path = Gateway(engine, server, node, home), hook_dir / names.SOCKET
    listener = await asyncio.get_running_loop().create_unix_server(
        lambda: HookConnection(gateway), sock=opened or gateway_listener(hook_dir), backlog=socket.SOMAXCONN
    )
    gateway.outbox.send(journal.Up(time.time(), gateway.node, socket.gethostname()))
    gateway.outbox.send(journal.Speaks(wire.VERSION))
    watchers = gateway.follow_verdicts(), gateway.watch_outages(outage_timeout), gateway.watch_waits()
    tasks = [asyncio.create_task(watcher) for watcher in watchers]
    try:
        yield gateway
    finally:
        listener.close()
        path.unlink(missing_ok=True)
        for task in tasks:
            task.cancel()
        while gateway.connections:
            gateway.connections.pop().close()
        gateway.outbox.close(journal.Down(time.time()))
