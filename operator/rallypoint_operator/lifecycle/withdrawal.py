"""Takes back workers that hold their GPUs and cannot start. Nothing has failed, so no restart is counted."""

from rallypoint_contracts.status import Cause, Phase
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.diagnosis.timeline import reached
from rallypoint_operator.gang.conditions import Condition, find, is_true, merged
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import unstarted
from rallypoint_operator.gang.store_state import store_ready
from rallypoint_operator.lifecycle.causes import failed_for_want_of_the_store
from rallypoint_operator.lifecycle.endings import release_when_unused
from rallypoint_operator.lifecycle.facts import Facts

WAITING_FOR_STORE = "WaitingForStore"
REQUEUED = "Requeued"
STORE_GOES_FIRST = "StoreGoesFirst"
# A refusal may pass, as when a quota still counts a pod that is going.
REFUSED_STORE_SECONDS = 15
# Long enough for an autoscaler to bring a node, and for that to pull the image.
LATE_STORE_SECONDS = 300
MAX_PAUSE_SECONDS = 3600


def for_want_of_a_store(facts: Facts) -> Plan | None:
    """None if the attempt can go on. Once a worker has had the store, the job may never need it again."""
    ready = _store_condition(facts)
    if ready.holds or not facts.jobs or _has_begun(facts):
        return None
    refused = ready.reason in ("Rejected", "NameTaken")
    # Workers without a node may fill a quota, but hold no GPU. An autoscaler may be bringing theirs.
    if not (refused or any(pod.state.host for pod in facts.pods)):
        return None
    # A spell in a queue starts the clock again.
    began = max(epoch(facts.status["launchTime"]), epoch(facts.status["startTime"]), _unready_since(facts))
    if facts.now - began < (REFUSED_STORE_SECONDS if refused else LATE_STORE_SECONDS):
        return None
    return _store_goes_first(facts, ready)


def for_a_late_store(facts: Facts) -> Plan | None:
    """Workers start beside their store, and a rank's own timeout may be shorter than its start."""
    first, ready = facts.first_failure, _store_condition(facts)
    if first is None or facts.reports.emptied:
        return None
    failed_at = epoch(first["time"])
    # The next workers find the store ready, so an error that only looks like this is counted then.
    came_after = any(pod.ready and pod.ready_changed_at > failed_at for pod in facts.observed.shards)
    late = (came_after and facts.status["phase"] != Phase.RUNNING) or not (ready.holds or _had_a_store(facts))
    return _store_goes_first(facts, ready) if late and failed_for_want_of_the_store(facts) else None


def _store_goes_first(facts: Facts, ready: Condition) -> Plan:
    first = Condition(STORE_GOES_FIRST, True, WAITING_FOR_STORE, "the store is kept for the next workers")
    return withdraw(facts, WAITING_FOR_STORE, _waiting_message(ready), first)


def with_store_order(facts: Facts) -> Facts:
    """A store that went first is like any other once a worker may have used it, or the job is suspended."""
    used = any(pod.state.started for pod in facts.pods)
    if not (is_true(facts.status, STORE_GOES_FIRST) and (used or facts.job.spec.suspend)):
        return facts
    over = Condition(STORE_GOES_FIRST, False, "Started" if used else "Suspended", "no worker waits for it")
    return facts.changed(conditions=merged(facts.status["conditions"], [over], facts.now))


def wait_for_store(facts: Facts) -> Plan | None:
    """After such a withdrawal, the store goes first. None once the workers may follow."""
    if facts.status.get("reason") != WAITING_FOR_STORE or (ready := _store_condition(facts)).holds:
        return None
    status = facts.status_in(Phase.PENDING, WAITING_FOR_STORE, [ready], message=_waiting_message(ready))
    return Plan(status, store="provide", wake_after=10)


def for_want_of_other_roles(facts: Facts) -> Plan | None:
    """A queue admits each role's Job by itself, so two jobs can each hold what the other's rest waits for."""
    admitted = {job.uid for job in facts.jobs if not job.held}
    workers = [pod.state for pod in facts.live_workers if pod.owner_uid in admitted]
    # With a store, a worker that has not started is on its way, and the queue may be waiting for just that.
    since = [worker.started for worker in workers if worker.started]
    if not _store_condition(facts).holds:
        since += [max(worker.created or facts.now, _unready_since(facts)) for worker in workers]
    if facts.now - min(since, default=facts.now) < _patience_with_roles(facts):
        return None
    held = next(job for job in facts.jobs if job.held)
    return withdraw(facts, REQUEUED, f"all roles queue again, since Job {held.name} was not admitted")


def pause_before_queueing(facts: Facts) -> Plan | None:
    """Roles that never fit together would otherwise hold their part of the quota all the time."""
    if facts.status.get("reason") != REQUEUED:
        return None
    earlier = max(facts.attempt - sum(facts.status.get("restartsByCause", {}).values()) - 1, 0)
    pause = min(_patience_with_roles(facts) * (2 ** min(earlier, 16) - 1), MAX_PAUSE_SECONDS)
    until = epoch(facts.status["phaseTime"]) + pause
    if facts.now >= until:
        return None
    message = f"the roles were not admitted together, and queue again at {timestamp(until)}"
    status = facts.changed("startTime").status_in(
        Phase.RESTARTING, REQUEUED, [store_ready(facts.observed)], message=message
    )
    store = release_when_unused(facts)
    return Plan(status, store=store, delete=facts.observed.jobs, wake_after=until - facts.now)


def _patience_with_roles(facts: Facts) -> float:
    """Well before the ranks that are there would time out."""
    return facts.job.spec.rendezvous_timeout_seconds / 2


def _unready_since(facts: Facts) -> float:
    """For a store that is not ready now."""
    if is_true(facts.status, "StoreReady"):
        return facts.now
    recorded = find(facts.status, "StoreReady")
    return epoch(recorded["lastTransitionTime"]) if recorded and "lastTransitionTime" in recorded else 0


def _has_begun(facts: Facts) -> bool:
    under_way = _had_a_store(facts) and facts.status.get("phase") != Phase.PENDING
    return under_way or any(map(_works_unhindered, facts.pods))


def _had_a_store(facts: Facts) -> bool:
    timeline = facts.status.get("timeline", ())
    return any(entry["attempt"] == facts.attempt and reached(entry, "StoreReady") for entry in timeline)


def _works_unhindered(pod: Pod) -> bool:
    return pod.state.started is not None and pod.state.obstacle is not Cause.STORE_UNREACHABLE


def _store_condition(facts: Facts) -> Condition:
    return store_ready(facts.observed, facts.rejection, facts.reports, facts.now)


def _waiting_message(ready: Condition) -> str:
    return f"the workers are held back until the store is ready: {ready.message}"


def withdraw(facts: Facts, reason: str, message: str, *conditions: Condition) -> Plan:
    facts = facts.without_workers().changed("launchTime", attempt=facts.attempt + 1)
    status = facts.status_in(
        Phase.RESTARTING, reason, [*unstarted(facts.status), *conditions], message=message
    )
    return Plan(status, events=[Event("Warning", reason, message)], wake_after=0)
