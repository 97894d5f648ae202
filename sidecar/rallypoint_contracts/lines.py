"""Reads what the hook says: one JSON object a line. Nothing unchecked may reach the registrar's log."""

import json
from typing import Any, TypeVar, cast, get_args

from rallypoint_contracts.journal import Attach, Call, Function
from rallypoint_contracts.roster import FindingKind

MAX_LINE = 1 << 16
MAX_WORLD = 1 << 20
MAX_TEXT = 500
_FACTS = ("hook", "ipv4", "ipv6", *get_args(FindingKind))
T = TypeVar("T", str, int, bool)


class Line:
    """Every reader raises ValueError, with a message for the user."""

    def __init__(self, line: bytes) -> None:
        self._fields: Any = json.loads(line)
        if not isinstance(self._fields, dict):
            raise ValueError("a request must be a JSON object")

    def text(self, name: str, default: str | None = "") -> str:
        return self._read(name, str, default)[:MAX_TEXT]

    def number(self, name: str, default: int | None = 0) -> int:
        return self._read(name, int, default)

    def flag(self, name: str) -> bool:
        return self._read(name, bool, False)

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        if (value := self.text(name, None)) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}")
        return value

    def fact(self) -> tuple[str, str]:
        return self.choice("kind", _FACTS), self.text("detail")

    def call(self, node: str) -> Call:
        function = cast(Function, self.choice("function", get_args(Function)))
        return Call(node, *self._place(), function, self._size("world", None))

    def attach(self, ticket: int, node: str, family: str, pid: int) -> Attach:
        node_rank = None if self._fields.get("node_rank") is None else self.number("node_rank")
        sizes = self._size("workers", 0), self._size("launchers", 0)
        if node_rank is not None and not sizes[1]:
            raise ValueError("only a launcher has a node_rank")
        return Attach(ticket, node, *self._place(), family, pid, self.flag("host"), *sizes, node_rank)

    def _place(self) -> tuple[str, str, int, bool]:
        launch = self.text("launch")
        return launch, self.text("scope"), self.number("port", None), self.flag("standing") and bool(launch)

    def _size(self, name: str, default: int | None) -> int:
        if (size := self.number(name, default)) > MAX_WORLD:
            raise ValueError(f"a world size of {size} is above the limit of {MAX_WORLD}")
        return size

    def _read(self, name: str, kind: type[T], default: T | None) -> T:
        value = self._fields.get(name, default)
        if type(value) is not kind:
            raise ValueError(f"{name} must be of type {kind.__name__}")
        return value
