"""What is said about restarts in place.

    supervisor -- SupervisorReport -> sidecar -- Muster -----------> coordinator -- Ledger -> operator
               <- Directive ---------         <- RestartOrder ------

A pod's *slot* is `<role>-<index>` by its index in its Job. Its *seat* is the node that it plays in one
attempt, named likewise. They differ once a spare has stepped in or the job has shrunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from msgspec import Struct

from rallypoint_contracts.restart_policy import Mishap, RestartPolicy, Tally
from rallypoint_contracts.signals import Topic
from rallypoint_contracts.status import FirstFailure

LEDGER_PATH = "/restarts"
ENDINGS_KEPT = 20
# How long a restart may wait for pods, beyond its back-off and the grace period.
PREPARE_SECONDS = 300.0

Step: TypeAlias = Literal["prepare", "run", "finish", "quit"]
"""Stop and be ready for the attempt; run it; it has succeeded; nothing more is done in these pods."""


@dataclass(frozen=True)
class RestartRules:
    """The part of a plan that the user may change while the job runs."""

    policy: RestartPolicy
    stall_timeout: float | None = None


@dataclass(frozen=True)
class GangPlan:
    """All that is fixed for one set of pods. Each sidecar is given it, and passes it to the coordinator."""

    roles: tuple[tuple[str, int, int], ...]
    """Name, nodes and ranks in each node."""
    master: str
    """The address of a pod of the first role, with {} for its index."""
    rules: RestartRules
    first_attempt: int = 0
    tally: Tally = field(default_factory=Tally)
    min_nodes: int | None = None
    """Only with one role."""
    grace: float = 30
    connect: Literal["Hook", "Environment"] = "Hook"
    avoided: tuple[str, ...] = ()
    """Hosts."""
    recreates: bool = True
    """Whether anybody can make new pods. Under `rallypoint run` nobody can."""
    probe_port: int = 0
    """A port at which a pod that is still there accepts or refuses a connection."""


class SupervisorReport(Struct, frozen=True, omit_defaults=True, gc=False):
    slot: str
    pod: str
    activity: Literal["idle", "running", "stopping", "stuck", "gone"]
    """The sidecar says "gone" for a supervisor that has hung up."""
    host: str = ""
    address: str = ""
    attempt: int = -1
    """The last that it started."""
    seat: str = ""
    """In that attempt."""
    ready: int = -1
    """The last attempt that it was told to prepare for."""
    code: int | None = None
    """Of a program that ended by itself. As in a shell, signal N is 128 + N."""
    ended_at: float = 0
    out_of_memory: bool = False
    left_at: float | None = None
    """When the pod was told to go."""


@dataclass(frozen=True)
class Directive:
    action: Step | Literal["alone"]
    """Alone: no coordinator can be reached any more."""
    attempt: int
    seat: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    note: str = ""
    """For the pod's log."""


@dataclass(frozen=True)
class Muster:
    first_attempt: int
    reports: list[SupervisorReport]
    plan: GangPlan | None = None
    """Until the pod has had an order."""


@dataclass(frozen=True)
class RestartOrder:
    """Its size grows with the pods that have moved, not with the gang."""

    first_attempt: int
    attempt: int
    step: Step
    nodes: int = 0
    """Of the first role."""
    moved: dict[str, str] = field(default_factory=dict)
    """The slot of each seat that is not held by its namesake."""
    beat: int = 0
    """Changes now and then, to show that the coordinator lives."""


class Holder(Struct, frozen=True, array_like=True, gc=False):
    slot: str
    pod: str
    host: str
    address: str


@dataclass(frozen=True)
class Ending:
    """A failed attempt."""

    attempt: int
    mishap: Mishap
    failure: FirstFailure
    started_at: float
    joined_at: float | None
    ended_at: float
    tally: Tally = field(default_factory=Tally)
    """After it."""
    why: str = ""
    """As in a Ruling."""


@dataclass(frozen=True)
class Ledger:
    """The coordinator's whole durable state. Shard 0 keeps it in a file, and serves it at LEDGER_PATH."""

    plan: GangPlan
    attempt: int
    step: Step
    since: float
    """When the step began."""
    tally: Tally
    not_before: float = 0
    """The end of the back-off."""
    holders: dict[str, Holder] = field(default_factory=dict)
    """By seat, in the order of their ranks: of this attempt once it runs, and until then of the last."""
    endings: tuple[Ending, ...] = ()
    """The latest that a restart in place has followed."""
    quick_failures: int = 0
    """In a row."""
    blamed: dict[str, int] = field(default_factory=dict)
    """How often each host had the first failure."""
    waits_for: str = ""
    """What holds up the preparation."""
    last: Ending | None = None
    """At "quit": the failure of this attempt, if it ran. Whoever takes over judges it anew."""
    fallback: str = ""
    """Why this attempt should get new pods."""
    finished: tuple[str, ...] = ()
    """The seats whose program has exited with 0 in this attempt. Their pods may go."""
    disrupted: dict[str, int] = field(default_factory=dict)
    """How often each slot's pod was told to go, since the last healthy stretch or other failure."""

    @property
    def avoided(self) -> list[str]:
        return sorted({*self.plan.avoided, *(host for host, count in self.blamed.items() if count > 1)})


def _merge(musters: Sequence[Muster]) -> Muster:
    """Pods that have been recreated may linger, and have no say."""
    newest = max(muster.first_attempt for muster in musters)
    current = [muster for muster in musters if muster.first_attempt == newest]
    plan = next((muster.plan for muster in current if muster.plan), None)
    return Muster(newest, [report for muster in current for report in muster.reports], plan)


RESTARTS = Topic("restarts", Muster, RestartOrder, _merge)


def role_and_index(name: str) -> tuple[str, int]:
    """Of a slot or a seat."""
    role, _, index = name.rpartition("-")
    return role, int(index)


def roles_with(plan: GangPlan, nodes: int) -> list[tuple[str, int, int]]:
    """The roles of an attempt whose first role has this many nodes."""
    (name, _, procs), *later = plan.roles
    return [(name, nodes, procs), *later]


def nodes_of(ledger: Ledger) -> int:
    """Of the first role."""
    first, *later = (nodes for _, nodes, _ in ledger.plan.roles)
    return len(ledger.holders) - sum(later) if ledger.holders else first
