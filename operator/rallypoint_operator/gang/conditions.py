"""Status conditions, in Kubernetes' usual form."""

from collections.abc import Iterable
from dataclasses import dataclass

from rallypoint_contracts.status import JobStatus, StatusCondition
from rallypoint_operator.diagnosis.text import timestamp


@dataclass(frozen=True)
class Condition:
    type: str
    holds: bool | None
    """None is Unknown."""
    reason: str
    message: str


def merged(
    conditions: list[StatusCondition], updates: Iterable[Condition | None], now: float
) -> list[StatusCondition]:
    """A condition keeps its transition time until its status changes."""
    by_type = {condition["type"]: condition for condition in conditions}
    for update in filter(None, updates):
        status = "Unknown" if update.holds is None else str(update.holds)
        before = by_type.get(update.type)
        since = before.get("lastTransitionTime") if before and before["status"] == status else None
        by_type[update.type] = {
            "type": update.type,
            "status": status,
            "reason": update.reason,
            "message": update.message,
            "lastTransitionTime": since or timestamp(now),
        }
    return list(by_type.values())


def find(status: JobStatus, condition_type: str) -> StatusCondition | None:
    return next((one for one in status.get("conditions", ()) if one["type"] == condition_type), None)


def is_true(status: JobStatus, condition_type: str) -> bool:
    return (found := find(status, condition_type)) is not None and found["status"] == "True"
