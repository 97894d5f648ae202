"""What the hook and the gateway say on their Unix socket: one JSON object a line.

The hook may import nothing, so it spells these by hand, and a test holds it to them. Nothing unchecked may
reach the registrar's journal.
"""

from typing import TypeAlias, get_args

from msgspec import Struct

from rallypoint_contracts import wire
from rallypoint_contracts.journal import Function
from rallypoint_contracts.roster import FindingKind

MAX_LINE = 1 << 16
MAX_WORLD = 1 << 20
MAX_TEXT = 500
_FACTS = ("hook", "ipv4", "ipv6", *get_args(FindingKind))


class _Said(Struct, tag_field="op", kw_only=True):
    version: int = 1
    process: str = ""  # a token, needed on the first line of a connection that shows a process's life
    family: str = ""  # the token of the member that it descends from
    pid: int = 0
    node: str = ""


class _StoreLine(_Said, kw_only=True):
    port: int
    launch: str = ""
    scope: str = ""
    standing: bool = False

    @property
    def place(self) -> tuple[str, str, int, bool]:
        return self.launch, self.scope, self.port, self.standing and bool(self.launch)


class JoinLine(_StoreLine, tag="join", kw_only=True):
    function: Function
    rank: int
    world: int

    def __post_init__(self) -> None:
        _check_size(self.world)


class AttachLine(_StoreLine, tag="attach", kw_only=True):
    host: bool = False
    workers: int = 0
    launchers: int = 0
    node_rank: int | None = None

    def __post_init__(self) -> None:
        _check_size(max(self.workers, self.launchers))
        if self.node_rank is not None and not self.launchers:
            raise ValueError("only a launcher has a node_rank")


class ExpiredLine(_Said, tag="expired"):
    """The timeout of this connection's request has passed."""


class WithdrawLine(_Said, tag="withdraw"):
    """This connection's request is no longer wanted."""


class HelloLine(_Said, tag="hello"):
    """Opens the connection that stays open for as long as the process lives."""

    nccl: bool = False  # said again with this, once it has joined a group that may use NCCL


class ExitLine(_Said, tag="exit"):
    """The stages: "leaving" destroys its group, "exiting" calls sys.exit, and "ending" is past return."""

    detail: str = ""  # the exception, if any, in one line
    stage: str = "ending"
    at: float = 0
    code: int | None = None
    exception: str = ""
    place: str = ""
    errors: list[str] = []  # the exception and those that led to it, in more than one line
    traceback: list[str] = []


class ReapedLine(_Said, tag="reaped", kw_only=True):
    """A launcher's child has ended. With no code, the launcher is about to stop it."""

    child: int
    rank: int | None = None
    code: int | None = None
    oom: bool = False
    at: float = 0


class FactLine(_Said, tag="fact", kw_only=True):
    kind: str
    detail: str = ""

    def __post_init__(self) -> None:
        if self.kind not in _FACTS:
            raise ValueError(f"kind must be one of {', '.join(_FACTS)}")


class LogLine(_Said, tag="log"):
    detail: str = ""


class PortReply(Struct):
    port: int
    space: str


class ErrorReply(Struct):
    error: str


LifeLine: TypeAlias = HelloLine | ExitLine | ReapedLine
Line: TypeAlias = JoinLine | AttachLine | ExpiredLine | WithdrawLine | LifeLine | FactLine | LogLine
Reply: TypeAlias = PortReply | ErrorReply
_KINDS: dict[str, type[Line]] = {kind.__struct_config__.tag: kind for kind in get_args(Line)}


def read_line(data: bytes) -> Line:
    """Texts are cut to MAX_TEXT. Raises wire.Unreadable."""
    fields = wire.parse(data, "the line")
    if not isinstance(fields, dict):
        raise wire.Unreadable("a request must be a JSON object")
    if isinstance(version := fields.get("version"), int) and (
        why := wire.version_problem("the hook", version)
    ):
        raise wire.Unreadable(why)
    if (kind := _KINDS.get(str(fields.get("op")))) is None:
        raise wire.Unreadable(f"op must be one of {', '.join(_KINDS)}")
    cut = {name: value[:MAX_TEXT] if isinstance(value, str) else value for name, value in fields.items()}
    return wire.convert(cut, kind, "the line")


def encode_reply(reply: Reply) -> bytes:
    return wire.encode(reply) + b"\n"


def _check_size(size: int) -> None:
    if size > MAX_WORLD:
        raise ValueError(f"a world size of {size} is above the limit of {MAX_WORLD}")
