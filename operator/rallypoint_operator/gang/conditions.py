"""Status conditions, in Kubernetes' usual form."""

from collections.abc import Iterable
from dataclasses import dataclass

from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.names import Json


@dataclass(frozen=True)
class Condition:
    type: str
    holds: bool | None
    """None is Unknown."""
    reason: str
    message: str


def merged(conditions: list[Json], updates: Iterable[Condition | None], now: float) -> list[Json]:
    """A condition keeps its transition time until its status changes."""
    by_type = {condition["type"]: condition for condition in conditions}
    for update in filter(None, updates):
        status = "Unknown" if update.holds is None else str(update.holds)
        before = by_type.get(update.type, {})
        by_type[update.type] = {
            "type": update.type,
            "status": status,
            "reason": update.reason,
            "message": update.message,
            "lastTransitionTime": before["lastTransitionTime"]
            if before.get("status") == status
            else timestamp(now),
        }
    return list(by_type.values())


def is_true(status: Json, condition_type: str) -> bool:
    return any(
        one["type"] == condition_type and one["status"] == "True" for one in status.get("conditions", ())
    )
