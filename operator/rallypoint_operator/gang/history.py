"""A gang's last attempts and where its time went, kept in its status.

The accounts change only when the gang turns from one activity to another, so the clock alone costs no write.
"""

from rallypoint_contracts.status import (
    HISTORY_KEPT,
    STOPPED,
    EndedAttempt,
    FirstFailure,
    JobActivity,
    JobStatus,
    Phase,
    TimeSpent,
)
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.gang.statuses import S, changed

QUEUED = "Queued"


def with_ended_attempt(status: S, cause: str, failure: FirstFailure, now: float) -> S:
    """The time from the failure until the gang runs again is lost to it."""
    status = _turned(status, JobActivity.RESTARTING, min(epoch(failure["time"]), now))
    entry = EndedAttempt(attempt=failure["attempt"], time=failure["time"], cause=str(cause))
    if failure["reason"] != cause:
        entry["reason"] = failure["reason"]
    if "rank" in failure:
        entry["rank"] = failure["rank"]
    if "node" in failure:
        entry["node"] = failure["node"]
    return changed(status, history=[*_history(status), entry][-HISTORY_KEPT:])


def with_time_accounted(status: S, now: float) -> S:
    """For every status that is about to be written."""
    present = _accounts(status).get("activity")
    if status.get("phase") in (*STOPPED, Phase.STOPPING) or status.get("reason") == QUEUED:
        return _turned(status, None, now) if present else status
    if status.get("phase") == Phase.RUNNING:
        began = _init_time(status) or now
        return status if present == JobActivity.TRAINING else _turned(status, JobActivity.TRAINING, began)
    # A withdrawal or a new init may take a gang back to its start with no failure.
    return _turned(status, JobActivity.STARTING, now) if present in (None, JobActivity.TRAINING) else status


def seconds_by_activity(status: JobStatus, now: float) -> dict[str, int]:
    accounts = _accounts(status)
    seconds = {str(activity): 0 for activity in JobActivity} | accounts.get("seconds", {})
    if present := accounts.get("activity"):
        seconds[present] = seconds.get(present, 0) + _elapsed(accounts, now)
    return seconds


def trained_until(status: JobStatus, time: float) -> int:
    """For how long the present attempt had run by then."""
    accounts = _accounts(status)
    return _elapsed(accounts, time) if accounts.get("activity") == JobActivity.TRAINING else 0


def _turned(status: S, activity: JobActivity | None, at: float) -> S:
    before, history = _accounts(status), _history(status)
    elapsed = _elapsed(before, at)
    after = TimeSpent(seconds=seconds_by_activity(status, at))
    if activity:
        after |= {"activity": activity.value, "since": max(timestamp(at), before.get("since", ""))}
    if before.get("activity") == JobActivity.RESTARTING and history:
        status = changed(status, history=[*history[:-1], history[-1] | {"lostSeconds": elapsed}])
    return changed(status, timeSpent=after)


def _elapsed(accounts: TimeSpent, until: float) -> int:
    return max(0, int(until - epoch(accounts["since"]))) if "since" in accounts else 0


def _init_time(status: JobStatus) -> float | None:
    entries = [entry for entry in status.get("timeline", ()) if entry["attempt"] == status.get("attempt")]
    stages = {stage["name"]: stage["time"] for entry in entries for stage in entry["stages"]}
    time = stages.get("Complete") or stages.get("Started")
    return epoch(time) if time else None


def _accounts(status: JobStatus) -> TimeSpent:
    return status.get("timeSpent", {})


def _history(status: JobStatus) -> list[EndedAttempt]:
    return status.get("history", [])
