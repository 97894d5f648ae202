"""Which news deserves a Kubernetes Event. Each reason is given once per attempt, so there is no flood."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import epoch, ranks_named
from rallypoint_operator.diagnosis.timeline import reached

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


def new_events(seen: Observation, status: Mapping[str, Any], now: float) -> list[Event]:
    entry = status["timeline"][-1]
    fresh = {
        reason: message for reason, message in _news(seen, status, now) if reason not in entry["reported"]
    }
    return [
        Event("Normal" if reason == "RendezvousComplete" else "Warning", reason, message)
        for reason, message in fresh.items()
    ]


def _news(seen: Observation, status: Mapping[str, Any], now: float) -> Iterator[tuple[str, str]]:
    entry = status["timeline"][-1]
    for finding in status.get("findings", ()):
        yield finding["kind"], finding["message"]
    if reached(entry, "Complete"):
        seconds = entry["stages"][-1]["seconds"]
        yield "RendezvousComplete", f"all {status['ranks']['expected']} ranks joined after {seconds:g} s"
    if "failure" in entry:
        yield "FirstFailure", entry["failure"]
        return
    last_scheduled = max((worker.scheduled for worker in seen.workers if worker.scheduled), default=now)
    for group in status.get("missing", ()):
        lasts = group["cause"] == Cause.STORE_UNREACHABLE and now - last_scheduled > STORE_PATIENCE_SECONDS
        if lasts or group["cause"] in _NEVER_ORDINARY:
            yield group["cause"], f"waiting for {ranks_named(group['ranks'])}: {group['message']}"
    if seen.held_since and now - seen.held_since > STALL_SECONDS:
        yield "RendezvousStalled", status["message"]
    for wait in status.get("waits", ())[:1]:
        if now - epoch(wait["since"]) > LONG_WAIT_EVENT_SECONDS:
            yield "LongWait", wait["message"]
