"""PyTorch's TCPStore wire format, with no I/O: bytes in, requests out.

A request is an opcode byte and its arguments, with no frame length, so the reader must know every opcode.
It takes any split of the input in linear time, and holds only bytes that arrived, never a claimed length.
"""

import struct
from typing import Any, Final, TypeAlias

from rallypoint_common.errors import ProtocolError

# Plain integers, since looking up an enum member costs as much as parsing a key.
VALIDATE: Final = 0
SET: Final = 1
COMPARE_SET: Final = 2
GET: Final = 3
ADD: Final = 4
CHECK: Final = 5
WAIT: Final = 6
NUM_KEYS: Final = 7
DELETE_KEY: Final = 8
APPEND: Final = 9
MULTI_GET: Final = 10
MULTI_SET: Final = 11
CANCEL_WAIT: Final = 12
PING: Final = 13
QUEUE_PUSH: Final = 14
QUEUE_POP: Final = 15
QUEUE_LEN: Final = 16
LIST_KEYS: Final = 17
BARRIER: Final = 18
# Not on the wire: a MULTI_SET is handed over pair by pair, and this marks each pair after the first.
NEXT_PAIR: Final = 19

OP_NAMES: Final = (
    *("validate", "set", "compare_set", "get", "add", "check", "wait", "num_keys", "delete_key", "append"),
    *("multi_get", "multi_set", "cancel_wait", "ping", "queue_push", "queue_pop", "queue_len", "list_keys"),
    "barrier",
)
# PyTorch 1.13 and 2.0 number them differently. None is WATCH_KEY, which Python cannot call.
_OLD_OPS: Final = (SET, COMPARE_SET, GET, ADD, CHECK, WAIT, NUM_KEYS, None, DELETE_KEY)

MAGIC: Final = bytes.fromhex("cef7853c")
MAX_KEY: Final = 8192
MAX_VALUE: Final = 8 * 1024 * 1024
MAX_KEYS: Final = 131072
MAX_KEY_LIST: Final = 16 * 1024 * 1024

# The opcode, then the arguments in wire order.
Request: TypeAlias = tuple[Any, ...]

_unpack_length = struct.Struct("<Q").unpack_from
_unpack_lengths = struct.Struct("<QQ").unpack_from
_unpack_integer = struct.Struct("<q").unpack_from
encode_integer = struct.Struct("<q").pack


def lone_request(data: bytes) -> Request | None:
    """A shortcut for `data` that is exactly one GET, ADD or WAIT for one key, as nearly all requests are."""
    op, size = data[0], len(data)
    if op == GET:
        if 9 <= size <= MAX_KEY and _unpack_length(data, 1)[0] == size - 9:
            return GET, data[9:]
    elif 17 <= size <= MAX_KEY:
        if op == WAIT and _unpack_lengths(data, 1) == (1, size - 17):
            return WAIT, [data[17:]]
        if op == ADD and _unpack_length(data, 1)[0] == size - 17:
            return ADD, data[9:-8], _unpack_integer(data, size - 8)[0]
    return None


class _Incomplete(Exception):
    def __init__(self, end: int) -> None:
        self.end = end


def _length(data: bytes, at: int, limit: int, what: str) -> int:
    if at + 8 > len(data):
        raise _Incomplete(at + 8)
    length: int = _unpack_length(data, at)[0]
    if length > limit:
        raise ProtocolError(f"{what} is {length:,}, above the limit of {limit:,}")
    return length


def _string(data: bytes, at: int, limit: int = MAX_KEY, what: str = "a key's length") -> tuple[bytes, int]:
    end = at + 8 + _length(data, at, limit, what)
    if end > len(data):
        raise _Incomplete(end)
    return data[at + 8 : end], end


def _value(data: bytes, at: int) -> tuple[bytes, int]:
    return _string(data, at, MAX_VALUE, "a value's length")


def _fixed(data: bytes, at: int, size: int) -> tuple[bytes, int]:
    if at + size > len(data):
        raise _Incomplete(at + size)
    return data[at : at + size], at + size


class RequestReader:
    """One connection's input. After a ProtocolError it must not be fed again."""

    __slots__ = ("_chunks", "_key_bytes", "_keys", "_left", "_list_op", "_missing", "_unread", "old_dialect")

    def __init__(self) -> None:
        self.old_dialect: bool | None = None
        self._chunks: list[bytes] = []
        self._unread = 0
        self._missing = 0
        # A list that is being read: its opcode, how many items are left, and the keys so far.
        self._list_op = 0
        self._left = 0
        self._keys: list[bytes] = []
        self._key_bytes = 0

    @property
    def held(self) -> int:
        """The bytes of an unfinished request."""
        return self._unread + self._key_bytes

    @property
    def mid_request(self) -> bool:
        return bool(self._unread or self._left)

    @property
    def between_current_requests(self) -> bool:
        """Whether the next byte is an opcode of today's dialect."""
        return self.old_dialect is False and not (self._unread or self._left)

    def feed(self, data: bytes, requests: list[Request]) -> None:
        """Append each request that `data` completes. Those before a ProtocolError are still appended."""
        if self._chunks:
            self._chunks.append(data)
            self._unread += len(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(self._chunks)
            self._chunks.clear()
            self._unread = 0
        at, end = 0, len(data)
        try:
            if self.old_dialect is None and data:
                self.old_dialect = _is_old_dialect(data)
            while at < end:
                if not self._left:
                    at = self._request(data, at, requests)
                elif self._list_op in (MULTI_SET, NEXT_PAIR):
                    at = self._pair(data, at, requests)
                else:
                    at = self._some_keys(data, at, requests)
        except _Incomplete as incomplete:
            self._chunks.append(data[at:])
            self._unread, self._missing = end - at, incomplete.end - end

    def _request(self, data: bytes, at: int, requests: list[Request]) -> int:
        op = _from_old_dialect(data[at]) if self.old_dialect else data[at]
        at += 1
        if op in (WAIT, CHECK, MULTI_GET, MULTI_SET):
            self._list_op, self._left = op, _length(data, at, MAX_KEYS, "the number of keys")
            if not self._left and op != MULTI_SET:
                requests.append((op, []))
            return at + 8
        if op in (GET, DELETE_KEY, QUEUE_POP, QUEUE_LEN):
            key, at = _string(data, at)
            requests.append((op, key))
        elif op in (ADD, BARRIER):
            key, at = _string(data, at)
            number, at = _fixed(data, at, 8)
            requests.append((op, key, _unpack_integer(number)[0]))
        elif op in (SET, APPEND, QUEUE_PUSH):
            key, at = _string(data, at)
            value, at = _value(data, at)
            requests.append((op, key, value))
        elif op in (VALIDATE, PING):
            word, at = _fixed(data, at, 4)
            if op == VALIDATE and word != MAGIC:
                raise ProtocolError(f"wrong magic number {word.hex()}")
            requests.append((op, word))
        elif op == COMPARE_SET:
            key, at = _string(data, at)
            expected, at = _value(data, at)
            desired, at = _value(data, at)
            requests.append((op, key, expected, desired))
        elif op in (CANCEL_WAIT, NUM_KEYS, LIST_KEYS):
            requests.append((op,))
        else:
            raise ProtocolError(f"unknown opcode {op}")
        return at

    def _pair(self, data: bytes, at: int, requests: list[Request]) -> int:
        key, at = _string(data, at)
        value, at = _value(data, at)
        requests.append((self._list_op, key, value))
        self._list_op = NEXT_PAIR
        self._left -= 1
        return at

    def _some_keys(self, data: bytes, start: int, requests: list[Request]) -> int:
        key, at = _string(data, start)
        keys, left, size = self._keys, self._left - 1, len(data)
        keys.append(key)
        # Whatever stops this loop early is met again by the careful line above.
        while left and at + 8 <= size:
            end = at + 8 + _unpack_length(data, at)[0]
            if end > size or end - at - 8 > MAX_KEY:
                break
            keys.append(data[at + 8 : end])
            at, left = end, left - 1
        self._left = left
        self._key_bytes += at - start
        if self._key_bytes > MAX_KEY_LIST:
            raise ProtocolError(f"the keys of one request are above the limit of {MAX_KEY_LIST:,} bytes")
        if not self._left:
            requests.append((self._list_op, self._keys))
            self._keys, self._key_bytes = [], 0
        return at


def _is_old_dialect(opening: bytes) -> bool:
    """From 2.2 a client opens with VALIDATE. An old SET starts alike, but goes on with a key's length."""
    if opening[0] != VALIDATE:
        return True
    word, _ = _fixed(opening, 1, 4)
    if word != MAGIC and int.from_bytes(word, "little") > MAX_KEY:
        raise ProtocolError(f"wrong magic number {word.hex()}")
    return word != MAGIC


def _from_old_dialect(op: int) -> int:
    if op >= len(_OLD_OPS):
        hint = "; this looks like HTTP, and probes belong on the metrics port" if chr(op) in "GHPO" else ""
        raise ProtocolError(f"unknown opcode {op}{hint}")
    if (current := _OLD_OPS[op]) is None:
        raise ProtocolError("opcode 7 is WATCH_KEY or comes from PyTorch 2.1, and neither is supported")
    return current
