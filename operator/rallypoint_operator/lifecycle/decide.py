"""Chooses the step that a job is at, and plans those around an attempt."""

from dataclasses import replace

from rallypoint_contracts.status import FINISHED, JobStatus, Phase, RankCounts
from rallypoint_operator import names
from rallypoint_operator.children.workers import queue_name, shard_count, template_cautions
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import counted, epoch, plain, timestamp
from rallypoint_operator.gang.conditions import Condition, is_true
from rallypoint_operator.gang.history import QUEUED, with_time_accounted
from rallypoint_operator.gang.observed import WorkerJob
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import unstarted
from rallypoint_operator.gang.statuses import changed
from rallypoint_operator.gang.store_state import store_ready
from rallypoint_operator.lifecycle import attempts, endings, in_place, requests, withdrawal
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.lifecycle.stopping import with_stopping_told


def decide(facts: Facts) -> Plan:
    # The shard count is kept in the status, since a later operator may have another default.
    first: JobStatus = {"attempt": 0, "restarts": 0, "shards": shard_count(facts.job)}
    facts = withdrawal.with_store_order(replace(facts, status=first | facts.status))
    facts = requests.with_request_met(_with_queue_noted(facts))
    plan = with_stopping_told(facts, requests.start_afresh(facts) or in_place.around(facts, _step))
    return replace(plan, status=with_time_accounted(plan.status, facts.now))


def _with_queue_noted(facts: Facts) -> Facts:
    """A default queue that is stopped takes no new Job, so a restart would escape it and its quota."""
    is_queued = any(job.queue == names.DEFAULT_QUEUE and not job.deleting for job in facts.observed.jobs)
    return facts.changed(defaultQueue=True) if is_queued else facts


def _step(facts: Facts) -> Plan:
    phase, spec = facts.status.get("phase"), facts.job.spec
    if phase in FINISHED:
        return endings.wind_down(facts)
    if attempts.succeeded(facts):
        return attempts.supervise(facts)
    if spec.suspend:
        return _suspend(facts)
    if phase in (Phase.STOPPING, Phase.SUSPENDED):
        return _resume(facts)
    if asked_for := requests.restart(facts):
        return asked_for
    if _is_held(facts) and all(job.held or job.complete for job in facts.jobs):
        return _wait_in_queue(facts.changed("startTime"))
    started = facts.changed(startTime=facts.status.get("startTime") or timestamp(facts.now))
    return withdrawal.pause_before_queueing(facts) or _within_deadline(started)


def _is_held(facts: Facts) -> bool:
    return any(job.held and not job.deleting for job in facts.jobs)


def unreadable_spec(status: JobStatus, problem: str) -> Plan:
    """The CRD lets in only what the model accepts, unless the two are of different releases."""
    message = plain(f"this operator cannot read the spec: {problem}", 1000)
    return Plan(changed(status, phase=status.get("phase", "Pending"), reason="InvalidSpec", message=message))


def _within_deadline(facts: Facts) -> Plan:
    spec = facts.job.spec
    if spec.active_deadline_seconds is None:
        return _advance(facts)
    left = epoch(facts.status["startTime"]) + spec.active_deadline_seconds - facts.now
    if left <= 0:
        message = f"the job was active for longer than its deadline of {spec.active_deadline_seconds} s"
        return endings.fail(facts, "DeadlineExceeded", f"{message}; it was at: {facts.status.get('message')}")
    plan = _advance(facts)
    return replace(plan, wake_after=min(plan.wake_after, left))


def _advance(facts: Facts) -> Plan:
    if _is_held(facts):
        return withdrawal.for_want_of_other_roles(facts) or _wait_in_queue(facts)
    if facts.rejection and facts.rejection.final:
        return endings.fail(facts, facts.rejection.reason, facts.rejection.message)
    if "launchTime" in facts.status:
        waiting = in_place.while_preparing(facts) or withdrawal.for_want_of_a_store(facts)
        return waiting or attempts.supervise(facts)
    old_jobs = [job for job in facts.observed.jobs if job.attempt < facts.attempt]
    if any(_may_have_pods(facts, job) for job in old_jobs) or any(
        pod.attempt < facts.attempt for pod in facts.live_workers
    ):
        return Plan(facts.status_in(Phase.RESTARTING, facts.status.get("reason", "")), delete=old_jobs)
    if len(facts.jobs) == len(facts.job.spec.all_roles):
        return attempts.supervise(facts.changed(launchTime=timestamp(facts.now)))
    if facts.observed.shard_set and facts.observed.shard_set.deleting:
        return Plan(facts.status_in(Phase.PENDING, "Starting", message="waiting for the old shards to go"))
    return _back_off(facts) or withdrawal.wait_for_store(facts) or _launch(facts.changed("nextAttemptTime"))


def _may_have_pods(facts: Facts, job: WorkerJob) -> bool:
    """The garbage collector removes the Job itself a second or two after its last pod."""
    if job.supervised or not job.deleting:  # a supervised one stands for later attempts too
        return True
    return any(pod.owner_uid == job.uid and not pod.gone for pod in facts.observed.workers)


def _back_off(facts: Facts) -> Plan | None:
    left = epoch(facts.status["nextAttemptTime"]) - facts.now if "nextAttemptTime" in facts.status else 0
    return Plan(facts.status, wake_after=left) if left > 0 else None


def _launch(facts: Facts) -> Plan:
    rejection, queued = facts.rejection, queue_name(facts.job) is not None
    reason, message = (
        (rejection.reason, rejection.message) if rejection else ("Starting", "creating the workers")
    )
    ranks: RankCounts = {"joined": 0, "expected": facts.job.spec.ranks}
    status = facts.status_in(Phase.PENDING, reason, message=message, ranks=ranks)
    events = [Event("Warning", reason, message)] if rejection else []
    if facts.attempt == 0:
        events += [Event("Warning", one.reason, one.message) for one in template_cautions(facts.job)]
    if queued and len(facts.job.spec.all_roles) > 1:
        events.append(Event("Warning", "QueueIgnored", "a job with several roles is not passed to Kueue"))
    # A job that is likely to wait in a queue gets its shards once it is seen not to.
    return Plan(status, store="leave" if queued else "provide", launch=True, events=events, wake_after=1)


def _suspend(facts: Facts) -> Plan:
    if facts.jobs and "launchTime" not in facts.status:
        facts = facts.changed(launchTime=timestamp(facts.now))
    message = "the job is suspended"
    phase = Phase.STOPPING if facts.live_workers else Phase.SUSPENDED
    conditions = [Condition("Suspended", not facts.live_workers, phase.value, message), *_at_a_halt(facts)]
    facts = facts.without_workers().changed("startTime", "nextAttemptTime")
    status = facts.status_in(phase, "Suspended", conditions, message=message)
    events = [] if facts.live_workers else [Event("Normal", "Suspended", message)]
    return Plan(status, store=endings.release_when_unused(facts), delete=facts.observed.jobs, events=events)


def _at_a_halt(facts: Facts) -> list[Condition]:
    return [store_ready(facts.observed), *unstarted(facts.status)]


def _resume(facts: Facts) -> Plan:
    attempt = facts.attempt + ("launchTime" in facts.status)
    message = f"the job was resumed as attempt {attempt}"
    resumed = Condition("Suspended", False, "Resumed", message)
    status = facts.changed("launchTime").status_in(
        Phase.PENDING, "Resumed", [resumed], attempt=attempt, message=message
    )
    return Plan(status, events=[Event("Normal", "Resumed", message)], wake_after=0)


def _wait_in_queue(facts: Facts) -> Plan:
    """The Job is left to whoever holds it. Its shards go, so that it resumes on empty keys."""
    held = next(job for job in facts.jobs if job.held)
    queue = held.queue or queue_name(facts.job)
    message = f"Job {held.name} with {counted(held.pods, 'pod')} is held suspended"
    message += f" in queue {queue}" if queue else ""
    timeline = [entry for entry in facts.status.get("timeline", ()) if entry["attempt"] < facts.attempt]
    facts = facts.without_workers().changed("timeline")
    status = facts.status_in(Phase.PENDING, QUEUED, _at_a_halt(facts), message=message)
    if timeline:
        status["timeline"] = timeline
    events = [Event("Normal", QUEUED, message)]
    if any(not (job.held or job.complete) for job in facts.jobs):
        # Kueue may admit the other roles only once these pods are ready, which takes a store.
        return Plan(status, store="provide", events=events, wake_after=5)
    if is_true(status, withdrawal.STORE_GOES_FIRST):
        # Otherwise the workers would take the shards' room again once they are admitted.
        return Plan(status, store="provide", events=events)
    return Plan(status, store=endings.release_when_unused(facts), events=events)
