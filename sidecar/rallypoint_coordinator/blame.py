"""Names a running attempt's first failure, by the rules and in the words of the operator's diagnosis."""

from dataclasses import replace

from rallypoint_contracts.restart_policy import Mishap
from rallypoint_contracts.restarts import Ending, Holder, Ledger, nodes_of, role_and_index, roles_with
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.stalls import STALLED, Stall, describe
from rallypoint_contracts.status import Cause, FirstFailure, RestartCause
from rallypoint_coordinator.sight import Sight
from rallypoint_operator.diagnosis import Diagnosis, Exit, Observation, Worker, diagnose
from rallypoint_operator.diagnosis.failures import LOST_PEER
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.worker_env import Role

# A victim can be gone before the pod that failed first has finished dying. Stopping that would hide its code.
_CULPRIT_SECONDS = 5.0
# A rank's last words reach the roster a little later than its exit reaches us.
_WORDS_SECONDS = 2.0


def ending_of(ledger: Ledger, sight: Sight) -> Ending | None:
    """For an attempt that is in trouble. None while it is worth waiting for more evidence."""
    roster = sight.roster()
    finished = set(ledger.finished)
    exits = {seat: _exit(ledger, sight, one) for seat, one in ledger.holders.items() if seat not in finished}
    if not any(exits.values()):
        stall = sight.overdue(ledger.plan.rules.stall_timeout)
        return _stalled(ledger, sight, roster, stall) if stall else None
    diagnosis = _diagnosis(ledger, sight, roster, exits)
    failure = diagnosis.failure
    assert failure is not None, "a worker has failed"
    seat = next((seat for seat, one in ledger.holders.items() if one.pod == failure.get("pod")), "")
    if not diagnosis.settled and sight.alarmed_for < _patience(failure, exits.get(seat)):
        return None
    cause = RestartCause.STALLED if failure["reason"] == STALLED else RestartCause.WORKER_FAILED
    if failure["reason"] == Cause.DISRUPTED and (ended := exits.get(seat)):
        # From inside a pod, an eviction and a deletion look the same.
        cause = RestartCause.DISRUPTION if ended.deleted else RestartCause.POD_LOST
    if diagnosis.verdict:
        cause = RestartCause.RENDEZVOUS_FAILED
    return _ending(ledger, sight, roster, cause, failure)


def _patience(failure: FirstFailure, ended: Exit | None) -> float:
    if ended is None or failure["reason"] == LOST_PEER:
        return _CULPRIT_SECONDS
    return _WORDS_SECONDS


def _exit(ledger: Ledger, sight: Sight, holder: Holder) -> Exit | None:
    report = sight.report_of(holder)
    if report and report.attempt == ledger.attempt and report.code is not None:
        cause = Cause.OOM_KILLED if report.out_of_memory else Cause.CRASHED
        return Exit(report.ended_at, report.code, cause) if report.code else None
    if report and report.left_at is not None:
        return Exit(report.left_at, None, Cause.DISRUPTED, "deleted or evicted", deleted=True)
    if report and report.activity == "gone":
        return Exit(report.ended_at, None, Cause.DISRUPTED, "its container was killed")
    if sight.is_succeeded(holder):
        return Exit(ledger.since, None, Cause.DISRUPTED, "it ended without a word")
    if holder.slot in sight.unreachable:
        return Exit(sight.silent_since(holder.slot) or 0, None, Cause.DISRUPTED, "it no longer answers")
    return None


def _diagnosis(
    ledger: Ledger, sight: Sight, roster: Roster | None, exits: dict[str, Exit | None]
) -> Diagnosis:
    """`exits` leaves out the seats that have finished."""
    plan, at, workers = ledger.plan, ledger.since, []
    for seat, holder in ledger.holders.items():
        place = holder.pod, *role_and_index(seat), holder.host or None
        workers.append(Worker(*place, at, at, at, failure=exits.get(seat), succeeded=seat not in exits))
    seen = Observation(
        [Role(*role) for role in roles_with(plan, nodes_of(ledger))],
        workers,
        roster,
        ledger.attempt,
        began=at,
        uses_hook=plan.connect == "Hook",
        noun=_noun(ledger),
    )
    return diagnose(seen, {}, sight.now)


def _stalled(ledger: Ledger, sight: Sight, roster: Roster | None, stall: Stall) -> Ending:
    def locate(seat: str) -> str:
        if (holder := ledger.holders.get(seat)) is None:
            return ""
        return f"{_noun(ledger)} {holder.pod}" + (f" on {holder.host}" if holder.host else "")

    cause, message = RestartCause.STALLED, describe(stall, locate)
    failure = FirstFailure(
        attempt=ledger.attempt, time=timestamp(sight.now), reason=cause.value, message=message
    )
    if stall.culprit and (holder := ledger.holders.get(stall.culprit.node)):
        failure["rank"], failure["pod"] = stall.culprit.rank, holder.pod
        if holder.host:
            failure["node"] = holder.host
    return _ending(ledger, sight, roster, cause, failure)


def _noun(ledger: Ledger) -> str:
    return "pod" if ledger.plan.recreates else "node"


def _ending(
    ledger: Ledger, sight: Sight, roster: Roster | None, cause: RestartCause, failure: FirstFailure
) -> Ending:
    joined_at = roster["first_sealed_at"] if roster else None
    never_joins = not (roster and roster["first_arrival_at"])
    healthy = sight.now - (joined_at or (ledger.since if never_joins else sight.now))
    if cause is RestartCause.STALLED:
        healthy = max(healthy - sight.stalled_for, 0)
    mishap = Mishap(cause.value, failure["reason"], healthy_seconds=healthy)
    # A victim's exit code says nothing about the program.
    if failure["reason"] in (Cause.CRASHED, Cause.OOM_KILLED):
        exception, detail = failure.get("exception", ""), failure.get("detail", "")
        mishap = replace(mishap, exit_code=failure.get("exitCode"), exception=exception, detail=detail)
    return Ending(ledger.attempt, mishap, failure, ledger.since, joined_at, sight.now)
