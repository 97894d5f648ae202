"""What people ask of a job by changing its spec: a restart, a retry, or to go on with an edited spec.

A request is a `restartToken` that the status does not have yet. The write that starts the new attempt also
records the token, so each request is served once.
"""

from dataclasses import replace

from rallypoint_contracts.status import Phase
from rallypoint_operator import names
from rallypoint_operator.children.workers import shard_count
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.lifecycle.endings import release_when_unused
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.lifecycle.in_place import RESTARTS_IN_PLACE
from rallypoint_operator.lifecycle.withdrawal import withdraw

RESTART_REQUESTED = "RestartRequested"
RETRIED = "Retried"
_OF_THE_LAST_RUN = ("completionTime", "startTime", "launchTime", "nextAttemptTime", "failureTally")


def with_request_met(facts: Facts) -> Facts:
    """A job without an attempt under way is about to start one anyway, and only skips its back-off."""
    if facts.status.get("phase") == Phase.SUSPENDED and not facts.job.spec.suspend:
        facts = facts if _has_store(facts) else _with_spec_read_anew(facts)
    if not _is_asked(facts) or facts.status.get("phase") in (Phase.FAILED, Phase.SUCCEEDED):
        return facts
    at_rest = facts.job.spec.suspend or facts.status.get("phase") in (Phase.STOPPING, Phase.SUSPENDED)
    queued = bool(facts.observed.jobs) and all(job.held for job in facts.observed.jobs)
    if "launchTime" in facts.status and not (at_rest or queued):
        return facts
    return _served(facts).changed("nextAttemptTime")


def start_afresh(facts: Facts) -> Plan | None:
    """The spec may have been edited, so nothing that was made from the old one is used again."""
    phase = facts.status.get("phase")
    if phase == Phase.SUSPENDED and not facts.job.spec.suspend and _has_store(facts):
        return _clear_away(facts)
    if phase != Phase.FAILED or not _is_asked(facts):
        return None
    if facts.observed.jobs or facts.live_workers or _has_store(facts):
        return _clear_away(facts)
    message = f"the job was retried as attempt {facts.attempt + 1}"
    facts = _served(_with_spec_read_anew(facts)).without_workers().changed(*_OF_THE_LAST_RUN, conditions=[])
    status = facts.status_in(Phase.PENDING, RETRIED, message=message, attempt=facts.attempt + 1, restarts=0)
    return Plan(status, events=[Event("Normal", RETRIED, message)], wake_after=0)


def restart(facts: Facts) -> Plan | None:
    if not _is_asked(facts):
        return None
    message = f"restarting as attempt {facts.attempt + 1}, as was asked for"
    plan = withdraw(_served(facts), RESTART_REQUESTED, message)
    return replace(plan, events=[Event("Normal", RESTART_REQUESTED, message)])


def _is_asked(facts: Facts) -> bool:
    """Taking the token out of the spec asks for nothing."""
    return facts.job.spec.restart_token not in (None, facts.status.get("restartToken"))


def _served(facts: Facts) -> Facts:
    return facts.changed(restartToken=facts.job.spec.restart_token or "")


def _has_store(facts: Facts) -> bool:
    parts = [*filter(None, [facts.observed.shard_set]), *facts.observed.others]
    return any(part.component == names.SHARD and not part.deleting for part in parts)


def _clear_away(facts: Facts) -> Plan:
    return Plan(facts.status, store=release_when_unused(facts), delete=facts.observed.jobs, wake_after=1)


def _with_spec_read_anew(facts: Facts) -> Facts:
    """Forgets what was concluded from the old spec."""
    conditions = [one for one in facts.status.get("conditions", ()) if one["type"] != RESTARTS_IN_PLACE]
    avoided = facts.status.get("inPlace", {}).get("avoidedNodes")
    facts = facts.changed("inPlace", "defaultQueue", shards=shard_count(facts.job), conditions=conditions)
    return facts.changed(inPlace={"avoidedNodes": avoided}) if avoided else facts
