"""One client's requests, served in the order that a single-threaded server would serve them. No I/O.

Three rules give that order on top of several shards:
- A request waits until the previous one has its reply, or is a parked wait.
- A write has no reply, so the next request waits for its acknowledgement, unless both share a lane.
- CANCEL_WAIT may jump the line, because a wait must end at the client's timeout even during an outage.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from rallypoint_common.errors import RequestError
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import KEYS_PER_GET, NO_LANE, Cancel, KeySpace, nothing
from rallypoint_sidecar.tcpstore import codec, replies
from rallypoint_sidecar.tcpstore.codec import Request, encode_integer

MAX_UNACKED_WRITES = 1024
MAX_UNACKED_BYTES = 1024 * 1024

_ARRIVAL = codec.NEXT_PAIR + 1  # what is left of a BARRIER that was cancelled while it stood in line
_MORE_KEYS = _ARRIVAL + 1  # what is left to send of the reply to LIST_KEYS
_KEYS_PER_PIECE = 1024
_WRITES = frozenset({codec.SET, codec.APPEND, codec.QUEUE_PUSH, codec.MULTI_SET, codec.NEXT_PAIR, _ARRIVAL})
_SILENT = _WRITES | {codec.VALIDATE}


class Client(Protocol):
    def send(self, pieces: Sequence[bytes]) -> None: ...

    def refuse(self, error: RequestError) -> None: ...

    def progressed(self) -> None:
        """The session has served all that it can for now."""


class Wait:
    """The engine's Waiter. It outlives its cancellation, so it checks that it is still the current one."""

    __slots__ = ("cancel", "is_parked", "keys", "session", "since")

    def __init__(self, session: "Session", keys: Sequence[bytes]) -> None:
        self.session, self.keys, self.since = session, keys, time.monotonic()
        self.is_parked = False
        self.cancel: Cancel = nothing

    def parked(self) -> None:
        if self.session.wait is self and not self.is_parked:
            self.session.on_parked(self)

    def wake(self, values: Sequence[bytes] | None = None) -> None:
        if self.session.wait is self:
            self.session.on_wake(self, values)

    def fail(self, error: RequestError) -> None:
        if self.session.wait is self:
            self.session.fail(error)


class Session:
    def __init__(self, client: Client, space: KeySpace, activity: Activity) -> None:
        self._client, self._space, self._activity = client, space, activity
        self._known = space.known
        self.line: deque[Request] = deque()
        self.wait: Wait | None = None
        self.client_reads = True
        self.unacked_bytes = 0
        self._unacked = 0
        self._lane = NO_LANE
        self._awaiting = False
        self._serving = False
        self._abandoned = False
        self._failed = False
        self._unsent_keys: Sequence[bytes] = ()
        self._prefetched: tuple[Sequence[bytes], Sequence[bytes]] | None = None

    @property
    def idle(self) -> bool:
        return self._failed or not (self.line or self._unacked or self._awaiting)

    @property
    def at_rest(self) -> bool:
        """Whether the next request would be served at once."""
        return self.client_reads and not (self.line or self._unacked or self._awaiting or self.wait)

    def answer_if_known(self, request: Request) -> bytes | None:
        """A shortcut for a session at rest. It gives the reply that `serve` would, at far less cost."""
        op, value = request[0], None
        if op == codec.WAIT:
            value = self._known(request[1][0])
        elif op == codec.GET:
            key, prefetched = request[1], self._prefetched
            value = prefetched[1][0] if prefetched and prefetched[0] == [key] else self._known(key)
        if value is None:
            return None
        self._prefetched = None
        self._activity.requests[op] += 1
        if op == codec.GET:
            return encode_integer(len(value)) + value
        self._activity.waits[0] += 1
        return replies.READY

    def serve_at_once(self, request: Request) -> None:
        """Another, for a request with a reply: it need not stand in a line that is empty."""
        self._activity.requests[request[0]] += 1
        _HANDLERS[request[0]](self, request)

    @property
    def writing(self) -> bool:
        """Whether a write that the client takes for done has yet to land."""
        return not self._failed and (self._unacked > 0 or any(request[0] in _WRITES for request in self.line))

    def serve(self) -> None:
        if self._serving or self._failed:
            return
        self._serving = True
        line = self.line
        while line and not self._awaiting and self.client_reads:
            request = line[0]
            if self._unacked and self._must_hold(request):
                break
            line.popleft()
            _HANDLERS[request[0]](self, request)
        self._serving = False
        self._client.progressed()

    def abandon(self) -> None:
        """The client is gone. What it wrote still lands."""
        self._abandoned = self.client_reads = True
        self.drop_wait()
        self.serve()

    def fail(self, error: RequestError) -> None:
        if not self._failed:
            self._failed = True
            self.line.clear()
            self.drop_wait()
            self._set_awaiting(False)
            self._client.refuse(error)

    def _must_hold(self, request: Request) -> bool:
        op = request[0]
        if self._unacked >= MAX_UNACKED_WRITES or self.unacked_bytes >= MAX_UNACKED_BYTES:
            return True
        if op in (codec.NEXT_PAIR, _MORE_KEYS):
            return False
        if op in (codec.WAIT, codec.CHECK, codec.MULTI_GET):
            return len(request[1]) != 1 or not self._shares_lane(request[1][0])
        return len(request) == 1 or op in (codec.PING, codec.VALIDATE) or not self._shares_lane(request[1])

    def _shares_lane(self, key: bytes) -> bool:
        return self._lane != NO_LANE and self._space.lane(key) == self._lane

    # Writes

    def _begin_write(self, key: bytes, size: int) -> None:
        lane = self._space.lane(key)
        self._lane = lane if not self._unacked or lane == self._lane else NO_LANE
        self._unacked += 1
        self.unacked_bytes += len(key) + size
        self._prefetched = None

    def _acknowledged(self, result: object) -> None:
        self._unacked -= 1
        if not self._unacked:
            self.unacked_bytes = 0
        if isinstance(result, RequestError):
            self.fail(result)
        elif not self._unacked:
            self.serve()

    def _write(self, request: Request) -> None:
        op, key, value = request
        space = self._space
        self._begin_write(key, len(value))
        write = space.append if op == codec.APPEND else space.push if op == codec.QUEUE_PUSH else space.set
        write(key, value, self._acknowledged)

    # Requests with a reply

    def _set_awaiting(self, awaiting: bool) -> None:
        self._activity.awaiting_engine += awaiting - self._awaiting
        self._awaiting = awaiting
        self._prefetched = None

    def _expect(self, encode: Callable[[Any], Sequence[bytes]]) -> Callable[[object], None]:
        def reply(result: object) -> None:
            if isinstance(result, RequestError):
                self.fail(result)
            elif not self._failed:
                self._set_awaiting(False)
                self._client.send(encode(result))
                self.serve()

        self._set_awaiting(True)
        return reply

    def _get(self, request: Request) -> None:
        keys = [request[1]] if request[0] == codec.GET else request[1]
        prefetched, self._prefetched = self._prefetched, None
        if prefetched and prefetched[0] == keys:
            self._client.send(replies.strings(prefetched[1]))
        elif keys and not self._abandoned:
            self._unsent_keys = keys
            self._space.get(keys[:KEYS_PER_GET], self._expect(self._encode_values))

    def _encode_values(self, values: Sequence[bytes]) -> Sequence[bytes]:
        # The rest goes back in line, so that a long reply is fetched only as fast as the client reads.
        if len(values) < len(self._unsent_keys):
            self.line.appendleft((codec.MULTI_GET, self._unsent_keys[len(values) :]))
        self._unsent_keys = ()
        return replies.strings(values)

    def _add(self, request: Request) -> None:
        self._space.add(request[1], request[2], self._expect(replies.integer))

    def _compare_set(self, request: Request) -> None:
        self._space.compare_set(request[1], request[2], request[3], self._expect(replies.string))

    def _check(self, request: Request) -> None:
        self._space.check(request[1], self._expect(replies.presence))

    def _delete(self, request: Request) -> None:
        self._space.delete(request[1], self._expect(replies.integer))

    def _pop(self, request: Request) -> None:
        self._space.pop(request[1], self._expect(replies.popped))

    def _queue_length(self, request: Request) -> None:
        self._space.queue_length(request[1], self._expect(replies.integer))

    def _count_keys(self, request: Request) -> None:
        self._space.count_keys(self._expect(replies.integer))

    def _list_keys(self, request: Request) -> None:
        self._space.list_keys(self._expect(self._begin_key_list))

    def _begin_key_list(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        self.line.appendleft((_MORE_KEYS, keys, 0))
        return replies.integer(len(keys))

    def _send_more_keys(self, request: Request) -> None:
        """Only as fast as the client reads, so that the list is never held a second time."""
        _, keys, start = request
        end = start + _KEYS_PER_PIECE
        if end < len(keys) and not self._abandoned:
            self.line.appendleft((_MORE_KEYS, keys, end))
        self._client.send((b"".join(replies.strings(keys[start:end])),))

    def _ping(self, request: Request) -> None:
        self._prefetched = None
        self._client.send((request[1],))

    # Waits

    def _begin_wait(self, keys: Sequence[bytes]) -> Wait:
        if self.wait:
            self.drop_wait()
        self.wait = Wait(self, keys)
        self._set_awaiting(True)
        return self.wait

    def _wait(self, request: Request) -> None:
        if not self._abandoned:
            wait = self._begin_wait(request[1])
            wait.cancel = self._space.wait(request[1], wait)

    def _barrier(self, request: Request) -> None:
        op, key, size = request
        self._begin_write(key, 0)
        if op == _ARRIVAL or self._abandoned:
            self._space.barrier(key, size, Wait(self, ()), self._acknowledged)()
        else:
            wait = self._begin_wait([key])
            wait.cancel = self._space.barrier(key, size, wait, self._acknowledged)

    def on_parked(self, wait: Wait) -> None:
        wait.is_parked = True
        self._activity.parked += 1
        self._set_awaiting(False)
        self.serve()

    def on_wake(self, wait: Wait, values: Sequence[bytes] | None) -> None:
        self._end_wait(wait)
        if values is not None:
            self._prefetched = (wait.keys, values)
        self._client.send((replies.READY,))
        self.serve()

    def _end_wait(self, wait: Wait) -> None:
        self.wait = None
        wait.cancel = nothing
        self._activity.record_wait(time.monotonic() - wait.since)
        if wait.is_parked:
            self._activity.parked -= 1
        else:
            self._set_awaiting(False)

    def drop_wait(self) -> None:
        if wait := self.wait:
            cancel = wait.cancel
            self._end_wait(wait)
            cancel()

    def time_out_wait(self) -> None:
        if self.wait:
            self._activity.errors["store"] += 1
            self.drop_wait()

    def forget_waits(self) -> None:
        self.time_out_wait()
        for request in [request for request in self.line if request[0] == codec.WAIT]:
            self.line.remove(request)

    @property
    def may_be_cancelled(self) -> bool:
        """Whether the line ends in a wait that nothing but a CANCEL_WAIT should follow."""
        line = self.line
        return (
            bool(line) and line[-1][0] in (codec.WAIT, codec.BARRIER) and sum(map(expects_reply, line)) == 1
        )

    def _cancel_wait(self, request: Request) -> None:
        self.time_out_wait()
        self._client.send((replies.CANCELLED,))

    def cancel_out_of_turn(self) -> None:
        """Answer a CANCEL_WAIT that is stuck at the end of the line, unless another reply is due first."""
        line = self.line
        due = [request for request in line if request[0] not in _SILENT]
        ops = [request[0] for request in due]
        if not line or line[-1][0] != codec.CANCEL_WAIT or (self._awaiting and not self.wait):
            return
        if ops in ([codec.WAIT, codec.CANCEL_WAIT], [codec.BARRIER, codec.CANCEL_WAIT]):
            position = line.index(due[0])
            del line[position]
            if ops[0] == codec.BARRIER:
                line.insert(position, (_ARRIVAL, *due[0][1:]))
            self._activity.errors["store"] += 1
        elif len(ops) > 1:
            return
        self._cancel_wait(line.pop())
        self.serve()


_HANDLERS: dict[int, Callable[[Session, Request], None]] = {
    **dict.fromkeys(_WRITES, Session._write),
    _ARRIVAL: Session._barrier,
    codec.VALIDATE: nothing,
    codec.COMPARE_SET: Session._compare_set,
    codec.GET: Session._get,
    codec.ADD: Session._add,
    codec.CHECK: Session._check,
    codec.WAIT: Session._wait,
    codec.NUM_KEYS: Session._count_keys,
    codec.DELETE_KEY: Session._delete,
    codec.MULTI_GET: Session._get,
    codec.CANCEL_WAIT: Session._cancel_wait,
    codec.PING: Session._ping,
    codec.QUEUE_POP: Session._pop,
    codec.QUEUE_LEN: Session._queue_length,
    codec.LIST_KEYS: Session._list_keys,
    _MORE_KEYS: Session._send_more_keys,
    codec.BARRIER: Session._barrier,
}


def expects_reply(request: Request) -> bool:
    return request[0] not in _SILENT
