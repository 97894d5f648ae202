"""Starting is all or nothing: a part of a gang gives its nodes back, and all of it tries again later."""

import random
from dataclasses import replace
from itertools import takewhile

from rallypoint_contracts.status import Cause, FirstFailure, Phase
from rallypoint_operator.diagnosis.failures import LOST_PEER
from rallypoint_operator.diagnosis.records import RENDEZVOUS_TIMEOUT
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.gang.history import with_ended_attempt
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.lifecycle.withdrawal import withdraw

WAITING_FOR_CAPACITY = "WaitingForCapacity"
FIRST_PAUSE_SECONDS = 30
LONGEST_PAUSE_SECONDS = 600


def for_want_of_capacity(facts: Facts, pod_problem: str | None) -> Plan | None:
    """None if the attempt can go on, or has failed for another reason. `facts.status` holds the diagnosis."""
    if facts.status["phase"] == Phase.RUNNING or any(pod.done for pod in facts.pods):
        return None
    spec, first = facts.job.spec, facts.first_failure
    # Pods that fail make room for the others, so what matters is who had a node until then.
    until = epoch(first["time"]) if first else facts.now
    placed = [pod for pod in facts.pods if _had_a_node(pod, until)]
    refusals = [pod.state.failure.last_words for pod in facts.pods if pod.state.failure and _is_refused(pod)]
    needed = spec.min_nodes or spec.nodes_in_all
    if len(placed) >= needed or not (refusals or _has_waited_enough(facts, placed)):
        return None
    unplaced = (pod.state.detail for pod in facts.pods if not pod.state.host)
    why = next(filter(None, [*refusals, pod_problem, *unplaced]), "the others got none in time")
    return _release(facts, f"only {len(placed)} of {needed} pods got a node ({why})")


def _had_a_node(pod: Pod, until: float) -> bool:
    worker = pod.state
    in_time = (worker.scheduled or 0) <= until
    return bool(worker.host) and in_time and not _is_refused(pod)


def _is_refused(pod: Pod) -> bool:
    """The scheduler saw room that the kubelet did not have, as in OutOfcpu."""
    ended = pod.state.failure
    return ended is not None and ended.cause is Cause.DISRUPTED and ended.last_words.startswith("OutOf")


def _has_waited_enough(facts: Facts, placed: list[Pod]) -> bool:
    """As long as the ranks would wait for each other, unless they have given up already."""
    if first := facts.first_failure:
        return first["reason"] in (RENDEZVOUS_TIMEOUT, LOST_PEER)
    patience = facts.job.spec.rendezvous_timeout_seconds
    # Their wait begins when one has started, so a slow pull gets as long again.
    since = [pod.state.started or (pod.state.scheduled or facts.now) + patience for pod in placed]
    return facts.now - min(since, default=facts.now) >= patience


def _release(facts: Facts, message: str) -> Plan:
    until = timestamp(facts.now + _pause(facts))
    shortage = FirstFailure(
        attempt=facts.attempt, time=timestamp(facts.now), reason=WAITING_FOR_CAPACITY, message=message
    )
    facts = replace(facts, status=with_ended_attempt(facts.status, WAITING_FOR_CAPACITY, shortage, facts.now))
    facts = facts.changed(firstFailure=shortage, nextAttemptTime=until)
    return withdraw(facts, WAITING_FOR_CAPACITY, f"{message}, so all give way and try again at {until}")


def _pause(facts: Facts) -> float:
    """It differs from job to job, or two that each hold half of the nodes would meet again."""
    history = reversed(facts.status.get("history", []))
    earlier = len(list(takewhile(lambda entry: entry["cause"] == WAITING_FOR_CAPACITY, history)))
    first = min(FIRST_PAUSE_SECONDS, facts.job.spec.rendezvous_timeout_seconds)
    longest: int = min(first * 2**earlier, LONGEST_PAUSE_SECONDS)
    return longest * random.Random(f"{facts.job.gang.id}/{facts.attempt}").uniform(0.5, 1)
