"""One client's socket: feeds its session, pushes back when either side is slow, and closes on errors."""

import asyncio
import logging
import resource
from collections.abc import Sequence
from itertools import takewhile
from typing import Protocol, cast

from rallypoint_common.errors import ProtocolError, RequestError
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import KeySpace
from rallypoint_engines.torch_keys import CLIENT_COUNTER, is_polled
from rallypoint_sidecar.tcpstore import codec
from rallypoint_sidecar.tcpstore.codec import Request, RequestReader
from rallypoint_sidecar.tcpstore.large_requests import LargeRequests
from rallypoint_sidecar.tcpstore.session import Session, expects_reply

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 64 * 1024
LARGE_REQUEST = 256 * 1024
# How long a CANCEL_WAIT keeps its place in line, which is ample unless a shard is away.
CANCEL_PATIENCE = 0.25
# Kept free for shard links and the metrics port, which must work when clients have used up the rest.
SPARE_DESCRIPTORS = 24


class OutOfDescriptors(RequestError):
    kind = "network"


class Server(Protocol):
    """What all of a sidecar's connections share."""

    activity: Activity
    large_requests: LargeRequests
    connections: set["Connection"]
    stopping: bool


class Port(Protocol):
    """What the connections to one port share."""

    space: KeySpace
    port: int
    used: bool

    def attach(self, connection: "Connection") -> None: ...

    def detach(self, connection: "Connection") -> None: ...

    def mark_used(self) -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, server: Server, port: Port) -> None:
        self._port, self._server, self._activity = port, server, server.activity
        self._reader = RequestReader()
        self.session = Session(self, port.space, self._activity)
        self.bytes_read = 0
        self._line_bytes = 0
        self._reading = True
        self._at_rest = False
        self._input_ended = False
        self._lost = False
        self._large = False
        self._cancel_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._activity.connections += 1
        self._activity.open_connections += 1
        self._server.connections.add(self)
        self._port.attach(self)
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        # The kernel hands out the lowest free descriptor, so its number tells how many are in use.
        if transport.get_extra_info("socket").fileno() >= limit - SPARE_DESCRIPTORS > 0:
            advice = "raise the sidecar's RLIMIT_NOFILE (ulimit -n)"
            self.session.fail(
                OutOfDescriptors(f"too many open files: the descriptor limit is {limit}; {advice}")
            )

    def data_received(self, data: bytes) -> None:
        request = codec.lone_request(data) if self._at_rest else None
        if request and (reply := self.session.answer_if_known(request)):
            self._transport.write(reply)
        elif request and not self._server.stopping:
            self._at_rest = False
            self.session.serve_at_once(request)
        elif not self._input_ended:
            self._read_requests(data)

    def _read_requests(self, data: bytes) -> None:
        self._at_rest = False
        session, activity = self.session, self._activity
        activity.reads += 1
        self.bytes_read += len(data)
        self._line_bytes += len(data)
        requests: list[Request] = []
        try:
            self._reader.feed(data, requests)
        except ProtocolError as error:
            self._report(error)
            self._end_input()
        if self._server.stopping and any(map(expects_reply, requests)):
            requests = list(takewhile(lambda request: not expects_reply(request), requests))
            self._end_input()
        if requests:
            for request in requests:
                activity.requests[request[0]] += 1
            if not self._port.used and not all(map(_is_housekeeping, requests)):
                self._port.mark_used()
            if self._reader.old_dialect:
                # It has no CANCEL_WAIT: a further request is the only sign that it gave up waiting.
                session.forget_waits()
            session.line.extend(requests)
        session.serve()
        if session.line and session.line[-1][0] == codec.CANCEL_WAIT:
            self._hurry_cancel()

    def eof_received(self) -> bool:
        if self._reader.mid_request and not self._input_ended:
            self._report(ProtocolError("the client left in the middle of a request"))
        self._end_input()
        if self.session.wait and not self.session.line:
            self._transport.close()
        self.progressed()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        self._end_input()
        self._activity.open_connections -= 1
        self._port.detach(self)
        self.session.abandon()
        self.progressed()

    def pause_writing(self) -> None:
        self.session.client_reads = self._at_rest = False

    def resume_writing(self) -> None:
        self.session.client_reads = True
        asyncio.get_running_loop().call_soon(self.session.serve)

    def send(self, pieces: Sequence[bytes]) -> None:
        if not self._transport.is_closing():
            self._transport.writelines(pieces)

    def refuse(self, error: RequestError) -> None:
        self._report(error)
        self._end_input()
        if self.session.client_reads:
            self._transport.close()
        else:
            self._transport.abort()
        self.progressed()

    def close(self) -> None:
        self._transport.close()

    @property
    def stalled_by_client(self) -> bool:
        """Whether the next step is the client's, and not a shard's."""
        return not self.session.client_reads or (self._reading and self._reader.mid_request)

    def progressed(self) -> None:
        session, held = self.session, self._reader.held
        if not session.line:
            self._line_bytes = 0
        admitted = True
        if self._large or held > LARGE_REQUEST:
            self._large = held > LARGE_REQUEST or not session.idle
            if self._large:
                admitted = self._server.large_requests.admit(self)
            else:
                self._server.large_requests.release(self)
        if not self._input_ended:
            self._at_rest = session.at_rest and self._port.used and self._reader.between_current_requests
            reading = admitted and (self._line_bytes <= MAX_LINE_BYTES or session.may_be_cancelled)
            if reading != self._reading and not self._transport.is_closing():
                self._reading = reading
                (self._transport.resume_reading if reading else self._transport.pause_reading)()
        elif session.idle:
            self._transport.close()
            if self._lost:
                self._server.connections.discard(self)

    def _end_input(self) -> None:
        self._input_ended, self._at_rest = True, False
        self._reader = RequestReader()

    def _hurry_cancel(self) -> None:
        if self._cancel_timer:
            self._cancel_timer.cancel()
        self._cancel_timer = asyncio.get_running_loop().call_later(
            CANCEL_PATIENCE, self.session.cancel_out_of_turn
        )

    def _report(self, error: RequestError) -> None:
        self._activity.errors[error.kind] += 1
        log.warning("closing a client's connection to port %d: %s", self._port.port, error)


def _is_housekeeping(request: Request) -> bool:
    """Whether PyTorch sends this by itself, so that it does not show that the rank has used the store."""
    op = request[0]
    if op == codec.CHECK:
        return all(map(is_polled, request[1]))
    return op in (codec.VALIDATE, codec.PING) or (op == codec.ADD and request[1] == CLIENT_COUNTER)
