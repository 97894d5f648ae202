"""The input and the output of the decision."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from rallypoint_contracts.status import Phase
from rallypoint_operator.conditions import Condition, merged
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.names import Json
from rallypoint_operator.observed import Child, Observed, Pod, WorkerJob
from rallypoint_operator.spec.validation import DistributedJob
from rallypoint_operator.store_state import StoreReports

IDLE_SECONDS = 300.0


@dataclass(frozen=True)
class Rejection:
    """The cluster's refusal of a child. If `final`, trying again cannot help."""

    reason: str
    message: str
    final: bool = False


@dataclass(frozen=True)
class Facts:
    job: DistributedJob
    status: Json
    observed: Observed
    now: float
    reports: StoreReports = field(default_factory=StoreReports)
    rejection: Rejection | None = None

    @property
    def attempt(self) -> int:
        return int(self.status["attempt"])

    @cached_property
    def jobs(self) -> list[WorkerJob]:
        """This attempt's."""
        return [job for job in self.observed.jobs if job.attempt == self.attempt]

    @cached_property
    def live_workers(self) -> list[Pod]:
        """Of any attempt."""
        return [pod for pod in self.observed.workers if not pod.gone and not pod.ended]

    def status_in(
        self, phase: Phase, reason: str, conditions: Iterable[Condition | None] = (), **fields: object
    ) -> Json:
        return status_in(self.status, self.now, phase, reason, conditions, **fields)


def status_in(
    before: Json,
    now: float,
    phase: Phase,
    reason: str,
    conditions: Iterable[Condition | None] = (),
    /,
    **fields: object,
) -> Json:
    """The status with these changes. A field that is given as None is removed."""
    status = before | fields | {"phase": phase.value, "reason": reason}
    status["conditions"] = merged(before.get("conditions", []), conditions, now)
    if phase != before.get("phase"):
        status["phaseTime"] = timestamp(now)
    return {name: value for name, value in status.items() if value is not None}


@dataclass(frozen=True)
class Plan:
    status: Json
    store: Literal["provide", "release", "leave"] = "leave"
    launch: bool = False
    """Create those of the attempt's Jobs that are missing."""
    delete: Sequence[Child] = ()
    patch: Sequence[tuple[Child, Json]] = ()
    expired: bool = False
    """Delete the DistributedJob itself."""
    events: Sequence[Event] = ()
    wake_after: float = IDLE_SECONDS
    """Seconds until the plan could change without any object changing."""
