"""Follows a launched attempt: its phase and diagnosis, and whether and why it has ended."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rallypoint_contracts.status import Cause, Phase, RestartCause
from rallypoint_operator import worker_env
from rallypoint_operator.diagnosis import STATUS_SCHEMA, Diagnosis, Event, Observation, diagnose
from rallypoint_operator.diagnosis.failures import LOST_PEER
from rallypoint_operator.diagnosis.text import counted, epoch, some, timestamp
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import UNSTARTED, diagnosed_conditions, phase_of
from rallypoint_operator.gang.store_state import store_ready, store_tuned
from rallypoint_operator.lifecycle import endings
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.names import Json

# How long to wait for the worker at fault to be reported in full.
CULPRIT_SECONDS = 5


def no_attendance(facts: Facts) -> Json:
    """The status fields of a job that has no workers."""
    ranks = {"joined": 0, "expected": facts.job.spec.ranks}
    return {"ranks": ranks, "missing": None, "waits": None, "findings": None}


def succeeded(facts: Facts) -> bool:
    complete = sum(job.complete for job in facts.jobs) == len(facts.job.spec.all_roles)
    return complete and "launchTime" in facts.status and not any(map(_interrupted, _pods(facts)))


def supervise(facts: Facts) -> Plan:
    pods, ready = _pods(facts), store_ready(facts.observed)
    if facts.rejection and not ready.holds:
        ready = Condition("StoreReady", False, facts.rejection.reason, facts.rejection.message)
    pod_problem = _pod_problem(facts, pods)
    diagnosis = _diagnose(facts, pods, ready, pod_problem)
    tuned = store_tuned(facts.job.spec.store, facts.observed, facts.reports)
    conditions = [ready, tuned, *diagnosed_conditions(diagnosis)]
    phase, reason = phase_of(diagnosis, pods, ready, pod_problem)
    fields: Json = dict.fromkeys(STATUS_SCHEMA) | diagnosis.status
    if pod_problem and pod_problem not in fields["message"]:
        fields["message"] = f"{pod_problem}; {fields['message']}"
    status = facts.status_in(phase, reason, conditions, **fields)

    events = list(diagnosis.events)
    if reason == "Rejected":
        events.append(Event("Warning", reason, pod_problem or ready.message))
    if ending := _ending(facts, pods, diagnosis):
        plan = _end_attempt(replace(facts, status=status), *ending)
    elif succeeded(facts):
        plan = endings.succeed(replace(facts, status=status))
    else:
        last_attempt = facts.status["restarts"] >= facts.job.spec.max_restarts
        patches = endings.keep_pods(facts.jobs) if last_attempt else []
        polling = any(pod.running and not pod.gone for pod in facts.observed.shards)
        wake_after = (2 if phase is Phase.RUNNING else 1) if polling or diagnosis.failure else 10
        plan = Plan(status, store="provide", patch=patches, wake_after=wake_after)
    return replace(plan, events=[*events, *plan.events])


def _pods(facts: Facts) -> list[Pod]:
    """This attempt's pods, without those that went while its Job was held in a queue."""
    resumed_at = max((job.resumed_at for job in facts.jobs), default=0)
    return [
        pod
        for pod in facts.observed.workers
        if pod.attempt == facts.attempt
        and not (resumed_at and (pod.removed_at <= resumed_at if pod.removed_at else pod.gone))
    ]


def _interrupted(pod: Pod) -> bool:
    """Taken away before it finished. If it then exits with 0, Kubernetes calls that a success."""
    return pod.removed_at is not None and (pod.finished_at is None or pod.finished_at >= pod.removed_at)


def _done(pod: Pod) -> bool:
    return pod.state.succeeded and not _interrupted(pod)


def _pod_problem(facts: Facts, pods: list[Pod]) -> str | None:
    for job in facts.jobs:
        rejection = facts.observed.pod_rejections.get(job.uid)
        if rejection and not job.complete and sum(pod.owner_uid == job.uid for pod in pods) < job.pods:
            return rejection
    return None


def _diagnose(facts: Facts, pods: list[Pod], ready: Condition, pod_problem: str | None) -> Diagnosis:
    spec = facts.job.spec
    observation = Observation(
        roles=[worker_env.Role(role.name, role.nodes, role.procs_per_node) for role in spec.all_roles],
        workers=[replace(pod.state, failure=None) if _done(pod) else pod.state for pod in pods],
        roster=facts.reports.roster_of(facts.attempt),
        attempt=facts.attempt,
        began=max([epoch(facts.status["launchTime"]), *(job.resumed_at for job in facts.jobs)]),
        store_problem=None if ready.holds else ready.message,
        pod_problem=pod_problem,
        rendezvous_timeout=spec.rendezvous_timeout_seconds,
        uses_hook=spec.connect == "Hook",
    )
    return diagnose(observation, facts.status, facts.now)


def _ending(facts: Facts, pods: list[Pod], diagnosis: Diagnosis) -> tuple[RestartCause, str] | None:
    if succeeded(facts):
        return None
    first: Mapping[str, Any] = diagnosis.failure or {}
    interrupted = [pod for pod in pods if _interrupted(pod)]
    failed = [pod for pod in pods if pod.state.failed and not _done(pod)]
    gave_up = [f"Job {job.name} failed: {job.failure}" for job in facts.jobs if job.failure]
    deleted = sum(not job.deleting for job in facts.jobs) < len(facts.job.spec.all_roles)
    ended = bool(interrupted or failed or gave_up or deleted or diagnosis.verdict)

    if disrupted := [pod for pod in interrupted if pod.disrupted]:
        named = first.get("reason") == Cause.DISRUPTED
        return RestartCause.DISRUPTION, first["message"] if named else f"pod {disrupted[0].name} was evicted"
    if any(job.disrupted for job in facts.jobs):
        return RestartCause.DISRUPTION, first.get("message") or gave_up[0]
    # Once the ranks have met, training may never need the lost keys. If it does, a worker fails.
    if (lost := facts.reports.lost(facts.attempt)) and (ended or not diagnosis.running):
        began = epoch(facts.status["launchTime"])
        evicted = {
            pod.name for pod in facts.observed.shards if pod.disrupted and (pod.removed_at or 0) >= began
        }
        cause = RestartCause.DISRUPTION if evicted.issuperset(lost) else RestartCause.STORE_LOST
        return cause, f"shard {some(lost[:3], len(lost))} lost data that the job needs"
    if diagnosis.verdict:
        return RestartCause.RENDEZVOUS_FAILED, diagnosis.verdict["message"]
    if deleted:
        return RestartCause.POD_LOST, "the workers' Job was deleted"
    if not ended or _awaits_culprit(first, pods, facts.now):
        return None
    if first:
        lost_pod = first["reason"] == Cause.DISRUPTED
        return RestartCause.POD_LOST if lost_pod else RestartCause.WORKER_FAILED, first["message"]
    if interrupted:
        return RestartCause.POD_LOST, f"pod {interrupted[0].name} was deleted"
    return RestartCause.WORKER_FAILED, gave_up[0]


def _awaits_culprit(first: Mapping[str, Any], pods: list[Pod], now: float) -> bool:
    """Victims are often reported first, and only a pod that has ended shows an eviction by its kubelet."""
    unexplained = first.get("reason") == LOST_PEER or any(
        pod.name == first.get("pod") and not (pod.ended or pod.gone or _interrupted(pod)) for pod in pods
    )
    failures = [pod.state.failure.at for pod in pods if pod.state.failure and not _done(pod)]
    return unexplained and bool(failures) and abs(now - min(failures)) < CULPRIT_SECONDS


def _end_attempt(facts: Facts, cause: RestartCause, why: str) -> Plan:
    first = facts.status.get("firstFailure", {})
    if cause is RestartCause.STORE_LOST or first.get("attempt") != facts.attempt:
        first = {
            "attempt": facts.attempt,
            "time": timestamp(facts.now),
            "reason": cause.value,
            "message": why,
        }
    facts = replace(facts, status=facts.status | {"firstFailure": first})
    restarts = facts.status["restarts"] + (cause is not RestartCause.DISRUPTION)
    if cause is not RestartCause.DISRUPTION and restarts > facts.job.spec.max_restarts:
        used = f" (after {counted(restarts - 1, 'restart')})" if restarts > 1 else ""
        return endings.fail(
            facts, first["reason"] if cause is RestartCause.RENDEZVOUS_FAILED else cause, why + used
        )
    causes = facts.status.get("restartsByCause", {})
    message = f"restarting as attempt {facts.attempt + 1} once the old pods are gone: {why}"
    status = facts.status_in(
        Phase.RESTARTING,
        cause.value,
        UNSTARTED,
        **no_attendance(facts),
        message=message,
        attempt=facts.attempt + 1,
        restarts=restarts,
        restartsByCause=causes | {cause.value: causes.get(cause, 0) + 1},
        launchTime=None,
    )
    return Plan(status, events=[Event("Warning", "Restarting", message)], wake_after=0)
