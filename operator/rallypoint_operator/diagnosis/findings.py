"""What the rules conclude, as values. None holds a sentence of ours: `wording.py` makes those, last."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

from rallypoint_contracts.endings import ProcessEnd
from rallypoint_contracts.roster import Death, LongWait, MembershipError
from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.workers import Exit


@dataclass(frozen=True)
class AwaitedName:
    """The node waits for the store's address to resolve."""


class Silence(Enum):
    """Whose word is lacking."""

    OF_SIDECAR = auto()
    OF_STORE = auto()


Evidence: TypeAlias = Exit | Death | AwaitedName | Silence | str
"""What shows a cause. A string is what Kubernetes or the caller said, and may be empty."""


@dataclass(frozen=True)
class Attendance:
    joined: int
    expected: int
    missing: str = ""
    """As ranges."""
    absent: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The missing ranks of each node. They are empty where nobody knows which ranks a node was dealt."""
    shares: Mapping[str, int] = field(default_factory=dict)
    """For those nodes, about how many ranks each lacks."""
    pooled: Sequence[int] = ()
    """The ranks of all those nodes together, if known."""
    untraced: int = 0
    """How many missing ranks belong to nodes that the roster has cut off."""
    beyond: range = range(0)
    """Missing ranks for which the job has no place."""


@dataclass(frozen=True)
class Absentees:
    """The nodes whose ranks are missing for one cause."""

    cause: Cause
    ranks: Sequence[int]
    """Empty if only their number is known."""
    rank_count: int
    nodes: Mapping[str, Evidence]
    provisional: bool = False
    """Pods are still being created, so only the first few of each cause are counted."""


class HookUse(Enum):
    NOT_ASKED_FOR = auto()
    UNREPORTED = auto()
    FORGOTTEN = auto()
    NO_PYTHON_YET = auto()
    NOWHERE = auto()
    BYPASSED = auto()
    SPLIT = auto()
    PARTLY = auto()
    EVERYWHERE = auto()


@dataclass(frozen=True)
class HookFinding:
    use: HookUse
    lacking: Sequence[str] = ()

    @property
    def holds(self) -> bool | None:
        unknown = self.use in (HookUse.UNREPORTED, HookUse.FORGOTTEN, HookUse.NO_PYTHON_YET)
        return None if unknown else self.use is HookUse.EVERYWHERE


@dataclass(frozen=True)
class Unjoined:
    """Every worker runs, and none will join: for want of the hook, or else because it has no fixed world."""

    hook: HookFinding | None = None


@dataclass(frozen=True)
class AllJoined:
    world: int


@dataclass(frozen=True)
class Dispersing:
    """Ranks that had joined are giving up or being stopped. That must not hide whom they waited for."""


@dataclass(frozen=True)
class Awaiting:
    present: Attendance
    groups: Sequence[Absentees]


Progress: TypeAlias = Unjoined | AllJoined | Dispersing | Awaiting


@dataclass(frozen=True)
class RefusedJoin:
    error: MembershipError


@dataclass(frozen=True)
class SplitByHook:
    """Some ranks wait here while those of `unhooked` use PyTorch's own store, so they can never meet."""

    unhooked: Sequence[str]


@dataclass(frozen=True)
class Overdue:
    """The rendezvous timeout has passed."""


@dataclass(frozen=True)
class GaveUp:
    """A rank's own timeout ended its wait."""

    error: MembershipError


@dataclass(frozen=True)
class Suspect:
    """A process that ended, and may have been the first."""

    node: str
    ended: Exit
    rank: int | None = None
    sidecar_silent: bool = False
    """It ended for want of the store, while its own sidecar did not answer."""
    exception: str = ""
    place: str = ""
    is_final: bool = True


@dataclass(frozen=True)
class Awaited:
    """The others timed out while they waited for this rank."""

    node: str
    rank: int
    witness: ProcessEnd
    place: str = ""


@dataclass(frozen=True)
class OnlyVictims:
    """Nothing singles a rank out."""

    witness: ProcessEnd


Failure: TypeAlias = RefusedJoin | SplitByHook | Overdue | GaveUp | Suspect | Awaited | OnlyVictims


@dataclass(frozen=True)
class SomeRank:
    """One of these ranks. With none, a process outside the job."""

    ranks: Sequence[int]


@dataclass(frozen=True)
class GroupMember:
    group: str
    member: str


@dataclass(frozen=True)
class NodeLauncher:
    node_rank: str


@dataclass(frozen=True)
class UnlistedRank:
    """One that does not wait. The list of those that do is cut."""


KeyWriter: TypeAlias = SomeRank | GroupMember | NodeLauncher | UnlistedRank


@dataclass(frozen=True)
class AwaitedKey:
    wait: LongWait
    writer: KeyWriter
