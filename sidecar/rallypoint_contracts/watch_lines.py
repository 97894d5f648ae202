"""What a watcher says on the sidecar's second Unix socket: one JSON object a line.

The sidecar's requests are single bytes, which rallypoint_hook/names.py has. A sight answers them.
"""

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from rallypoint_contracts.frames import CodeFrame
from rallypoint_contracts.lines import MAX_TEXT, MAX_WORLD
from rallypoint_contracts.motion import Blocked, Lane, OpenCall

MAX_WATCH_LINE = 1 << 19
_Name = Annotated[str, Meta(max_length=MAX_TEXT)]
_Rank = Annotated[int, Meta(ge=0, le=MAX_WORLD)]
_Count = Annotated[int, Meta(ge=0, le=1 << 62)]
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class WatcherLine(Struct, tag_field="op", tag="watcher"):
    """The first. The descriptors that it names come with it."""

    node: _Name = ""
    pid: int = 0
    parent: int = 0  # of a DataLoader worker
    descriptors: tuple[str, ...] = ()


class RankLine(Struct, tag_field="op", tag="rank"):
    """After each init, and whenever the groups have changed."""

    space: _Name
    rank: _Rank
    size: _Rank
    lanes: tuple[Lane, ...] = ()

    def __post_init__(self) -> None:
        if self.rank >= self.size:
            raise ValueError("rank must be less than size")


class BeatLine(Struct, tag_field="op", tag="beat"):
    """Each second. `samples` and `waits` count from the last one."""

    issued: _Count
    still: _Seconds
    blocked: bool = False
    samples: _Count = 0
    waits: _Count = 0

    def __post_init__(self) -> None:
        if self.waits > self.samples:
            raise ValueError("waits must not exceed samples")


class SightLine(Struct, tag_field="op", tag="sight"):
    frames: tuple[CodeFrame, ...]
    still: _Seconds = 0.0
    blocked: Blocked = Blocked.NO
    pending: bool = False
    counts: dict[str, int] = {}  # by lane
    traffic: tuple[tuple[int, int, int], ...] = ()  # peer, sends, receives
    calls: tuple[OpenCall, ...] = ()
    left: bool = False


WatchLine: TypeAlias = WatcherLine | RankLine | BeatLine | SightLine
