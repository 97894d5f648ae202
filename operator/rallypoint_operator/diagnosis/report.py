"""Puts the diagnosis together. It keeps no state: what must last is in the status that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rallypoint_contracts.status import ATTEMPTS_KEPT
from rallypoint_operator.diagnosis import verdicts
from rallypoint_operator.diagnosis.attendance import attendance
from rallypoint_operator.diagnosis.causes import missing_groups, waiting_message
from rallypoint_operator.diagnosis.events import Event, new_events
from rallypoint_operator.diagnosis.failures import better_informed, first_failure
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import counted, plain
from rallypoint_operator.diagnosis.timeline import attempt_entry, reached
from rallypoint_operator.diagnosis.warnings import findings, long_waits

MESSAGE_LIMIT = 2000


@dataclass(frozen=True)
class Diagnosis:
    status: dict[str, Any]
    """The fields of STATUS_SCHEMA that have a value. It changes with the job, never with the clock alone."""
    complete: bool
    """Every rank has joined, at some time in this attempt."""
    running: bool
    """Start-up is over: it is complete, or the program runs in a way that needs no joining."""
    hook: verdicts.HookState
    verdict: Mapping[str, Any] | None
    """Why the attempt must end now, shaped like `firstFailure`."""
    failure: Mapping[str, Any] | None
    """This attempt's first failure."""
    events: Sequence[Event]


def diagnose(seen: Observation, previous: Mapping[str, Any], now: float) -> Diagnosis:
    """`previous` is the status after the last call, or empty."""
    if seen.roster and seen.roster["attempt"] != seen.attempt:
        seen = replace(seen, roster=None)
    timeline = previous.get("timeline") or []
    known: Mapping[str, Any] = next((entry for entry in timeline if entry["attempt"] == seen.attempt), {})
    entry = attempt_entry(seen, known, now)
    complete, hook = reached(entry, "Complete"), verdicts.hook_condition(seen, now)
    unjoined = None if complete else _running_unjoined(seen, hook, entry)

    status: dict[str, Any]
    if unjoined:
        status = {"ranks": {"expected": seen.ranks}, "message": unjoined}
    elif complete and seen.held_since is None:
        status = _after_init(seen, previous)
    else:
        status = _waiting(seen, now)
        if known and _dispersing(seen, status, previous):
            status = {name: previous.get(name) for name in status}
    status["findings"] = findings(seen) if seen.roster or not known else previous.get("findings")
    if waits := long_waits(seen, status["ranks"]["expected"]):
        status["waits"] = waits
        if not status.get("missing"):
            status["message"] = waits[0]["message"]
    # Gloo hangs on a bad address only after every rank has joined, when the message would look healthy.
    if status["findings"] and status["findings"][0]["message"] not in status["message"]:
        status["message"] += f"; warning: {status['findings'][0]['message']}"

    verdict = verdicts.membership_error(seen)
    if not complete and not verdict:
        verdict = verdicts.split_by_hook(seen, now)
        limit = seen.rendezvous_timeout
        if not verdict and limit and seen.held_since and now - seen.held_since >= limit:
            verdict = verdicts.timed_out(seen, status, now)
    if verdict and verdict["reason"] != verdicts.RENDEZVOUS_TIMEOUT:
        status["missing"] = None  # a refused rank did reach init, and the verdict is the whole cause
    found = verdict or verdicts.given_up(seen, previous if known else {}) or first_failure(seen)
    latest = better_informed(previous.get("firstFailure"), found, seen.roster is not None)
    failure = latest if latest and latest["attempt"] == seen.attempt else None
    if failure:
        entry["failure"] = plain(failure["message"], 400)
        if verdict or any(worker.failed for worker in seen.workers) or not seen.workers:
            status["message"] = failure["message"]

    entry["reported"] = list(known.get("reported", ()))
    earlier = [one for one in timeline if one["attempt"] < seen.attempt]
    status |= {"firstFailure": latest, "timeline": [*earlier, entry][-ATTEMPTS_KEPT:]}
    status = {name: value for name, value in status.items() if value}
    status["message"] = plain(status["message"], MESSAGE_LIMIT)
    events = new_events(seen, status, now)
    entry["reported"] += [event.reason for event in events]
    return Diagnosis(status, complete, complete or bool(unjoined), hook, verdict, failure, events)


def _waiting(seen: Observation, now: float) -> dict[str, Any]:
    present = attendance(seen)
    groups = missing_groups(seen, present, now)
    message = waiting_message(present, groups)
    if seen.store_problem and seen.store_problem not in message:
        message = f"the store is not ready ({plain(seen.store_problem)}); {message}"
    ranks = {"joined": present.joined, "expected": present.expected, "missing": present.missing}
    return {"ranks": ranks, "missing": groups, "message": message}


def _dispersing(seen: Observation, status: Mapping[str, Any], previous: Mapping[str, Any]) -> bool:
    """Ranks that had joined are giving up or being stopped. That must not hide whom they waited for."""
    gave_up = seen.roster is not None and any(error["kind"] == "timeout" for error in seen.roster["errors"])
    joined_before: int = previous.get("ranks", {}).get("joined", 0)
    fewer: bool = status["ranks"]["joined"] < joined_before < status["ranks"]["expected"]
    return fewer and (gave_up or "failure" in previous["timeline"][-1])


def _after_init(seen: Observation, previous: Mapping[str, Any]) -> dict[str, Any]:
    world = (seen.sealed_join or previous.get("ranks") or {}).get("expected", seen.ranks)
    message = f"all {counted(world, 'rank')} joined" if world > 1 else "its one rank joined"
    if seen.store_problem:
        message += f"; the store is not ready ({plain(seen.store_problem)})"
    return {"ranks": {"joined": world, "expected": world, "missing": ""}, "message": message}


def _running_unjoined(seen: Observation, hook: verdicts.HookState, entry: Mapping[str, Any]) -> str | None:
    """Why there is nobody to wait for, if every worker runs and none of them will join."""
    if not reached(entry, "Started") or seen.held_since or any(worker.failed for worker in seen.workers):
        return None
    if hook.holds is False:
        return f"running; {hook.message}"
    roster = seen.roster
    if roster and not (roster["launches"] or roster["errors"]) and roster["first_arrival_at"]:
        return "running; the program uses the store without a fixed world, so ranks are not counted"
    return None
