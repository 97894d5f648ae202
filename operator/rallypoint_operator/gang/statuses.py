"""Changes a status without changing the one that it came from, and reads one that anyone may have edited."""

from collections.abc import Iterable, Iterator
from typing import TypeVar, Unpack, cast

from rallypoint_contracts import wire
from rallypoint_contracts.status import PROGRESSING, InjectedStatus, JobStatus, Phase
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.gang.conditions import Condition, merged

S = TypeVar("S", bound=JobStatus)

_TIMES = ("Time", "time", "began", "since")


def changed(before: S, /, *removed: str, **fields: Unpack[InjectedStatus]) -> S:
    return cast(S, {name: value for name, value in before.items() if name not in removed} | dict(fields))


def status_in(
    before: S,
    now: float,
    phase: Phase,
    reason: str,
    conditions: Iterable[Condition | None] = (),
    /,
    **fields: Unpack[InjectedStatus],
) -> S:
    fields |= {"phase": phase.value, "reason": reason}
    known: JobStatus = before
    fields["conditions"] = merged(known.get("conditions", []), conditions, now)
    if phase != before.get("phase") or "phaseTime" not in before:
        fields["phaseTime"] = timestamp(now)
    status = changed(before, **fields)
    return status if phase is Phase.RUNNING else _without_verdict(status, phase)


def _without_verdict(status: S, phase: Phase) -> S:
    """Only a job that runs can stall. One that has failed still shows whether it had."""
    known: JobStatus = status
    conditions = [
        one
        for one in known["conditions"]
        if one["type"] != PROGRESSING or (phase is Phase.FAILED and one["status"] == "False")
    ]
    return changed(status, "stall", "straggler", conditions=conditions)


def decode_status(text: str, what: str) -> InjectedStatus:
    """Raises Unreadable, also for a value of the right type that nothing could work with."""
    status = wire.decode(text, InjectedStatus, what)
    try:
        Phase(status.get("phase", ""))
        for name, value in _leaves("", status):
            if name.endswith(_TIMES):
                epoch(str(value))
            elif isinstance(value, int):
                float(value)
    except (ValueError, OverflowError) as error:
        raise wire.Unreadable(f"{what} is unreadable: {error}") from None
    return status


def _leaves(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(name, item)
    else:
        yield name, value
