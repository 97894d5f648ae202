"""What a sidecar and a relay say to each other. Each frame is a length, and one message in MessagePack.

A message may gain fields at its end, with defaults. Any other change raises VERSION.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

VERSION = 1
HEADER = 4
# A longer frame or value is large. Relays hold few of those at once, and let small ones pass them.
LARGE = 64 * 1024

_ERROR = 1


class _Frame(msgspec.Struct, array_like=True, gc=False):
    pass


# From a sidecar


class Introduction(_Frame, tag=1):
    version: int
    password: bytes
    generation: int
    epochs: list[bytes]
    """One for each shard, and empty if it has not served this sidecar yet."""
    outage_timeout: float


class Past(_Frame):
    """What a sidecar did on one shard over its earlier connections."""

    relay: bytes
    flight: int
    """The flight of that relay which carried its last change. A shard without it has lost data."""
    doubts: list[bytes]
    """The addresses from which it has sent this very round, and had no answer."""


class Work(_Frame, tag=2):
    """One round. For each shard, a sidecar has at most one without an Answer or an Again."""

    shard: int
    number: int
    changes: list[bytes | int]
    guarded: list[bytes]
    reads: list[tuple[bytes, list[bytes], int]]
    """Where from, which keys, and the most that one of them can bring."""
    queries: list[tuple[bytes | int, ...]]
    past: Past | None = None


class Listen(_Frame, tag=3):
    shard: int
    channel: bytes
    on: bool


class Mark(_Frame, tag=4):
    shard: int
    mark: bytes


class UsageClaim(_Frame, tag=5):
    in_use: bool
    waiting: bool


class AskUsage(_Frame, tag=6):
    pass


class Echo(_Frame, tag=7):
    """The relay sends it back."""


# From a relay


class Welcome(_Frame, tag=21):
    address: bytes
    """The relay's id and this connection's slot. The sidecar's wake tokens begin with it."""


class Unwelcome(_Frame, tag=22):
    reason: str


class ShardStanding(_Frame):
    shard: int
    problem: str | None
    verdict: bytes
    """Why the shard will never serve this generation, if that is so."""
    epoch: bytes
    mutable: list[bytes]


class Standings(_Frame, tag=23):
    shards: list[ShardStanding]


class Answer(_Frame, tag=24):
    shard: int
    flight: int
    replies: list[Any]
    """As the shard would have given them to this round alone."""


class Again(_Frame, tag=25):
    """The round has changed nothing, and the relay has dropped it."""

    shard: int
    leased: bool


class Heard(_Frame, tag=26):
    shard: int
    channel: bytes
    message: bytes


class UsageReport(_Frame, tag=27):
    packed: bytes


FromSidecar: TypeAlias = Introduction | Work | Listen | Mark | UsageClaim | AskUsage | Echo
FromRelay: TypeAlias = Welcome | Unwelcome | Standings | Answer | Again | Heard | UsageReport | Echo

_encode = msgspec.msgpack.Encoder(
    enc_hook=lambda error: msgspec.msgpack.Ext(_ERROR, str(error).encode())
).encode
SIDECAR_FRAMES: msgspec.msgpack.Decoder[FromSidecar] = msgspec.msgpack.Decoder(FromSidecar)


def relay_frames(as_error: Callable[[str], Exception]) -> "msgspec.msgpack.Decoder[FromRelay]":
    """`as_error` stands in for each error among a shard's replies."""
    return msgspec.msgpack.Decoder(FromRelay, ext_hook=lambda _, text: as_error(str(text, "utf-8")))


def frame(message: FromSidecar | FromRelay) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(HEADER) + body


def frame_without_copying(answer: Answer, shared: dict[int, bytes]) -> list[bytes]:
    """Answers that are framed with the same `shared` hold each value once between them."""
    pieces = _pieces([Answer.__struct_config__.tag, answer.shard, answer.flight, answer.replies], shared)
    return [sum(map(len, pieces)).to_bytes(HEADER), *pieces]


def _pieces(value: object, shared: dict[int, bytes]) -> list[bytes]:
    if isinstance(value, bytes) and len(value) > 256:
        return [b"\xc6" + len(value).to_bytes(4), value]
    if not isinstance(value, list):
        return [_encode(value)]
    if len(value) > 4096:  # a list of keys, which all who asked for it share
        return [shared.get(id(value)) or shared.setdefault(id(value), _encode(value))]
    return [b"\xdd" + len(value).to_bytes(4), *(piece for item in value for piece in _pieces(item, shared))]


class FrameSplitter:
    def __init__(self) -> None:
        self.awaited = 0  # the length of a frame that has begun and not ended
        self._begun = bytearray()

    def feed(self, data: bytes) -> list[bytes | memoryview]:
        """The bodies of the frames that `data` completes."""
        source: bytes | memoryview = data
        if self._begun:
            self._begun += data
            if len(self._begun) < HEADER + self.awaited:
                return []
            source, self._begun = memoryview(self._begun), bytearray()
        bodies: list[bytes | memoryview] = []
        at, size = 0, len(source)
        self.awaited = 0
        while size - at >= HEADER:
            end = at + HEADER + int.from_bytes(source[at : at + HEADER])
            if end > size:
                self.awaited = end - at - HEADER
                break
            bodies.append(source[at + HEADER : end])
            at = end
        if at < size:
            self._begun += source[at:]
        return bodies
