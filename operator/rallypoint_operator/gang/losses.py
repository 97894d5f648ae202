"""Which shards have lost their data, and whether an eviction is to blame.

Both are kept in conditions: the evidence is soon gone, and a job may miss the data only hours later.
"""

from rallypoint_contracts.status import JobStatus, RestartCause
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import some
from rallypoint_operator.gang.conditions import Condition, find, is_true
from rallypoint_operator.gang.observed import Observed
from rallypoint_operator.gang.store_state import StoreReports

STORE_INTACT = "StoreIntact"
SHARD_EVICTED = "ShardEvicted"
DATA_NEEDED = "DataNeeded"
RENEWED = "Renewed"


def shards_named(names: list[str]) -> str:
    return f"shard {some(names[:3], len(names))}"


def needed_data_lost(shards: list[str]) -> str:
    """`shards` is empty where they are no longer known."""
    return f"{shards_named(shards) if shards else 'a shard'} lost data that the job needs"


def loss_conditions(
    before: JobStatus, observed: Observed, reports: StoreReports, began: float
) -> list[Condition]:
    """`reports` are those of the present attempt. Neither condition appears until it has something to say."""
    replicas = observed.shard_set.replicas if observed.shard_set else None
    # An emptied shard learns of its loss only from the first sidecar that comes back.
    serving = [one for one in reports.statuses.values() if one["attempt"] is not None and not one["lost"]]
    whole = replicas == sum(one.get("data_lost") is False for one in serving)
    return [*filter(None, [_intact(before, reports, began, whole), _evicted(before, observed, began, whole)])]


def _intact(before: JobStatus, reports: StoreReports, began: float, whole: bool) -> Condition | None:
    if needed := reports.needed:
        return Condition(STORE_INTACT, False, DATA_NEEDED, needed_data_lost(needed))
    if emptied := reports.emptied:
        message = f"{shards_named(emptied)} lost its data, which no rank has needed so far"
        return Condition(STORE_INTACT, False, "DataLost", message)
    # Idle sidecars move on so soon that the loss itself may never have been seen.
    if (whole and loss_in(before)) or (reports.renewed_at is not None and reports.renewed_at >= began):
        return Condition(
            STORE_INTACT, True, RENEWED, "a shard lost its data, and the store has started afresh"
        )
    return None


def _evicted(before: JobStatus, observed: Observed, began: float, whole: bool) -> Condition | None:
    # One that is still going when an attempt begins takes that attempt's data with it too.
    pods = [
        pod for pod in observed.shards if pod.disrupted and ((pod.removed_at or 0) >= began or not pod.gone)
    ]
    if evicted := sorted({pod.name for pod in pods}):
        return Condition(SHARD_EVICTED, True, "Evicted", f"{shards_named(evicted)} was evicted or preempted")
    if whole and is_true(before, SHARD_EVICTED):
        return Condition(SHARD_EVICTED, False, "Recovered", "every shard is back, and none lacks data")
    return None


def losses_forgotten(status: JobStatus) -> list[Condition]:
    """For a new attempt."""
    conditions = []
    if find(status, STORE_INTACT):
        conditions.append(Condition(STORE_INTACT, True, "NewAttempt", "no data was lost in this attempt"))
    if find(status, SHARD_EVICTED):
        conditions.append(
            Condition(SHARD_EVICTED, False, "NewAttempt", "no shard was evicted in this attempt")
        )
    return conditions


def loss_in(status: JobStatus) -> str:
    """The sentence on the present attempt's loss, if it has one."""
    intact = find(status, STORE_INTACT)
    return intact.get("message", "data was lost") if intact and intact["status"] == "False" else ""


def loss_events(status: JobStatus) -> list[Event]:
    intact = find(status, STORE_INTACT)
    if intact is None or not (intact["status"] == "False" or intact.get("reason") == RENEWED):
        return []
    return [Event("Warning", RestartCause.STORE_LOST.value, intact.get("message", ""))]


def cause_of_loss(status: JobStatus) -> RestartCause:
    return RestartCause.DISRUPTION if is_true(status, SHARD_EVICTED) else RestartCause.STORE_LOST
