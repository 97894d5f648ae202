"""How far an attempt has come, as the status that follows from its diagnosis and from its store."""

from dataclasses import dataclass, replace

from rallypoint_contracts.status import Cause, JobStatus, Phase
from rallypoint_operator.diagnosis import STATUS_SCHEMA, Diagnosis, Observation, diagnose
from rallypoint_operator.diagnosis.timeline import reached
from rallypoint_operator.gang.conditions import Condition, is_true
from rallypoint_operator.gang.losses import loss_conditions, loss_events, loss_in, losses_forgotten
from rallypoint_operator.gang.observed import Observed
from rallypoint_operator.gang.shard_troubles import crash_events
from rallypoint_operator.gang.stalls import with_stall_failure, with_verdict
from rallypoint_operator.gang.statuses import S, changed, status_in
from rallypoint_operator.gang.store_state import StoreReports, store_tuned
from rallypoint_operator.spec.model import Store

START_CLEAR = Condition("StartBlocked", False, "Cleared", "no pod is kept from starting")
_NOT_JOINED = Condition("RendezvousComplete", False, "Waiting", "not every rank has joined")


def unstarted(status: JobStatus) -> list[Condition]:
    """The conditions that end with an attempt, as they are before the next."""
    hook = Condition("HookActive", None, "Waiting", "no Python has started yet")
    cleared = [START_CLEAR] if is_true(status, START_CLEAR.type) else []
    return [_NOT_JOINED, hook, *cleared, *losses_forgotten(status)]


@dataclass(frozen=True)
class Snapshot:
    """An attempt and its store at one moment."""

    seen: Observation
    observed: Observed
    reports: StoreReports
    """Without those of other attempts."""
    ready: Condition
    options: Store | None
    now: float
    rejected: bool = False
    """Whether the workers' pods are refused, and that is for this operator to mend."""
    stall_timeout: float | None = None


def followed(before: S, snapshot: Snapshot) -> tuple[S, Diagnosis]:
    """The next status. The diagnosis has all of its Events, those on the store too."""
    observed, reports, began = snapshot.observed, snapshot.reports, snapshot.seen.began or 0
    before = with_stall_failure(before, snapshot.seen, reports, snapshot.stall_timeout, snapshot.now)
    diagnosis = _still_running(before, snapshot.seen, diagnose(snapshot.seen, before, snapshot.now))
    conditions = [
        snapshot.ready,
        store_tuned(snapshot.options, observed, reports) if snapshot.options else None,
        *_diagnosed_conditions(diagnosis),
        *loss_conditions(before, observed, reports, began),
    ]
    status = changed(before, *STATUS_SCHEMA, **diagnosis.status)
    status = status_in(status, snapshot.now, *_phase(snapshot, diagnosis), conditions)
    status, verdicts = with_verdict(status, snapshot.seen, reports.progress, snapshot.now)
    events = [*diagnosis.events, *verdicts, *crash_events(observed.shards, began), *loss_events(status)]
    return _with_warnings(status, snapshot), replace(diagnosis, events=events)


def _still_running(before: JobStatus, seen: Observation, diagnosis: Diagnosis) -> Diagnosis:
    """A worker's failure does not put a job that never joins back into its start-up."""
    if before.get("phase") == Phase.RUNNING and seen.some_failed:
        return replace(diagnosis, running=True)
    return diagnosis


def _diagnosed_conditions(diagnosis: Diagnosis) -> list[Condition]:
    hook = Condition("HookActive", diagnosis.hook.holds, diagnosis.hook.reason, diagnosis.hook.message)
    joined = Condition("RendezvousComplete", True, "AllJoined", "every rank has joined")
    # Unknown in a job that runs means only that the roster is out of reach.
    known = [] if diagnosis.running and hook.holds is None else [hook]
    return [*known, joined if diagnosis.complete else _NOT_JOINED]


def _phase(snapshot: Snapshot, diagnosis: Diagnosis) -> tuple[Phase, str]:
    started = [worker for worker in snapshot.seen.workers if worker.started]
    # Workers start beside their store, and until that is there nothing has begun.
    storeless = bool(started) and not (
        diagnosis.complete or reached(diagnosis.status["timeline"][-1], "StoreReady")
    )
    waiting = storeless and all(worker.obstacle is Cause.STORE_UNREACHABLE for worker in started)
    if diagnosis.running and not waiting:
        return Phase.RUNNING, "Running"
    phase = Phase.RENDEZVOUS if started and not waiting else Phase.PENDING
    if snapshot.rejected or snapshot.ready.reason == "Rejected":
        return phase, "Rejected"
    return phase, "WaitingForRanks" if phase is Phase.RENDEZVOUS else "Starting"


def _with_warnings(status: S, snapshot: Snapshot) -> S:
    known: JobStatus = status
    # A condition that is false has its message in the diagnosis already.
    loss, unreadable = loss_in(status) if snapshot.ready.holds else "", snapshot.reports.unreadable
    # Without a roster, every rank that runs looks as if it had not reached init.
    blind = {one["cause"] for one in known.get("missing", ())} == {
        Cause.NOT_IN_INIT
    } and not snapshot.seen.roster
    if blind and (why := unreadable or loss):
        message = f"cannot tell which ranks have joined: {why}"
        return changed(status, "missing", "ranks", message=message)
    return changed(status, message="; warning: ".join(filter(None, [known["message"], loss, unreadable])))
