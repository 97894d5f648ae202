"""Takes back workers that hold their GPUs and cannot start. Nothing has failed, so no restart is counted."""

from rallypoint_contracts.status import Phase
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import epoch
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import unstarted
from rallypoint_operator.gang.store_state import store_ready
from rallypoint_operator.lifecycle.facts import Facts

WAITING_FOR_STORE = "WaitingForStore"
# A refusal may pass, as when a quota still counts a pod that is going.
REFUSED_STORE_SECONDS = 15
# Long enough for an autoscaler to bring a node, and for that to pull the image.
LATE_STORE_SECONDS = 300


def for_want_of_a_store(facts: Facts) -> Plan | None:
    """None if the attempt can go on. Once a worker has started, the job may never need the store again."""
    ready = _store_condition(facts)
    if ready.holds or not facts.jobs or _has_begun(facts):
        return None
    # A spell in a queue starts the clock again.
    began = max(epoch(facts.status["launchTime"]), epoch(facts.status["startTime"]))
    patience = REFUSED_STORE_SECONDS if ready.reason in ("Rejected", "NameTaken") else LATE_STORE_SECONDS
    if facts.now - began < patience:
        return None
    return _withdraw(facts, WAITING_FOR_STORE, _waiting_message(ready))


def wait_for_store(facts: Facts) -> Plan | None:
    """After such a withdrawal, the store goes first. None once the workers may follow."""
    if facts.status.get("reason") != WAITING_FOR_STORE or (ready := _store_condition(facts)).holds:
        return None
    status = facts.status_in(Phase.PENDING, WAITING_FOR_STORE, [ready], message=_waiting_message(ready))
    return Plan(status, store="provide", wake_after=10)


def for_want_of_other_roles(facts: Facts) -> Plan | None:
    """A queue admits each role's Job by itself, so two jobs can each hold what the other's rest waits for."""
    admitted = {job.uid for job in facts.jobs if not job.held}
    created = [pod.state.created or facts.now for pod in facts.live_workers if pod.owner_uid in admitted]
    # Well before the ranks that are there would time out.
    if facts.now - min(created, default=facts.now) < facts.job.spec.rendezvous_timeout_seconds / 2:
        return None
    held = next(job for job in facts.jobs if job.held)
    return _withdraw(facts, "Requeued", f"all roles queue again, since Job {held.name} was not admitted")


def _has_begun(facts: Facts) -> bool:
    return facts.status.get("phase") != Phase.PENDING or any(pod.state.started for pod in facts.pods)


def _store_condition(facts: Facts) -> Condition:
    return store_ready(facts.observed, facts.rejection, facts.reports, facts.now)


def _waiting_message(ready: Condition) -> str:
    return f"the workers are held back until the store is ready: {ready.message}"


def _withdraw(facts: Facts, reason: str, message: str) -> Plan:
    facts = facts.without_workers().changed("launchTime", attempt=facts.attempt + 1)
    status = facts.status_in(Phase.RESTARTING, reason, unstarted(facts.status), message=message)
    return Plan(status, events=[Event("Warning", reason, message)], wake_after=0)
