"""Finishes a job: stops what still runs, keeps the workers' logs, and releases the shards."""

from collections.abc import Iterable
from typing import Literal

from rallypoint_contracts.status import Phase
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.observed import STOP_DEADLINE, Child, WorkerJob
from rallypoint_operator.gang.plan import IDLE_SECONDS, Plan
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.names import Json
from rallypoint_operator.spec.model import MAX_INT32

STOPS_AT_ONCE = 64
# A pod on a dead node never reports that it has stopped.
MAX_STOP_SECONDS = 900

_RELEASED = Condition("StoreReady", False, "Released", "the job has finished")


def succeed(facts: Facts) -> Plan:
    message = "every worker finished"
    status = facts.changed("missing", "waits").status_in(
        Phase.SUCCEEDED,
        "Completed",
        [Condition("Complete", True, "Completed", message), _RELEASED],
        message=message,
        completionTime=timestamp(facts.now),
    )
    return Plan(status, events=[Event("Normal", "Succeeded", message)], wake_after=0)


def fail(facts: Facts, reason: str, message: str) -> Plan:
    conditions = [Condition("Failed", True, reason, message), _RELEASED]
    if reason == "SysctlForbidden":
        conditions.append(Condition("StoreTuned", False, reason, message))
    status = facts.status_in(
        Phase.FAILED, reason, conditions, message=message, completionTime=timestamp(facts.now)
    )
    return Plan(status, events=[Event("Warning", "Failed", message)], wake_after=0)


def release_when_unused(facts: Facts) -> Literal["release", "leave"]:
    """Workers that are being stopped may still save a checkpoint through the store."""
    return "leave" if facts.live_workers else "release"


def keep_pods(jobs: Iterable[WorkerJob]) -> list[tuple[Child, Json]]:
    """At its backoffLimit a Job deletes its other pods, and their logs with them."""
    return [
        (job, {"spec": {"backoffLimit": MAX_INT32}}) for job in jobs if _is_active(job) and not job.keeps_pods
    ]


def _is_active(job: WorkerJob) -> bool:
    return not (job.complete or job.failure or job.stopped or job.deleting or job.held)


def wind_down(facts: Facts) -> Plan:
    since = facts.now - epoch(facts.status["completionTime"])
    ttl = facts.job.spec.ttl_seconds_after_finished
    if ttl is not None and since >= ttl:
        return Plan(facts.status, expired=True)
    wake_after = 5 if any(map(_is_active, facts.jobs)) else IDLE_SECONDS
    return Plan(
        facts.status,
        store=release_when_unused(facts),
        delete=[job for job in facts.observed.jobs if job.held or job.attempt < facts.attempt],
        patch=keep_pods(facts.jobs) or _stop_workers(facts, since),
        wake_after=wake_after if ttl is None else min(wake_after, ttl - since),
    )


def _stop_workers(facts: Facts, since: float) -> list[tuple[Child, Json]]:
    """A pod past its deadline is stopped and stays. A Job past its own deletes the pods that are left.

    The write to each pod takes the place of the Job's deleting it, which would lose its log.
    """
    jobs = [job for job in facts.jobs if _is_active(job)]
    stop = {"spec": {"activeDeadlineSeconds": STOP_DEADLINE}}
    owners = {job.uid for job in jobs}
    pods = [pod for pod in facts.live_workers if pod.owner_uid in owners and not pod.deleting]
    placed = [pod for pod in pods if pod.state.host]
    if untold := [pod for pod in placed if not pod.stopped and not pod.finished_at]:
        return [(pod, stop) for pod in untold[:STOPS_AT_ONCE]]
    return [] if placed and since < MAX_STOP_SECONDS else [(job, stop) for job in jobs]
