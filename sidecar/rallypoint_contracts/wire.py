"""Turns any message into JSON and back.

A new field, a new kind of message and a new item at the end of a list keep VERSION: readers ignore what they
do not know. VERSION rises only for a change that an earlier reader would misread. A message that states no
version has version 1.
"""

from typing import Any, TypeVar

import msgspec

VERSION = 1
T = TypeVar("T")
encode = msgspec.json.Encoder().encode


class Unreadable(ValueError):
    """The message says why, in words that a user can act on."""


class _Versioned(msgspec.Struct):
    version: int = 1


def version_problem(what: str, version: int) -> str | None:
    if version <= VERSION:
        return None
    return f"{what} has message version {version}, and its reader only version {VERSION}: use one release"


def decode(data: bytes | str, kind: type[T], what: str) -> T:
    """Reads a JSON object. Raises Unreadable."""
    try:
        if problem := version_problem(what, msgspec.json.decode(data, type=_Versioned).version):
            raise Unreadable(problem)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Unreadable(f"{what} is unreadable: {error}") from None


def convert(parsed: Any, kind: type[T], what: str) -> T:
    """The same for JSON that is parsed already, and whose version is known."""
    try:
        return msgspec.convert(parsed, kind)
    except msgspec.ValidationError as error:
        raise Unreadable(f"{what} is unreadable: {error}") from None
