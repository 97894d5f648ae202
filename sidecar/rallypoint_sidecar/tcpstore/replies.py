"""The replies of the TCPStore protocol, each as pieces to write in order. Values are not copied."""

from collections.abc import Sequence
from typing import Final

from rallypoint_sidecar.tcpstore.codec import encode_integer

READY: Final = b"\x00"
MISSING: Final = b"\x01"
CANCELLED: Final = b"\x01"


def integer(number: int) -> Sequence[bytes]:
    return (encode_integer(number),)


def strings(values: Sequence[bytes]) -> Sequence[bytes]:
    pieces: list[bytes] = []
    for value in values:
        pieces += (encode_integer(len(value)), value)
    return pieces


def string(value: bytes) -> Sequence[bytes]:
    return strings((value,))


def presence(present: bool) -> Sequence[bytes]:
    return (READY if present else MISSING,)


def popped(result: tuple[int, bytes]) -> Sequence[bytes]:
    length, item = result
    return (encode_integer(length), *(string(item) if length else ()))
