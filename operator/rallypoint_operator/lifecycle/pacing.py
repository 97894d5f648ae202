"""How soon a changed status is written, so that a job's API writes do not grow with its pods."""

from rallypoint_operator.diagnosis import Cause
from rallypoint_operator.names import Json

NEWS_SECONDS = 3
COUNTS_SECONDS = 60
_PASSING = {Cause.NOT_SCHEDULED, Cause.STARTING}


def write_interval(before: Json, after: Json) -> float:
    """The least time between writing `before` and writing `after`."""
    if _milestones(before) != _milestones(after):
        return 0
    # Kubernetes creates a large job's pods over minutes, and all that changes meanwhile is how many exist.
    counts = {"message": None, "missing": None}
    same_story = _causes(before) == _causes(after) and before | counts == after | counts
    return COUNTS_SECONDS if same_story and Cause.NO_POD in _causes(after) else NEWS_SECONDS


def _milestones(status: Json) -> object:
    conditions = [(one["type"], one["status"]) for one in status.get("conditions", ())]
    return conditions, [
        status.get(name) for name in ("phase", "reason", "attempt", "launchTime", "startTime")
    ]


def _causes(status: Json) -> set[str]:
    return {group["cause"] for group in status.get("missing", ())} - _PASSING
