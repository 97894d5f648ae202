"""Tells of workers that have been told to stop and are still there, perhaps writing a checkpoint."""

from dataclasses import replace

from rallypoint_contracts.status import Phase
from rallypoint_operator.gang.conditions import Condition, is_true, merged
from rallypoint_operator.gang.history import QUEUED
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.statuses import changed
from rallypoint_operator.lifecycle.facts import Facts

STOPPING = "Stopping"
_WAITING = "stopping the workers"


def with_stopping_told(facts: Facts, plan: Plan) -> Plan:
    """Without their number, which would cost a large job a write every few seconds."""
    status = plan.status
    message = status.get("message", "").removeprefix(f"{_WAITING}; ")
    if _some_are_leaving(facts, plan):
        condition = Condition(STOPPING, True, "WorkersRemain", "workers that were told to stop still run")
        # A failed job's message is final, and is read as its cause.
        message = message if status["phase"] == Phase.FAILED else f"{_WAITING}; {message}"
    elif is_true(status, STOPPING):
        condition = Condition(STOPPING, False, "WorkersGone", "every worker that was told to stop has ended")
    else:
        return plan
    conditions = merged(status.get("conditions", []), [condition], facts.now)
    return replace(plan, status=changed(status, message=message, conditions=conditions))


def _some_are_leaving(facts: Facts, plan: Plan) -> bool:
    status = plan.status
    if status["phase"] in (Phase.STOPPING, Phase.FAILED):
        return bool(facts.live_workers)
    if status.get("reason") == QUEUED:
        held = {job.uid for job in facts.jobs if job.held}
        return any(pod.owner_uid in held for pod in facts.live_workers)
    return "launchTime" not in status and any(pod.attempt < facts.attempt for pod in facts.live_workers)
