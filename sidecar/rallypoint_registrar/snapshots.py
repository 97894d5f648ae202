"""The registrar's state as one journal entry, in place of all before it. This is a stored format.

It names the attributes of the registrar's parts and the fields of the records in state.py. A field may be
added if it has a default. Renaming or removing one needs a step here that reads the earlier name.

A value is a JSON scalar, or a list of a tag and its items. Records refer to each other, so they stand in one
flat table.
"""

import json
from base64 import b64decode, b64encode
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from inspect import signature
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple

from rallypoint_contracts import wire
from rallypoint_contracts.journal import Attach, Call, ReportedWait
from rallypoint_registrar import state

# The further field ends the first release's registrar, which would take the rest for the whole journal.
_OPENING = b'["snapshot",["up",0,"","","this journal is trimmed, and release 0.1.0 cannot replay it"],'
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(state.Post, state.Sidecar, state.Ticket, state.Block, state.Seats),
        *(state.Space, state.Init, state.Group, state.OpenLaunch),
    )
}
_FIELDS = {name: kind.__match_args__ for name, kind in _RECORDS.items()}
_GETTERS = {kind: attrgetter(*kind.__match_args__) for kind in _RECORDS.values()}
_VALUES: dict[str, Any] = {kind.__name__: kind for kind in (Attach, Call, ReportedWait, state.GroupKey)}
_TAGS: dict[type, str] = {list: "l", tuple: "t", set: "s", dict: "d", defaultdict: "d", OrderedDict: "o"}
_EMPTY = {tag: (tag,) for tag in _TAGS.values()}
_SCALARS = frozenset({str, float, bool, type(None)})
_LONGEST_DECIMAL = 1 << 64


def is_snapshot(entry: bytes) -> bool:
    return entry.startswith(_OPENING)


@cache
def _blanks(kind: type) -> dict[str, None]:
    return {name: None for name, one in signature(kind).parameters.items() if one.default is one.empty}


class _Writer:
    def __init__(self) -> None:
        self.records: list[Any] = []
        self._references: dict[object, list[Any]] = {}

    def write_each(self, values: Iterable[Any]) -> list[Any]:
        return [one if type(one) in _SCALARS else self.write(one) for one in values]

    def write(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is int:
            return value if value < _LONGEST_DECIMAL else ["x", f"{value:x}"]
        if tag := _TAGS.get(kind):
            items = chain.from_iterable(value.items()) if tag in "do" else value
            return [tag, *self.write_each(items)] if value else _EMPTY[tag]
        if kind is bytes:
            return ["b", b64encode(value).decode()]
        if kind.__name__ in _VALUES:
            return [kind.__name__, *(value if isinstance(value, tuple) else astuple(value))]
        if value not in self._references:
            self._references[value] = ["@", len(self.records)]
            self.records.append(value)
        return self._references[value]


def write(parts: Mapping[str, object]) -> bytes:
    writer, others = _Writer(), {id(part) for part in parts.values()}
    written = {
        name: {
            attribute: writer.write(value)
            for attribute, value in vars(part).items()
            if id(value) not in others
        }
        for name, part in parts.items()
    }
    records = [  # the list grows meanwhile
        [type(one).__name__, *writer.write_each(_GETTERS[type(one)](one))] for one in writer.records
    ]
    whole = {"version": wire.VERSION, "fields": _FIELDS, "parts": written, "records": records}
    return b"%b%b]" % (_OPENING, json.dumps(whole, separators=(",", ":"), check_circular=False).encode())


def read(entry: bytes, parts: Mapping[str, object]) -> None:
    """Fills the parts of a new registrar. Raises Unreadable."""
    whole = wire.decode(entry[len(_OPENING) : -1], dict, "the registrar's snapshot")
    try:
        _fill(whole, parts)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        why = f"{error!r}. Use the release that wrote it"
        raise wire.Unreadable(f"the registrar's snapshot is unreadable: {why}") from None


def _fill(whole: dict[str, Any], parts: Mapping[str, object]) -> None:
    records = [_RECORDS[row[0]](**_blanks(_RECORDS[row[0]])) for row in whole["records"]]
    value_of = _reader(records)
    for record, (kind, *values) in zip(records, whole["records"], strict=True):
        for name, value in zip(whole["fields"][kind], values, strict=True):
            setattr(record, name, value_of(value))
    for name, attributes in whole["parts"].items():
        for attribute, value in attributes.items():
            if isinstance(earlier := getattr(parts[name], attribute), dict):
                earlier.update(value_of(value))  # it may be shared, or have a default
            else:
                setattr(parts[name], attribute, value_of(value))


def _reader(records: list[Any]) -> Callable[[Any], Any]:
    def pairs(items: list[Any]) -> "zip[tuple[Any, Any]]":
        return zip(map(value_of, items[::2]), map(value_of, items[1::2]), strict=True)

    by_tag: dict[str, Callable[[list[Any]], Any]] = {
        "@": lambda items: records[items[0]],
        "x": lambda items: int(items[0], 16),
        "b": lambda items: b64decode(items[0]),
        "l": lambda items: list(map(value_of, items)),
        "t": lambda items: tuple(map(value_of, items)),
        "s": lambda items: set(map(value_of, items)),
        "d": lambda items: dict(pairs(items)),
        "o": lambda items: OrderedDict(pairs(items)),
    }

    def value_of(written: Any) -> Any:
        if not isinstance(written, list):
            return written
        tag, *items = written
        return by_tag[tag](items) if tag in by_tag else _VALUES[tag](*items)

    return value_of
