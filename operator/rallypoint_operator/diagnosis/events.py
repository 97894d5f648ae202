"""Which news deserves a Kubernetes Event. Each reason is given once per attempt, so there is no flood."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from rallypoint_contracts.status import Cause, DiagnosedStatus
from rallypoint_operator.diagnosis import wording
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.text import epoch

STALL_SECONDS = 10.0
LONG_WAIT_EVENT_SECONDS = 60.0
# Every pod waits for its store at first.
STORE_PATIENCE_SECONDS = 60.0
_NEVER_ORDINARY = {
    Cause.OOM_KILLED,
    Cause.CRASHED,
    Cause.UNSCHEDULABLE,
    Cause.IMAGE_PULL,
    Cause.CANNOT_START,
    Cause.NO_SUCH_RANK,
}


@dataclass(frozen=True)
class Event:
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    about: str = ""
    """Tells apart the Events of one reason and attempt."""


def _preflight(case: Case, status: DiagnosedStatus) -> Iterator[Event]:
    for finding in status.get("findings", ()):
        yield Event("Warning", finding["kind"], finding["message"])


def _completion(case: Case, status: DiagnosedStatus) -> Iterator[Event]:
    if case.complete:
        message = wording.joined_after(status["ranks"]["expected"], case.entry["stages"][-1]["seconds"])
        yield Event("Normal", "RendezvousComplete", message)


def _failure(case: Case, status: DiagnosedStatus) -> Iterator[Event]:
    yield Event("Warning", "FirstFailure", status["timeline"][-1]["failure"])


def _absentees(case: Case, status: DiagnosedStatus) -> Iterator[Event]:
    last_scheduled = max(filter(None, (worker.scheduled for worker in case.seen.workers)), default=case.now)
    patience_over = case.now - last_scheduled > STORE_PATIENCE_SECONDS
    for group in status.get("missing", ()):
        if group["cause"] in _NEVER_ORDINARY or (group["cause"] == Cause.STORE_UNREACHABLE and patience_over):
            yield Event("Warning", group["cause"], wording.waiting_for(group))


def _stall(case: Case, status: DiagnosedStatus) -> Iterator[Event]:
    if (case.held_for() or 0) > STALL_SECONDS:
        yield Event("Warning", "RendezvousStalled", status["message"])


def _long_wait(case: Case, status: DiagnosedStatus) -> Iterator[Event]:
    for wait in status.get("waits", [])[:1]:
        if case.now - epoch(wait["since"]) > LONG_WAIT_EVENT_SECONDS:
            yield Event("Warning", "LongWait", wait["message"])


_UNTIL_A_FAILURE = (_preflight, _completion, _absentees, _stall, _long_wait)
_AFTER_A_FAILURE = (_preflight, _completion, _failure)


def new_events(case: Case, status: DiagnosedStatus) -> list[Event]:
    rules = _AFTER_A_FAILURE if "failure" in status["timeline"][-1] else _UNTIL_A_FAILURE
    reported = case.entry.get("reported", ())
    return [event for rule in rules for event in rule(case, status) if event.reason not in reported]
