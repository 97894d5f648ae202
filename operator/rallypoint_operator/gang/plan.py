"""What a decision gives: the gang's next status, and what to do once that is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rallypoint_contracts.status import JobStatus
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.gang.observed import Child
from rallypoint_operator.names import Json

IDLE_SECONDS = 300.0


@dataclass(frozen=True)
class Rejection:
    """The cluster's refusal of a child. If `final`, trying again cannot help."""

    reason: str
    message: str
    final: bool = False


@dataclass(frozen=True)
class Plan:
    status: JobStatus
    store: Literal["provide", "release", "leave"] = "leave"
    launch: bool = False
    """Create those of the attempt's Jobs that are missing."""
    delete: Sequence[Child] = ()
    patch: Sequence[tuple[Child, Json]] = ()
    expired: bool = False
    """Delete the object that holds the status: the DistributedJob, or an injected gang's ConfigMap."""
    events: Sequence[Event] = ()
    wake_after: float = IDLE_SECONDS
    """Seconds until the plan could change without any object changing."""

    @property
    def creates(self) -> bool:
        return self.launch or self.store == "provide"
