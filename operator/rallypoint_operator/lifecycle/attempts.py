"""Follows a launched attempt: its phase and diagnosis, and what comes after its end."""

from dataclasses import replace

from rallypoint_contracts.status import Cause, FirstFailure, Phase, RestartCause
from rallypoint_operator import worker_env
from rallypoint_operator.diagnosis import Event, Observation
from rallypoint_operator.diagnosis.text import counted, epoch, timestamp
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import Snapshot, followed, unstarted
from rallypoint_operator.gang.store_state import store_ready
from rallypoint_operator.lifecycle import endings
from rallypoint_operator.lifecycle.causes import AttemptEnd, attempt_end
from rallypoint_operator.lifecycle.facts import Facts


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
    facts = replace(facts, status=status)
    events = list(diagnosis.events)
    if facts.status["reason"] == "Rejected":
        events.append(Event("Warning", "Rejected", pod_problem or ready.message))
    if succeeded(facts):
        plan = endings.succeed(facts)
    elif end := attempt_end(facts, diagnosis):
        plan = _end_attempt(facts, end)
    else:
        plan = _carry_on(facts)
    return replace(plan, events=[*events, *plan.events])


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
    return Snapshot(
        observation, facts.observed, facts.reports, ready, spec.store, facts.now, bool(pod_problem)
    )


def _carry_on(facts: Facts) -> Plan:
    last_attempt = facts.status["restarts"] >= facts.job.spec.max_restarts
    patches = endings.keep_pods(facts.jobs) if last_attempt else []
    polling = facts.first_failure or any(pod.running and not pod.gone for pod in facts.observed.shards)
    wake_after = (2 if facts.status["phase"] == Phase.RUNNING else 1) if polling else 10
    return Plan(facts.status, store="provide", patch=patches, wake_after=wake_after)


def _end_attempt(facts: Facts, end: AttemptEnd) -> Plan:
    cause, first = end.cause, _first_failure(facts, end)
    facts = facts.changed(firstFailure=first)
    restarts = facts.status["restarts"] + (cause is not RestartCause.DISRUPTION)
    if cause is not RestartCause.DISRUPTION and restarts > facts.job.spec.max_restarts:
        used = f" (after {counted(restarts - 1, 'restart')})" if restarts > 1 else ""
        reason = first["reason"] if cause is RestartCause.RENDEZVOUS_FAILED else cause.value
        return endings.fail(facts, reason, end.message + used)
    causes = facts.status.get("restartsByCause", {})
    message = f"restarting as attempt {facts.attempt + 1} once the old pods are gone: {end.message}"
    facts = facts.without_workers().changed("launchTime")
    status = facts.status_in(
        Phase.RESTARTING,
        cause.value,
        unstarted(facts.status),
        message=message,
        attempt=facts.attempt + 1,
        restarts=restarts,
        restartsByCause=causes | {cause.value: causes.get(cause, 0) + 1},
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
