"""A gang's status: a DistributedJob's `.status`, or `status.json` in an injected workload's ConfigMap.

The CRD's status schema is generated from these types, so the keys have Kubernetes' spelling. Its version is
the CRD's. A field is absent while it has no value.
"""

from enum import StrEnum
from typing import Annotated, Required, TypedDict

from rallypoint_contracts.openapi import Keywords

STAGES = ("StoreReady", "Scheduled", "Started", "Joined", "Complete")
ATTEMPTS_KEPT = 5
HISTORY_KEPT = 10
PROGRESSING = "Progressing"


class Phase(StrEnum):
    PENDING = "Pending"
    RENDEZVOUS = "Rendezvous"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    STOPPING = "Stopping"
    """Suspended, but with workers that still run."""
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


FINISHED = (Phase.SUCCEEDED, Phase.FAILED)
STOPPED = (*FINISHED, Phase.SUSPENDED)


class RestartCause(StrEnum):
    WORKER_FAILED = "WorkerFailed"
    POD_LOST = "PodLost"
    RENDEZVOUS_FAILED = "RendezvousFailed"
    STORE_LOST = "StoreLost"
    STALLED = "Stalled"
    DISRUPTION = "Disruption"
    """Preemption or eviction: the only cause that does not use up maxRestarts."""


class JobActivity(StrEnum):
    STARTING = "Starting"
    TRAINING = "Training"
    RESTARTING = "Restarting"


class Cause(StrEnum):
    """Why a rank is missing, the most telling first."""

    OOM_KILLED = "OOMKilled"
    CRASHED = "Crashed"
    DISRUPTED = "Disrupted"
    UNSCHEDULABLE = "Unschedulable"
    IMAGE_PULL = "ImagePull"
    CANNOT_START = "CannotStart"
    EXITED = "Exited"
    STORE_UNREACHABLE = "StoreUnreachable"
    HOOK_NOT_LOADED = "HookNotLoaded"
    NO_SUCH_RANK = "NoSuchRank"
    NO_POD = "NoPod"
    NOT_SCHEDULED = "NotScheduled"
    STARTING = "Starting"
    NOT_IN_INIT = "NotInInit"


def _is(description: str, **schema: object) -> Keywords:
    return Keywords(description=description, **schema)


def _time(description: str) -> Keywords:
    return _is(description, format="date-time")


_Pod = Annotated[str, _is("The pod's name.")]
_Node = Annotated[str, _is("The Kubernetes node that it runs on.")]
_Seconds = Annotated[float, _is("Seconds since the attempt began.")]
_Sentence = Annotated[str, _is("The same in a sentence.")]


class RankCounts(TypedDict, total=False):
    joined: Annotated[
        int, _is("Ranks that have joined. Absent where the job does not join through the hook.")
    ]
    expected: Required[Annotated[int, _is("The world size.")]]
    missing: Annotated[str, _is("The ranks that have not joined, as ranges. A long list ends in '...'.")]


class Whereabouts(TypedDict, total=False):
    pod: Required[_Pod]
    node: _Node


class MissingGroup(TypedDict, total=False):
    cause: Required[Annotated[str, _is(f"One of {', '.join(Cause)}.")]]
    ranks: Required[Annotated[str, _is("The ranks, as ranges. Empty where only their number is known.")]]
    rankCount: Required[Annotated[int, _is("How many ranks.")]]
    podCount: Required[Annotated[int, _is("How many pods.")]]
    pods: Annotated[list[Whereabouts], _is("The first few of those pods.")]
    message: Required[_Sentence]


class FindingSummary(TypedDict):
    kind: Annotated[str, _is("What was found.")]
    podCount: Annotated[int, _is("In how many pods.")]
    message: Annotated[str, _is("Where, and the remedy.")]


class WaitSummary(TypedDict):
    key: Annotated[str, _is("The key.")]
    since: Annotated[str, _is("When the first rank began to wait.")]
    waiting: Annotated[str, _is("The ranks that wait, as ranges.")]
    writer: Annotated[str, _is("Who should write the key.")]
    message: _Sentence


class FirstFailure(TypedDict, total=False):
    attempt: Required[Annotated[int, _is("That attempt.")]]
    time: Required[Annotated[str, _is("When it failed.")]]
    reason: Required[Annotated[str, _is("The kind of failure.")]]
    rank: Annotated[int, _is("The rank at fault, if known.")]
    pod: _Pod
    node: _Node
    exitCode: Annotated[int, _is("The rank's own exit code, or else its container's. Signal N is 128 + N.")]
    exception: Annotated[str, _is("The type of the exception that ended it.")]
    detail: Annotated[str, _is("The first line of that exception.")]
    location: Annotated[str, _is("Where in the program that was, as file.py:line.")]
    message: Required[_Sentence]


class StallSummary(TypedDict, total=False):
    kind: Required[Annotated[str, _is("How the ranks wait, in one word.")]]
    since: Required[Annotated[str, _time("When a rank last issued a collective.")]]
    seconds: Required[Annotated[int, _is("How long that was ago, when this was last brought up to date.")]]
    rank: Annotated[int, _is("The rank that the others wait for, if one is singled out.")]
    pod: _Pod
    node: _Node
    at: Annotated[str, _is("The file and line that this rank is at.")]
    message: Required[_Sentence]


class StragglerSummary(TypedDict, total=False):
    rank: Required[Annotated[int, _is("The slow rank.")]]
    pod: _Pod
    node: _Node
    waitPercent: Required[Annotated[int, _is("How much of their time the others spend waiting for it.")]]
    message: Required[_Sentence]


class Latecomer(TypedDict):
    pod: _Pod
    seconds: _Seconds


class PassedStage(TypedDict, total=False):
    name: Required[Annotated[str, _is(f"One of {', '.join(STAGES)}.")]]
    time: Required[Annotated[str, _is("When the last pod got there.")]]
    seconds: Required[_Seconds]
    slowest: Annotated[list[Latecomer], _is("The last pods to get there.")]


class TimelineEntry(TypedDict, total=False):
    attempt: Required[Annotated[int, _is("The attempt.")]]
    began: Required[Annotated[str, _is("When it began.")]]
    stages: Required[Annotated[list[PassedStage], _is("The stages that every pod has passed.")]]
    failure: Annotated[str, _is("The attempt's first failure.")]
    reported: Annotated[list[str], _is("The reasons of the Events already emitted.")]


class DiagnosedStatus(TypedDict, total=False):
    """The part that the diagnosis writes."""

    ranks: Annotated[
        RankCounts, _is("How many ranks have reached init. A waiting torchrun launcher counts for its ranks.")
    ]
    message: Annotated[str, _is("What the job is doing or waiting for.")]
    missing: Annotated[list[MissingGroup], _is("The missing ranks, grouped by cause.")]
    findings: Annotated[list[FindingSummary], _is("Trouble that the hook found before PyTorch met it.")]
    waits: Annotated[list[WaitSummary], _is("The oldest long waits for a key in the store.")]
    firstFailure: Annotated[FirstFailure, _is("What failed first in the latest attempt that failed.")]
    timeline: Annotated[list[TimelineEntry], _is(f"The start-up of the last {ATTEMPTS_KEPT} attempts.")]


class StatusCondition(TypedDict, total=False):
    type: Required[Annotated[str, _is("What the condition is about.")]]
    status: Required[Annotated[str, _is("True, False or Unknown.")]]
    reason: Annotated[str, _is("The cause, in one word.")]
    message: Annotated[str, _is("The cause, in a sentence.")]
    lastTransitionTime: Annotated[str, _time("When the status last changed.")]


class EndedAttempt(TypedDict, total=False):
    attempt: Required[Annotated[int, _is("The attempt.")]]
    time: Required[Annotated[str, _is("When it failed.")]]
    cause: Required[Annotated[str, _is("A cause of restartsByCause, or WaitingForCapacity.")]]
    reason: Annotated[str, _is("The first failure's reason, where that says more.")]
    rank: Annotated[int, _is("The rank at fault, if known.")]
    node: Annotated[str, _is("The Kubernetes node at fault, if known.")]
    lostSeconds: Annotated[
        int, _is("From the failure until the job ran again, failed again or stopped. Absent until then.")
    ]


class TimeSpent(TypedDict, total=False):
    activity: Annotated[str, _is(f"One of {', '.join(JobActivity)}. Absent while stopped or queued.")]
    since: Annotated[str, _is("When that began.")]
    seconds: Annotated[dict[str, int], _is("The totals until then, by activity.")]


class FailureTally(TypedDict, total=False):
    streak: Annotated[int, _is("Failures since the last reset. Each doubles the back-off.")]
    signature: Annotated[str, _is("A digest of the program's last error.")]
    repeats: Annotated[int, _is("How many attempts in a row that error has ended.")]


class MovedNode(TypedDict):
    ranks: Annotated[str, _is("The ranks, as a range.")]
    pod: _Pod


class InPlaceStatus(TypedDict, total=False):
    podsOfAttempt: Annotated[int, _is("The attempt that made the pods. Their names and labels carry it.")]
    nodes: Annotated[int, _is("How many pods hold ranks.")]
    spares: Annotated[int, _is("How many more pods run, and stand idle.")]
    moved: Annotated[list[MovedNode], _is("The first 16 pods whose ranks are not those of their index.")]
    avoidedNodes: Annotated[list[str], _is("The first 16 Kubernetes nodes that were at fault twice.")]


class LifecycleStatus(TypedDict, total=False):
    """The part that a policy of the reconciler writes."""

    phase: Annotated[str, _is("The step that the job is at.", enum=[phase.value for phase in Phase])]
    reason: Annotated[str, _is("Why it is there, in one word, such as Queued, Rejected or DeadlineExceeded.")]
    attempt: Annotated[int, _is("The current attempt, from 0. Each restart and each resumption starts one.")]
    restarts: Annotated[int, _is("How many restarts have counted against maxRestarts.")]
    restartsByCause: Annotated[dict[str, int], _is(f"All restarts, by cause: {', '.join(RestartCause)}.")]
    history: Annotated[list[EndedAttempt], _is(f"The last {HISTORY_KEPT} attempts that failed.")]
    timeSpent: Annotated[TimeSpent, _is("Where the job's time has gone.")]
    failureTally: Annotated[FailureTally, _is("What failurePolicy remembers.")]
    restartToken: Annotated[str, _is("The last spec.restartToken that has been acted on.")]
    defaultQueue: Annotated[bool, _is("Kueue's default queue took an attempt, so later ones name it.")]
    nextAttemptTime: Annotated[str, _time("The next attempt waits until then.")]
    inPlace: Annotated[InPlaceStatus, _is("Where the ranks are, under restartStrategy: InPlace.")]
    shards: Annotated[int, _is("The number of shards that the job uses while it runs.")]
    startTime: Annotated[
        str, _time("When the job started or last resumed. activeDeadlineSeconds counts from here.")
    ]
    launchTime: Annotated[str, _time("When the current attempt's Jobs were created.")]
    phaseTime: Annotated[str, _time("When the phase last changed.")]
    completionTime: Annotated[str, _time("When the job succeeded or failed.")]
    stall: Annotated[StallSummary, _is("Whom the ranks wait for, while a running job makes no progress.")]
    straggler: Annotated[StragglerSummary, _is("A rank that is steadily slower than the others.")]
    conditions: Annotated[
        list[Annotated[StatusCondition, Keywords(required=["type", "status"])]],
        _is(
            "StoreReady, StoreTuned, StoreIntact, ShardEvicted, StoreGoesFirst, HookActive, RestartsInPlace, "
            "StartBlocked, Stopping, RendezvousComplete, Progressing, Complete, Failed and Suspended.",
            **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
        ),
    ]


class JobStatus(LifecycleStatus, DiagnosedStatus):
    """A DistributedJob's."""


class InjectedStatus(JobStatus, total=False):
    idleTime: Annotated[str, _time("Since when no pod has used the store.")]
    inPlaceAttempt: Annotated[
        int, _is("JobSet's own number for the present attempt, if it restarts in place.")
    ]
    group: Annotated[int, _is("Which of a LeaderWorkerSet's groups this is.")]
