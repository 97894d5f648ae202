"""How soon a changed status is written: a bound on a job's API writes that holds for any number of pods."""

from rallypoint_contracts.status import JobStatus

NEWS_SECONDS = 3
_MILESTONES = ("phase", "reason", "attempt", "launchTime", "startTime")


def write_interval(before: JobStatus, after: JobStatus) -> float:
    """The least time between writing `before` and writing `after`."""
    return NEWS_SECONDS if _milestones(before) == _milestones(after) else 0


def _milestones(status: JobStatus) -> object:
    conditions = [(one["type"], one["status"]) for one in status.get("conditions", ())]
    return conditions, [status.get(name) for name in _MILESTONES]
