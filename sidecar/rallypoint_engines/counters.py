"""Counters are decimal text, read as C++'s `stoll` reads it, and they wrap at 64 bits."""

import re

from rallypoint_common.errors import ProtocolError

_LEADING_INTEGER = re.compile(rb"\s*([+-]?)0*(\d{1,20})")


def wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def not_a_counter(key: bytes) -> ProtocolError:
    return ProtocolError(f"cannot add to {key[:200]!r}: its value does not start with a 64-bit integer")


def parse(text: bytes) -> int | None:
    match = _LEADING_INTEGER.match(text)
    if match is None:
        return None
    number = int(match[1] + match[2])
    return number if number == wrap(number) else None
