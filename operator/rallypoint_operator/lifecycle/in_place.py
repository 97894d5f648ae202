"""Follows a gang that restarts in place: records what its coordinator has done, and takes over from it."""

from collections.abc import Callable
from dataclasses import replace

from rallypoint_contracts import wire
from rallypoint_contracts.restart_policy import Ruling
from rallypoint_contracts.restarts import PREPARE_SECONDS, Ending, Ledger, role_and_index
from rallypoint_contracts.status import FINISHED, InPlaceStatus, JobStatus, MovedNode, Phase, RestartCause
from rallypoint_operator import names
from rallypoint_operator.children import supervised
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import plain, timestamp
from rallypoint_operator.gang.conditions import Condition, find, merged
from rallypoint_operator.gang.observed import Child
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.progress import unstarted
from rallypoint_operator.lifecycle import attempts
from rallypoint_operator.lifecycle.causes import AttemptEnd
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.lifecycle.ledger import recorded, tally_in
from rallypoint_operator.lifecycle.seats import seated
from rallypoint_operator.lifecycle.withdrawal import withdraw
from rallypoint_operator.names import Json
from rallypoint_supervisor.names import NO_PYTHON

RESTARTS_IN_PLACE = "RestartsInPlace"
RECREATING = "Recreating"
LISTED = 16
_NO_PYTHON = "NoPython"
# A coordinator that is there gives up first, and says what it waited for.
_MARGIN_SECONDS = 60


def inheritance(status: JobStatus) -> supervised.Inheritance:
    condition = find(status, RESTARTS_IN_PLACE)
    has_python = condition is None or condition.get("reason") != _NO_PYTHON
    return supervised.Inheritance(
        tally_in(status), status.get("inPlace", {}).get("avoidedNodes", ()), has_python
    )


def around(facts: Facts, step: Callable[[Facts], Plan]) -> Plan:
    """`step` plans as for Recreate."""
    newest = max(facts.observed.jobs, key=lambda job: job.attempt, default=None)
    if facts.job.spec.restart_strategy != "InPlace":
        # A failed job's strategy can be edited, and its pods must stay with their logs.
        if newest and newest.supervised and facts.status.get("phase") in FINISHED:
            return _follow(facts, newest.attempt, step)
        return step(facts)
    facts, events = _with_condition(facts)
    if "launchTime" not in facts.status:
        plan = step(_past_used_generations(facts))
    else:
        plan = _follow(facts, newest.attempt, step) if newest and newest.supervised else step(facts)
    return replace(plan, events=[*events, *plan.events])


def while_preparing(facts: Facts) -> Plan | None:
    """Between two attempts in the same pods there is nothing to diagnose."""
    ledger = facts.reports.ledger
    if not (ledger and ledger.step == "prepare" and ledger.holders and ledger.attempt == facts.attempt):
        return None
    if not any(job.supervised and not job.deleting for job in facts.jobs):
        return None
    if f"{facts.job.gang.store_name}-0" in facts.reports.emptied:
        return _recreate_instead(facts, ledger, "shard 0 has lost its data, and the restart's record with it")
    limit = PREPARE_SECONDS + ledger.plan.grace + _MARGIN_SECONDS
    if facts.now > max(ledger.since, ledger.not_before) + limit:
        return _recreate_instead(facts, ledger, f"shard 0 has not finished the restart in {limit:g} s")
    waits = f", waiting for {ledger.waits_for}" if ledger.waits_for else ""
    message = plain(_restarting(ledger.endings[-1], waits), 2000)
    status = facts.status_in(Phase.RESTARTING, ledger.endings[-1].mishap.cause, message=message)
    return Plan(status, store="provide", wake_after=0.5)


def _with_condition(facts: Facts) -> tuple[Facts, list[Event]]:
    known = find(facts.status, RESTARTS_IN_PLACE)
    reason = known.get("reason") if known else None
    # A suspended job may be given another image.
    if reason == _NO_PYTHON and facts.status.get("phase") != Phase.SUSPENDED:
        return facts, []
    if obstacle := supervised.obstacle(facts.job.spec):
        condition = _cannot(*obstacle)
    else:
        condition = Condition(RESTARTS_IN_PLACE, True, "Supervised", "a supervisor starts each command")
    facts = facts.changed(conditions=merged(facts.status.get("conditions", []), [condition], facts.now))
    told = condition.holds or condition.reason == reason
    return facts, [] if told else [Event("Warning", condition.reason, condition.message)]


def _cannot(reason: str, why: str) -> Condition:
    return Condition(RESTARTS_IN_PLACE, False, reason, f"each restart makes new pods, with no spares: {why}")


def _past_used_generations(facts: Facts) -> Facts:
    """Pods that were being deleted may have restarted once more, with their spares."""
    used = max((status["attempt"] or 0 for status in facts.reports.statuses.values()), default=0)
    return facts.changed(attempt=used + 1) if used >= facts.attempt > 0 and not facts.jobs else facts


def _follow(facts: Facts, first: int, step: Callable[[Facts], Plan]) -> Plan:
    ledger = facts.reports.ledger
    ledger = ledger if ledger and ledger.plan.first_attempt == first else None
    facts = replace(facts, reports=replace(facts.reports, ledger=ledger))
    if facts.status["phase"] in (*FINISHED, Phase.STOPPING, Phase.SUSPENDED) or facts.job.spec.suspend:
        return step(seated(facts, first, ledger))
    if any(job.held for job in facts.observed.jobs):
        # It will get new shards, on which its pods would begin again with their first attempt.
        if facts.attempt > first:
            return _recreate(facts, "the Job is held in a queue")
        return step(seated(_without_seats(facts), first, None))
    if any(pod.state.failure and NO_PYTHON in pod.state.failure.last_words for pod in facts.pods):
        condition = _cannot(_NO_PYTHON, "the image has no Python 3.8 or later for the supervisor")
        return withdraw(facts, _NO_PYTHON, condition.message, condition)
    if _is_swept_away(facts):
        return _recreate(facts, "all of them were deleted, and the shards too")
    if ledger is None:
        return step(seated(facts, first, None))
    facts = facts.changed(inPlace=_summary(facts, ledger))
    plan = _catch_up(facts, ledger) or step(seated(facts, first, ledger))
    return replace(plan, patch=[*plan.patch, *_changed_rules(facts, ledger)])


def _without_seats(facts: Facts) -> Facts:
    if "inPlace" not in facts.status:
        return facts
    summary = facts.status["inPlace"].copy()
    summary.pop("moved", None)
    summary.pop("nodes", None)
    return facts.changed(inPlace=summary)


def _is_swept_away(facts: Facts) -> bool:
    """As when its namespace is deleted, which would wait for ever for these pods.

    The Job keeps each until it has made a replacement, and lets go only if it is deleted itself.
    """
    left = [pod for pod in facts.observed.workers if not pod.gone]
    shardless = all(pod.gone for pod in facts.observed.shards)
    return bool(left) and shardless and all(pod.deleting and pod.ended for pod in left)


def _catch_up(facts: Facts, ledger: Ledger) -> Plan | None:
    if ledger.attempt > facts.attempt:
        return _record(facts, next(one for one in ledger.endings if one.attempt >= facts.attempt))
    if ledger.attempt < facts.attempt:
        return _recreate(facts, "shard 0 has lost the record of the restarts")
    if ledger.fallback:
        return _recreate_instead(facts, ledger, ledger.fallback)
    if (last := ledger.last) is None:
        return None
    # The rules may have changed since the coordinator applied them.
    end = AttemptEnd(RestartCause(last.mishap.cause), last.failure["message"])
    plan = attempts.end_attempt(facts.changed(firstFailure=last.failure), end)
    return _with_first_failure_told(facts, plan, last)


def _record(facts: Facts, ending: Ending) -> Plan:
    """One at a time, so that each has its Events. An operator that was away long has missed the earliest."""
    cause, before = RestartCause(ending.mishap.cause), facts
    facts = facts.changed(attempt=ending.attempt)
    facts = recorded(facts, cause, ending.failure, Ruling(True, ending.tally)).without_workers()
    message = plain(_restarting(ending), 2000)
    status = facts.status_in(
        Phase.RESTARTING,
        cause.value,
        unstarted(facts.status),
        message=message,
        attempt=ending.attempt + 1,
        launchTime=timestamp(ending.ended_at),
    )
    plan = Plan(status, events=[Event("Warning", "Restarting", message)], wake_after=0)
    return _with_first_failure_told(before, plan, ending)


def _with_first_failure_told(facts: Facts, plan: Plan, ending: Ending) -> Plan:
    told = Event("Warning", "FirstFailure", ending.failure["message"])
    return plan if facts.first_failure else replace(plan, events=[told, *plan.events])


def _restarting(ending: Ending, waits: str = "") -> str:
    why = f" ({ending.why})" if ending.why else ""
    return f"restarting in place as attempt {ending.attempt + 1}{waits}: {ending.failure['message']}{why}"


def _recreate(facts: Facts, why: str) -> Plan:
    return withdraw(facts, RECREATING, plain(f"recreating the pods, since {why}", 2000))


def _recreate_instead(facts: Facts, ledger: Ledger, why: str) -> Plan:
    """The attempt has not begun, so the new pods get its number and its back-off."""
    if ledger.not_before > facts.now:
        facts = facts.changed(nextAttemptTime=timestamp(ledger.not_before))
    return _recreate(facts.changed(attempt=facts.attempt - 1), why)


def _summary(facts: Facts, ledger: Ledger) -> InPlaceStatus:
    holding = {holder.pod for holder in ledger.holders.values()}
    idle = [pod for pod in facts.live_workers if pod.running and not pod.deleting and pod.name not in holding]
    summary: InPlaceStatus = {"podsOfAttempt": ledger.plan.first_attempt}
    if ledger.holders:
        summary |= {"nodes": len(ledger.holders), "spares": len(idle)}
    if moved := [_moved(ledger, seat) for seat, one in ledger.holders.items() if one.slot != seat]:
        summary["moved"] = moved[:LISTED]
    if ledger.avoided:
        summary["avoidedNodes"] = ledger.avoided[:LISTED]
    return summary


def _moved(ledger: Ledger, seat: str) -> MovedNode:
    """Only a job of one role has spares."""
    index, procs = role_and_index(seat)[1], ledger.plan.roles[0][2]
    first, last = index * procs, (index + 1) * procs - 1
    return {"ranks": f"{first}-{last}" if last > first else str(first), "pod": ledger.holders[seat].pod}


def _changed_rules(facts: Facts, ledger: Ledger) -> list[tuple[Child, Json]]:
    """Shard 0 has this annotation as a file."""
    rules = supervised.rules_of(facts.job.spec)
    text = wire.encode(rules).decode()
    return [
        (pod, {"metadata": {"annotations": {names.RULES_ANNOTATION: text}}})
        for pod in facts.observed.shards
        if pod.name == f"{facts.job.gang.store_name}-0" and not (pod.gone or pod.restart_rules == text)
        if pod.restart_rules or rules != ledger.plan.rules
    ]
