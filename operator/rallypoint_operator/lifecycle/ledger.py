"""Puts an attempt's failure to the job's failure policy, and keeps the tally in the status."""

from dataclasses import replace

from rallypoint_contracts.restart_policy import Mishap, Ruling, Tally, judge
from rallypoint_contracts.status import Cause, FirstFailure, JobStatus, RestartCause
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.gang.history import trained_until, with_ended_attempt
from rallypoint_operator.lifecycle.facts import Facts

_OWN_FAILURES = (Cause.CRASHED, Cause.OOM_KILLED)


def tally_in(status: JobStatus) -> Tally:
    kept = status.get("failureTally", {})
    return Tally(status["restarts"], kept.get("streak", 0), kept.get("signature", ""), kept.get("repeats", 0))


def ruling_on(facts: Facts, cause: RestartCause, first: FirstFailure) -> Ruling:
    healthy = trained_until(facts.status, epoch(first["time"]))
    mishap = Mishap(cause, first["reason"], healthy_seconds=healthy)
    # A victim's exit code, or that of a pod which was told to stop, says nothing about the program.
    if cause is RestartCause.WORKER_FAILED and first["reason"] in _OWN_FAILURES:
        exception, detail = first.get("exception", ""), first.get("detail", "")
        mishap = replace(mishap, exit_code=first.get("exitCode"), exception=exception, detail=detail)
    return judge(facts.job.spec.restart_policy, tally_in(facts.status), mishap)


def recorded(facts: Facts, cause: RestartCause, first: FirstFailure, ruling: Ruling) -> Facts:
    """With the ended attempt on record. The phase and the next attempt's number are left to the caller."""
    tally, causes = ruling.tally, facts.status.get("restartsByCause", {})
    facts = replace(facts, status=with_ended_attempt(facts.status, cause, first, facts.now)).changed(
        firstFailure=first,
        restarts=tally.restarts,
        failureTally={"streak": tally.streak, "signature": tally.signature, "repeats": tally.repeats},
    )
    if ruling.restart:
        facts = facts.changed(restartsByCause=causes | {cause.value: causes.get(cause, 0) + 1})
    return facts.changed(nextAttemptTime=timestamp(facts.now + ruling.delay)) if ruling.delay else facts
