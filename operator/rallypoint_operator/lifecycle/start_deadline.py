"""Fails a job whose pods have their nodes and can never start."""

from rallypoint_contracts.status import Cause, Phase
from rallypoint_operator.diagnosis.text import epoch
from rallypoint_operator.gang.conditions import Condition, find, is_true, merged
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import START_CLEAR
from rallypoint_operator.lifecycle import endings
from rallypoint_operator.lifecycle.facts import Facts

START_BLOCKED = START_CLEAR.type
_OBSTACLES = (Cause.IMAGE_PULL, Cause.CANNOT_START)


def with_start_watched(facts: Facts) -> Facts:
    """The condition's own time is the clock: a pod does not say since when it has failed to start."""
    stuck = [pod for pod in facts.pods if pod.state.obstacle in _OBSTACLES and not (pod.gone or pod.deleting)]
    if stuck and facts.status["phase"] != Phase.RUNNING:
        limit = facts.job.spec.start_deadline_seconds
        message = f"a pod cannot start, and the job fails if that lasts for {limit} s"
        condition = Condition(START_BLOCKED, True, min(str(pod.state.obstacle) for pod in stuck), message)
    elif is_true(facts.status, START_BLOCKED):
        condition = START_CLEAR
    else:
        return facts
    return facts.changed(conditions=merged(facts.status["conditions"], [condition], facts.now))


def past_start_deadline(facts: Facts) -> Plan | None:
    blocked, limit = find(facts.status, START_BLOCKED), facts.job.spec.start_deadline_seconds
    if not blocked or blocked["status"] != "True" or facts.now - epoch(blocked["lastTransitionTime"]) < limit:
        return None
    message = f"the pods could not start for {limit} s: {facts.status['message']}"
    return endings.fail(facts, "StartDeadlineExceeded", message)
