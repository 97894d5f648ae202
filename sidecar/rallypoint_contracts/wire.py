"""Turns any message into JSON and back.

A new field, a new kind of message and a new item at the end of a list keep VERSION: readers ignore what they
do not know. VERSION rises only for a change that an earlier reader would misread. A message that states no
version has version 1.

The JSON itself is the standard library's, since msgspec's refuses the lone surrogates that a program's
exception may hold.
"""

import json
import re
from typing import Any, TypeVar

import msgspec

VERSION = 1
T = TypeVar("T")
_WRONG_TYPE = re.compile(r"Expected `(.+)`, got `.+` - at `\$\.(.+)`")


class Unreadable(ValueError):
    """The message says why, in words that a user can act on."""


class _Versioned(msgspec.Struct):
    version: int = 1


def version_problem(what: str, version: int) -> str | None:
    if version <= VERSION:
        return None
    return f"{what} has message version {version}, and its reader only version {VERSION}: use one release"


def encode(message: object) -> bytes:
    return json.dumps(msgspec.to_builtins(message), separators=(",", ":")).encode()


def parse(data: bytes | str, what: str) -> Any:
    """Raises Unreadable."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"{what} is unreadable: {error}") from None


def convert(parsed: Any, kind: type[T], what: str) -> T:
    """Checks parsed JSON against its type. Raises Unreadable."""
    try:
        return msgspec.convert(parsed, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        why = _WRONG_TYPE.sub(r"\2 must be of type \1", str(error))
        raise Unreadable(f"{what} is unreadable: {why}") from None


def decode(data: bytes | str, kind: type[T], what: str) -> T:
    """Reads a JSON object that may state its version. Raises Unreadable."""
    parsed = parse(data, what)
    if problem := version_problem(what, convert(parsed, _Versioned, what).version):
        raise Unreadable(problem)
    return convert(parsed, kind, what)
