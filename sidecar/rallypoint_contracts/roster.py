"""The roster: who has joined one generation and what they wait for, as JSON of at most MAX_BYTES.

A node is named by its sidecar's --node, normally `<role>-<index>`. Times are seconds since the epoch, on the
clock of the node that saw the event. Any text may come from a user's program: show it as text.
"""

from typing import Literal, NotRequired, TypedDict

from rallypoint_contracts.endings import ProcessEnd

MAX_BYTES = 4 << 20
MAX_ITEMS = 8
LONG_WAIT_SECONDS = 5.0


class RankSet(TypedDict):
    """`ranges` is like "0-3,9". If `truncated`, it lists only the lowest ranks; `count` is always exact."""

    count: int
    ranges: str
    truncated: bool
    bitmap: NotRequired[str]  # the whole of a truncated set; sets.py reads it


class NodeSet(TypedDict):
    """worker-0, worker-1 and head are {"worker-": "0-1", "head": ""}. `sets.NodeReader` reads it."""

    count: int
    names: dict[str, str]
    truncated: bool
    bitmap: NotRequired[str]  # the whole of a truncated set, over the roster's `node_index`


class Arrival(TypedDict):
    node: str
    at: float


class Stage(TypedDict):
    """The nodes that have reached one stage of start-up. `slowest` has the latest first."""

    nodes: NodeSet
    first_at: float | None
    slowest: list[Arrival]


class Join(TypedDict):
    """One init, which is pending until `sealed_at` is set."""

    function: Literal["init_process_group", "init_rpc"]
    port: int
    expected: int
    joined: int
    missing: RankSet
    nodes: NodeSet
    short_nodes: NodeSet  # those with fewer ranks than the fullest node
    order: NotRequired[str]  # sets.order_digest of the nodes, in the order of their ranks
    first_at: float
    sealed_at: float | None
    slowest: list[Arrival]


class Launch(TypedDict):
    """The torchrun launchers on one port. None starts a rank until `expected` of them are there."""

    port: int
    expected: int
    joined: int
    nodes: NodeSet
    first_at: float
    complete_at: float | None


ErrorKind = Literal["duplicate", "world_size", "out_of_range", "timeout"]


class Claim(TypedDict):
    """What one process said of itself. A launcher's `rank` is its node rank, and its `world` counts nodes."""

    node: str
    pid: int
    rank: int
    world: int
    launcher: bool


class MembershipError(TypedDict):
    """A refused join. `message` is the sentence that the rank raised, and it names both sides."""

    kind: ErrorKind
    message: str
    rank: int
    node: str
    at: float
    count: int
    claims: NotRequired[list[Claim]]  # those sides, the refused one last; a timeout has none


FindingKind = Literal[
    "loopback_hostname",
    "unresolvable_hostname",
    "loopback_address",
    "mixed_ip_families",
    "unknown_interface",
    "descriptor_limit",
    "standalone",
    "stepped_aside",
    "stock_client",
    "unresolved_master",
    "bypassed",
]


class Finding(TypedDict):
    """Trouble ahead. `detail` is the first node's own sentence, with the remedy.

    The first three kinds are listed only once the job is known to span several hosts.
    """

    kind: str  # a FindingKind, of this release or of a later one
    detail: str
    nodes: NodeSet
    since: NotRequired[float]  # of "unresolved_master", which is listed only while an init or launcher waits


class Death(TypedDict):
    """A rank's process ended.

    "raised" is an uncaught exception, named in `detail`. "exited" is an orderly exit, with any exit code.
    "vanished" left no word: a signal, an OOM kill, os._exit or the loss of its pod.
    """

    rank: int
    node: str
    at: float
    how: Literal["raised", "exited", "vanished"]
    detail: str


class LongWait(TypedDict):
    """Ranks that have waited for LONG_WAIT_SECONDS or more. `key` is the first one they lack."""

    key: str
    since: float
    ranks: RankSet
    nodes: NodeSet


class Roster(TypedDict):
    """Every list holds at most MAX_ITEMS."""

    version: NotRequired[int]
    attempt: int  # the generation
    first_arrival_at: float | None  # of any launcher or rank
    first_sealed_at: float | None
    node_index: NotRequired[str]
    sidecars: Stage  # up now
    silent_sidecars: NotRequired[NodeSet]  # these never said goodbye, and do not answer
    hooks: Stage  # a Python has started with the hook
    launches: list[Launch]  # incomplete ones first
    joins: list[Join]  # pending ones first, then the largest, which is never left out, then the newest
    errors: list[MembershipError]  # the first of each kind since the last seal, oldest first
    findings: list[Finding]
    deaths: list[Death]  # since the last seal, earliest first; MAX_ITEMS for each `how`
    endings: NotRequired[
        list[ProcessEnd]
    ]  # the same, sooner and with more detail; at most endings.MAX_ENDINGS
    waits: list[LongWait]  # oldest first
