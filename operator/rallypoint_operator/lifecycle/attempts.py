"""Follows a launched attempt: its phase and diagnosis, and what comes after its end."""

from dataclasses import replace

from rallypoint_contracts.status import Cause, FirstFailure, Phase, RestartCause
from rallypoint_operator import worker_env
from rallypoint_operator.diagnosis import Diagnosis, Event, Observation
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import Snapshot, followed, unstarted
from rallypoint_operator.gang.store_state import store_ready
from rallypoint_operator.lifecycle import endings, ledger, shortages, start_deadline, withdrawal
from rallypoint_operator.lifecycle.causes import AttemptEnd, attempt_end
from rallypoint_operator.lifecycle.facts import Facts

IN_PLACE_HEAD_START = 30


def succeeded(facts: Facts) -> bool:
    complete = sum(job.complete for job in facts.jobs) == len(facts.job.spec.all_roles)
    return complete and "launchTime" in facts.status and not any(pod.interrupted for pod in facts.pods)


def supervise(facts: Facts) -> Plan:
    facts = replace(facts, reports=facts.reports.of_attempt(facts.attempt))
    ready = store_ready(facts.observed, facts.rejection, facts.reports, facts.now)
    pod_problem = _pod_problem(facts)
    status, diagnosis = followed(facts.status, _snapshot(facts, ready, pod_problem))
    # The diagnosis gives the refusal itself, as the reason why some ranks have no pod.
    told = not diagnosis.failure and any(one["cause"] == Cause.NO_POD for one in status.get("missing", ()))
    if pod_problem and not told:
        status["message"] = f"{pod_problem}; {status['message']}"
    facts = start_deadline.with_start_watched(replace(facts, status=status))
    events = list(diagnosis.events)
    if facts.status["reason"] == "Rejected":
        events.append(Event("Warning", "Rejected", pod_problem or ready.message))
    plan = _next_step(facts, diagnosis, pod_problem)
    return replace(plan, events=[*events, *plan.events])


def _next_step(facts: Facts, diagnosis: Diagnosis, pod_problem: str | None) -> Plan:
    if succeeded(facts):
        return endings.succeed(facts)
    end = attempt_end(facts, diagnosis)
    # Until then, the first failure on record may be a victim's.
    settled = end is not None or facts.first_failure is None
    if settled and (plan := withdrawal.for_a_late_store(facts)):
        return plan
    if settled and (plan := shortages.for_want_of_capacity(facts, pod_problem)):
        return plan
    if end:
        return end_attempt(facts, end)
    return start_deadline.past_start_deadline(facts) or _carry_on(facts)


def _pod_problem(facts: Facts) -> str | None:
    for job in facts.jobs:
        rejection = facts.observed.pod_rejections.get(job.uid)
        if rejection and not job.complete and sum(pod.owner_uid == job.uid for pod in facts.pods) < job.pods:
            return rejection
    return None


def _snapshot(facts: Facts, ready: Condition, pod_problem: str | None) -> Snapshot:
    spec = facts.job.spec
    observation = Observation(
        roles=[worker_env.Role(role.name, role.nodes, role.procs_per_node) for role in spec.all_roles],
        workers=[replace(pod.state, failure=None) if pod.done else pod.state for pod in facts.pods],
        roster=facts.reports.roster,
        attempt=facts.attempt,
        began=max([epoch(facts.status["launchTime"]), *(job.resumed_at for job in facts.jobs)]),
        store_problem=None if ready.holds else ready.message,
        pod_problem=pod_problem,
        rendezvous_timeout=spec.rendezvous_timeout_seconds,
        uses_hook=spec.connect == "Hook",
    )
    snapshot = Snapshot(
        observation, facts.observed, facts.reports, ready, spec.store, facts.now, bool(pod_problem)
    )
    return replace(snapshot, stall_timeout=_stall_timeout(facts))


def _stall_timeout(facts: Facts) -> int | None:
    """A restart in place comes from shard 0, and the operator steps in only if it does not."""
    timeout = facts.job.spec.stall_timeout_seconds
    return timeout + IN_PLACE_HEAD_START if timeout and any(job.supervised for job in facts.jobs) else timeout


def _carry_on(facts: Facts) -> Plan:
    may_be_last = facts.job.spec.restart_policy.may_fail_next(ledger.tally_in(facts.status))
    patches = endings.keep_pods(facts.jobs) if may_be_last else []
    polling = facts.first_failure or any(pod.running and not pod.gone for pod in facts.observed.shards)
    wake_after = (2 if facts.status["phase"] == Phase.RUNNING else 1) if polling else 10
    return Plan(facts.status, store="provide", patch=patches, wake_after=wake_after)


def end_attempt(facts: Facts, end: AttemptEnd) -> Plan:
    cause, first = end.cause, _first_failure(facts, end)
    ruling = ledger.ruling_on(facts, cause, first)
    facts = ledger.recorded(facts, cause, first, ruling)
    why = f"{end.message} ({ruling.why})" if ruling.why else end.message
    if not ruling.restart:
        reason = first["reason"] if cause is RestartCause.RENDEZVOUS_FAILED else cause.value
        return endings.fail(facts, ruling.reason or reason, why)
    when = f"at {facts.status['nextAttemptTime']}" if ruling.delay else "once the old pods are gone"
    message = f"restarting as attempt {facts.attempt + 1} {when}: {why}"
    facts = facts.without_workers().changed("launchTime")
    status = facts.status_in(
        Phase.RESTARTING, cause.value, unstarted(facts.status), message=message, attempt=facts.attempt + 1
    )
    return Plan(status, events=[Event("Warning", "Restarting", message)], wake_after=0)


def _first_failure(facts: Facts, end: AttemptEnd) -> FirstFailure:
    """A worker that fails for want of lost data is a victim."""
    if facts.first_failure and not end.lacks_data:
        return facts.first_failure
    return {
        "attempt": facts.attempt,
        "time": timestamp(facts.now),
        "reason": end.cause.value,
        "message": end.message,
    }
