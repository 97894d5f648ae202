"""Puts the diagnosis together. It keeps no state: what must last is in the status that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from rallypoint_contracts.status import (
    ATTEMPTS_KEPT,
    DiagnosedStatus,
    FindingSummary,
    FirstFailure,
    TimelineEntry,
)
from rallypoint_operator.diagnosis import records, wording
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.causes import silent_while_running
from rallypoint_operator.diagnosis.events import Event, new_events
from rallypoint_operator.diagnosis.failures import better_informed, is_settled
from rallypoint_operator.diagnosis.findings import (
    AllJoined,
    Dispersing,
    Progress,
    RefusedJoin,
    SplitByHook,
    Unjoined,
)
from rallypoint_operator.diagnosis.hooks import hook_use
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.progress import progress_of
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.diagnosis.timeline import attempt_entry
from rallypoint_operator.diagnosis.verdicts import verdict_on, workers_failure
from rallypoint_operator.diagnosis.waits import awaited_keys

MESSAGE_LIMIT = 2000


@dataclass(frozen=True)
class HookState:
    """`holds` is None while it is too early to tell."""

    holds: bool | None
    reason: str
    message: str


@dataclass(frozen=True)
class Diagnosis:
    status: DiagnosedStatus
    """The fields of STATUS_SCHEMA that have a value. It changes with the job, never with the clock alone."""
    complete: bool
    """Every rank has joined, at some time in this attempt."""
    running: bool
    """Start-up is over: it is complete, or the program runs in a way that needs no joining."""
    hook: HookState
    verdict: FirstFailure | None
    """Why the attempt must end now."""
    failure: FirstFailure | None
    """This attempt's first failure."""
    events: Sequence[Event]
    settled: bool = True
    """If not, word that is on its way may change `failure`. Allow it a few seconds from the first exit."""


def diagnose(seen: Observation, previous: Mapping[str, Any], now: float) -> Diagnosis:
    """`previous` is the status after the last call, or empty."""
    stored = cast(DiagnosedStatus, previous)
    case = _open_case(seen, stored, now)
    progress, hook, verdict = progress_of(case), hook_use(case), verdict_on(case)
    failed = verdict or workers_failure(case)

    status = _describe(case, progress)
    found = records.of_failure(case, failed, status) if failed else None
    if isinstance(verdict, RefusedJoin | SplitByHook):
        status["missing"] = []  # those ranks did reach init, and the verdict is the whole cause
    status = _with_history(case, status, stored, found, ends=verdict is not None)
    events = new_events(case, status)
    status["timeline"][-1]["reported"] = [*case.entry.get("reported", ()), *(one.reason for one in events)]
    return Diagnosis(
        status=status,
        complete=case.complete,
        running=case.complete or isinstance(progress, Unjoined),
        hook=HookState(hook.holds, wording.hook_reason(hook), wording.hook_use(seen, hook)),
        verdict=found if verdict else None,
        failure=_of_this_attempt(case, status.get("firstFailure")),
        events=events,
        settled=is_settled(failed),
    )


def _open_case(seen: Observation, stored: DiagnosedStatus, now: float) -> Case:
    if seen.roster and seen.roster["attempt"] != seen.attempt:
        seen = replace(seen, roster=None)
    known = next((entry for entry in stored.get("timeline") or () if entry["attempt"] == seen.attempt), None)
    return Case(seen, now, stored if known else {}, attempt_entry(seen, known, now))


def _describe(case: Case, progress: Progress) -> DiagnosedStatus:
    seen, status = case.seen, records.of_progress(case, progress)
    world = status["ranks"]["expected"]
    status["findings"] = findings = _findings(case, progress)
    status["waits"] = waits = [records.of_wait(seen, key, world) for key in awaited_keys(seen, world)]
    warned = isinstance(progress, Dispersing) and _has_warned(case.earlier, findings)
    if waits and not status.get("missing"):
        status["message"], warned = waits[0]["message"], False
    # Gloo hangs on a bad address only after every rank has joined, when the message would look healthy.
    if findings and not warned:
        status["message"] = wording.with_warning(status["message"], findings[0]["message"])
    return status


def _has_warned(earlier: DiagnosedStatus, findings: list[FindingSummary]) -> bool:
    """Whether the earlier message ends in the same warning. A failure's own message has none."""
    failure = earlier.get("firstFailure")
    if (
        failure
        and failure["reason"] != records.RENDEZVOUS_TIMEOUT
        and failure["message"] == earlier["message"]
    ):
        return False
    return findings[:1] == earlier.get("findings", [])[:1]


def _findings(case: Case, progress: Progress) -> list[FindingSummary]:
    seen = case.seen
    if seen.roster is None or (case.store_forgot and seen.has_no_news):
        return [one for one in case.earlier.get("findings") or () if one["kind"] != records.SIDECAR_SILENT]
    found = [records.of_preflight(seen, one) for one in seen.roster["findings"]]
    # While ranks are awaited, it is among the causes.
    silent = silent_while_running(seen) if isinstance(progress, AllJoined | Unjoined) else []
    return [records.of_silent_sidecars(seen, silent), *found] if silent else found


def _with_history(
    case: Case, status: DiagnosedStatus, stored: DiagnosedStatus, found: FirstFailure | None, ends: bool
) -> DiagnosedStatus:
    seen, entry, status = case.seen, case.entry.copy(), status.copy()
    if latest := better_informed(stored.get("firstFailure"), found, seen):
        status["firstFailure"] = latest
    if failure := _of_this_attempt(case, latest):
        entry["failure"] = plain(failure["message"], 400)
        if ends or seen.some_failed or not seen.workers:
            status["message"] = failure["message"]
    status["timeline"] = [*_before(seen.attempt, stored), entry][-ATTEMPTS_KEPT:]
    status["message"] = plain(status["message"], MESSAGE_LIMIT)
    return cast(DiagnosedStatus, {name: value for name, value in status.items() if value})


def _before(attempt: int, stored: DiagnosedStatus) -> list[TimelineEntry]:
    return [entry for entry in stored.get("timeline") or () if entry["attempt"] < attempt]


def _of_this_attempt(case: Case, failure: FirstFailure | None) -> FirstFailure | None:
    return failure if failure and failure["attempt"] == case.seen.attempt else None
