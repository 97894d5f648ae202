"""The verdict on a running job, which the judge serves at PATH, and its words.

A node is named as in the roster. Files and functions come from a user's program: show them as text.
"""

from collections.abc import Callable
from enum import StrEnum
from pathlib import PurePosixPath

from msgspec import Struct

from rallypoint_contracts.frames import Silence
from rallypoint_contracts.ranges import count_in

PATH = "/progress"
STALLED = "Stalled"
"""The reason of a condition, an Event and a first failure."""
_MAX_RANGES, _MAX_NAME = 60, 100


class StallKind(StrEnum):
    BEHIND = "Behind"
    SILENT = "Silent"
    EXTRA = "Extra"
    MISMATCH = "Mismatch"
    ORDER = "Order"
    # These name nobody.
    CYCLE = "Cycle"
    SPLIT = "Split"
    UNFINISHED = "Unfinished"
    UNSEEN = "Unseen"


class CodeLine(Struct, frozen=True):
    file: str
    line: int
    function: str


class Culprit(Struct, frozen=True, omit_defaults=True):
    """The rank that the others wait for. It may well be healthy, as when it saves a checkpoint."""

    rank: int
    node: str
    at: CodeLine | None = None
    loader: CodeLine | None = None
    """Where the DataLoader worker is that it waits for."""
    silence: Silence = ""
    operation: str = ""
    """What it calls, in a Mismatch."""


class Stall(Struct, frozen=True, omit_defaults=True):
    """Some rank waits, and none moves."""

    kind: str
    """A StallKind, of this release or of a later one."""
    seconds: float
    """Since the last progress."""
    waiting: int
    """How many ranks wait."""
    culprit: Culprit | None = None
    others: str = ""
    """Ranks in the culprit's position. Without a culprit, those that `kind` is about."""
    waiting_at: CodeLine | None = None
    """Where most of them wait."""
    operation: str = ""
    """What the others call, in a Mismatch."""


class Straggler(Struct, frozen=True):
    rank: int
    node: str
    others_wait: float
    """The share of their time that the others spend waiting, beyond what this rank does. From 0 to 1."""


class ProgressReport(Struct, frozen=True, omit_defaults=True):
    ranks: int = 0
    """The world size, or 0 while no rank is watched."""
    watched: int = 0
    seconds_since_progress: float | None = None
    collective_rate: float = 0.0
    """Collectives, sends and receives a second, of the average rank."""
    stall: Stall | None = None
    straggler: Straggler | None = None

    def overdue(self, timeout: float | None) -> Stall | None:
        """The stall, if it has lasted so long that it ends the attempt. Unseen ranks may be moving."""
        stall = self.stall
        due = timeout and stall and stall.seconds >= timeout and stall.kind != StallKind.UNSEEN
        return stall if due else None


Locate = Callable[[str], str]
"""Turns a node's name into words such as "pod llama-0-2-x7k2p on gpu-114", or into none."""

SILENCES: dict[str, str] = {
    "stopped": "its process is stopped",
    "gil": "it holds Python's GIL",
    "unknown": "it does not answer, as when a call holds Python's GIL",
}
_NAMED: dict[str, str] = {
    StallKind.EXTRA: "it is still in a loop that the other ranks have left, as with an extra batch",
    StallKind.MISMATCH: "it calls {own} where the other ranks call {theirs}",
    StallKind.ORDER: "it waits in one process group while the other ranks wait for it in another",
}
_UNNAMED: dict[str, str] = {
    StallKind.CYCLE: "they wait for each other",
    StallKind.SPLIT: "the ranks have gone different ways, and neither side is clearly the odd one",
    StallKind.UNFINISHED: "no rank is known to be behind",
    StallKind.UNSEEN: "there is no report from {count} of the ranks ({ranks})",
}


def describe(finding: Stall | Straggler, locate: Locate = lambda node: "", timed: bool = True) -> str:
    """One line, in which the first rank named is the culprit. Untimed, it lacks the figures that drift."""
    if isinstance(finding, Straggler):
        share = f"{finding.others_wait:.0%}" if timed else "part"
        who = _who(finding.rank, locate(finding.node))
        return f"{who} is slow: the other ranks spend {share} of their time waiting for it"
    duration = f" for {finding.seconds:.0f} s" if timed else ""
    waiters = "1 rank waits" if finding.waiting == 1 else f"{finding.waiting} ranks wait"
    waiters += f" at {_place(finding.waiting_at)}" if finding.waiting_at else ""
    if (culprit := finding.culprit) is None:
        why = _UNNAMED.get(finding.kind, "the evidence does not single one out")
        why = why.format(count=count_in(finding.others), ranks=_shortened(finding.others))
        return f"no progress{duration}, and no rank can be named: {waiters}, but {why}"
    head = f"waiting for {_who(culprit.rank, locate(culprit.node))}{duration}{_whereabouts(culprit)}"
    why = _NAMED.get(finding.kind, "").format(own=_text(culprit.operation), theirs=_text(finding.operation))
    others = f"also for {count_in(finding.others)} more ({_shortened(finding.others)})" * bool(finding.others)
    return "; ".join(filter(None, [head, SILENCES.get(culprit.silence), why, others, waiters]))


def _who(rank: int, where: str) -> str:
    return f"rank {rank} ({where})" if where else f"rank {rank}"


def _whereabouts(culprit: Culprit) -> str:
    if culprit.loader:
        called = f", which it waits for at {_place(culprit.at)}" if culprit.at else ""
        return f", at {_place(culprit.loader)} in a DataLoader worker{called}"
    return f", at {_place(culprit.at)}" if culprit.at else ""


def _place(at: CodeLine) -> str:
    function = "" if at.function == "<module>" else f" in {_text(at.function)}"
    return f"{_text(PurePosixPath(at.file).name)}:{at.line}{function}"


def _text(name: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name[:_MAX_NAME])


def _shortened(ranges: str) -> str:
    return ranges if len(ranges) <= _MAX_RANGES else ranges[:_MAX_RANGES].rpartition(",")[0] + ",..."
