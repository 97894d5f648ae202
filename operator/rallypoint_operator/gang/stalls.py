"""Puts the verdict on a running job into its status, so that the status changes seldom while that stands."""

from rallypoint_contracts.stalls import STALLED, ProgressReport, Stall, StallKind, Straggler, describe
from rallypoint_contracts.status import (
    PROGRESSING,
    FirstFailure,
    JobStatus,
    Phase,
    StallSummary,
    StragglerSummary,
)
from rallypoint_operator.diagnosis import Event, Observation
from rallypoint_operator.diagnosis.text import epoch, plain, timestamp
from rallypoint_operator.gang.conditions import Condition, find, merged
from rallypoint_operator.gang.statuses import S, changed
from rallypoint_operator.gang.store_state import StoreReports

# Two readings of when the last progress was differ by the age of the reports, and by rounding.
_SAME_MOMENT_SECONDS = 8
# A stall's duration is brought up to date once it has grown by both of these.
_GROWTH_SECONDS, _GROWTH_FACTOR = 30, 1.25
_PERCENT_STEP = 10
_MAX_MESSAGE = 1000

_NOT_STALLED = Condition(PROGRESSING, True, "NotStalled", "no rank holds the others up")
_UNREPORTED = Condition(PROGRESSING, None, "Unreported", "the ranks' watchers do not report")


def with_stall_failure(
    before: S, seen: Observation, reports: StoreReports, timeout: float | None, now: float
) -> S:
    """Records an overdue stall as the attempt's first failure, which then ends the attempt.

    It is dated from the last progress, so that the wait counts as time lost and not as a healthy stretch.
    """
    report = reports.progress
    if report is None or reports.progress_is_old or not (stall := _of_attempt(report, seen, now)):
        return before
    if not report.overdue(timeout) or stall.kind == StallKind.UNSEEN:
        return before
    if (known := stall_failure(before, seen.attempt)) and still_lasts(known, stall, now):
        return before
    since, message = timestamp(now - stall.seconds), _words(stall, seen)
    failure = FirstFailure(attempt=seen.attempt, time=since, reason=STALLED, message=message)
    if culprit := stall.culprit:
        failure = {**failure, "rank": culprit.rank, **seen.whereabouts(culprit.node)}
    return changed(before, firstFailure=failure)


def stall_failure(status: JobStatus, attempt: int) -> FirstFailure | None:
    """The attempt's first failure, if that is a stall."""
    first = status.get("firstFailure")
    return first if first and first["attempt"] == attempt and first["reason"] == STALLED else None


def still_lasts(failure: FirstFailure, stall: Stall, now: float) -> bool:
    return now - stall.seconds <= epoch(failure["time"]) + _SAME_MOMENT_SECONDS


def with_verdict(
    status: S, seen: Observation, report: ProgressReport | None, now: float
) -> tuple[S, list[Event]]:
    """`status` has the last verdict, and the diagnosis of now."""
    known: JobStatus = status
    if known["phase"] != Phase.RUNNING:
        return status, []
    status = changed(status, "stall", "straggler")
    if not (report and report.watched) or seen.some_failed:
        return _with_condition(status, _without_evidence(known, seen), now), []
    if stall := _of_attempt(report, seen, now):
        summary = _stall_summary(stall, seen, known.get("stall"), now)
        message = known["message"] if known.get("missing") else summary["message"]
        stalled = Condition(PROGRESSING, False, STALLED, summary["message"])
        events = [] if "stall" in known else [Event("Warning", STALLED, summary["message"], _about(stall))]
        return _with_condition(changed(status, stall=summary, message=message), stalled, now), events
    status = _with_condition(status, _NOT_STALLED, now)
    return _with_straggler(status, seen, report.straggler, known.get("straggler"))


def _without_evidence(status: JobStatus, seen: Observation) -> Condition | None:
    if find(status, PROGRESSING) is None or (seen.some_failed and stall_failure(status, seen.attempt)):
        return None
    if seen.some_failed:
        return Condition(PROGRESSING, None, "WorkerFailed", f"a {seen.noun} has failed")
    return _UNREPORTED


def _with_condition(status: S, condition: Condition | None, now: float) -> S:
    known: JobStatus = status
    return changed(status, conditions=merged(known["conditions"], [condition], now))


def _of_attempt(report: ProgressReport, seen: Observation, now: float) -> Stall | None:
    """One store may serve several attempts. And after a worker's failure, that is the news."""
    stall = report.stall
    return stall if stall and now - stall.seconds >= (seen.began or 0) and not seen.some_failed else None


def _words(finding: Stall | Straggler, seen: Observation) -> str:
    def locate(node: str) -> str:
        return f"{seen.noun} {' on '.join(map(str, seen.whereabouts(node).values()))}"

    return plain(describe(finding, locate), _MAX_MESSAGE)


def _about(stall: Stall) -> str:
    """A rank that saves every few minutes gets one Event, and does not use up that of a later hang."""
    culprit = stall.culprit
    if culprit is None:
        return stall.kind
    return f"{culprit.rank}/{culprit.at.file}/{culprit.at.function}" if culprit.at else str(culprit.rank)


def _stall_summary(stall: Stall, seen: Observation, last: StallSummary | None, now: float) -> StallSummary:
    summary = StallSummary(
        kind=plain(stall.kind),
        since=timestamp(now - stall.seconds),
        seconds=round(stall.seconds),
        message=_words(stall, seen),
    )
    if culprit := stall.culprit:
        summary = {**summary, "rank": culprit.rank, **seen.whereabouts(culprit.node)}
        if at := culprit.loader or culprit.at:
            summary["at"] = plain(f"{at.file}:{at.line}", _MAX_MESSAGE)
    if last is None or abs(epoch(last["since"]) - epoch(summary["since"])) > _SAME_MOMENT_SECONDS:
        return summary
    due = max(last["seconds"] + _GROWTH_SECONDS, last["seconds"] * _GROWTH_FACTOR)
    is_news = _gist(summary) != _gist(last) or stall.seconds >= due
    return {**summary, "since": last["since"]} if is_news else last


def _gist(summary: StallSummary) -> object:
    """Not the line itself, which in a loop is another each time."""
    return summary["kind"], summary.get("rank"), summary.keys()


def _with_straggler(
    status: S, seen: Observation, straggler: Straggler | None, last: StragglerSummary | None
) -> tuple[S, list[Event]]:
    if straggler is None:
        return status, []
    summary: StragglerSummary = {
        "rank": straggler.rank,
        **seen.whereabouts(straggler.node),
        "waitPercent": round(100 * straggler.others_wait),
        "message": _words(straggler, seen),
    }
    same = last is not None and last["rank"] == straggler.rank
    if last and same and abs(last["waitPercent"] - summary["waitPercent"]) < _PERCENT_STEP:
        summary = last
    known: JobStatus = status
    message = f"{known['message'].removesuffix('; ' + summary['message'])}; {summary['message']}"
    events = [] if same else [Event("Warning", "Straggler", summary["message"])]
    return changed(status, straggler=summary, message=message), events
