"""How soon a changed status is written, so that a job's API writes do not grow with its pods."""

from rallypoint_operator.diagnosis import Cause
from rallypoint_operator.names import Json

NEWS_SECONDS = 3
COUNTS_SECONDS = 60
_PASSING = {Cause.NOT_SCHEDULED, Cause.STARTING}
_ORDINARY = {Cause.NO_POD, Cause.STORE_UNREACHABLE, Cause.NOT_IN_INIT}


def write_interval(before: Json, after: Json) -> float:
    """The least time between writing `before` and writing `after`."""
    if _milestones(before) != _milestones(after):
        return 0
    # Kubernetes creates a large job's pods over minutes, and all that changes meanwhile is how many exist.
    counts = {"message": None, "missing": None}
    same_story = _causes(before) == _causes(after) and before | counts == after | counts
    creating = Cause.NO_POD in _causes(after) and after["reason"] != "Rejected"
    return COUNTS_SECONDS if same_story and creating else NEWS_SECONDS


def _milestones(status: Json) -> object:
    conditions = [(one["type"], one["status"]) for one in status.get("conditions", ())]
    return conditions, [
        status.get(name) for name in ("phase", "reason", "attempt", "launchTime", "startTime")
    ]


def _causes(status: Json) -> dict[str, object]:
    """What is news about each cause: all of a fault, the scheduler's reason, or only that it exists."""
    news: dict[str, object] = {}
    for group in status.get("missing", ()):
        if (cause := group["cause"]) == Cause.UNSCHEDULABLE:
            news[cause] = group["message"].partition(cause)[2]
        elif cause not in _PASSING:
            news[cause] = None if cause in _ORDINARY else group
    return news
