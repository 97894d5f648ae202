"""What a decision gives: the gang's next status, and what to do once that is written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from rallypoint_contracts.status import Phase
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.conditions import Condition, merged
from rallypoint_operator.gang.observed import Child
from rallypoint_operator.names import Json

IDLE_SECONDS = 300.0


@dataclass(frozen=True)
class Rejection:
    """The cluster's refusal of a child. If `final`, trying again cannot help."""

    reason: str
    message: str
    final: bool = False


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
