"""How far the start-up has come."""

from collections.abc import Callable

from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.causes import absentees
from rallypoint_operator.diagnosis.findings import (
    AllJoined,
    Awaiting,
    Dispersing,
    HookUse,
    Progress,
    Unjoined,
)
from rallypoint_operator.diagnosis.hooks import hook_use
from rallypoint_operator.diagnosis.rules import first_finding
from rallypoint_operator.diagnosis.timeline import reached


def _all_joined(case: Case) -> AllJoined | None:
    if not case.complete or case.seen.held_since is not None:
        return None
    counted = case.seen.sealed_join or case.earlier.get("ranks")
    return AllJoined(counted["expected"] if counted else case.seen.ranks)


def _runs_with_nobody_waiting(case: Case) -> bool:
    return reached(case.entry, "Started") and not (case.seen.held_since or case.seen.some_failed)


def _runs_without_hook(case: Case) -> Unjoined | None:
    if _runs_with_nobody_waiting(case) and (hook := hook_use(case)).holds is False:
        return Unjoined(hook)
    return None


def _runs_without_world(case: Case) -> Unjoined | None:
    roster = case.seen.roster
    worldless = roster and roster["first_arrival_at"] and not (roster["launches"] or roster["errors"])
    return Unjoined() if worldless and _runs_with_nobody_waiting(case) else None


def _runs_unreported(case: Case) -> Unjoined | None:
    """It was running with nobody to wait for, and the store has stopped saying so."""
    was_unjoined = "ranks" in case.earlier and "joined" not in case.earlier["ranks"]
    if not (was_unjoined and _runs_with_nobody_waiting(case)):
        return None
    hook = hook_use(case)
    return Unjoined(hook) if hook.use in (HookUse.UNREPORTED, HookUse.FORGOTTEN) else None


def _dispersing(case: Case) -> Dispersing | None:
    joined_before = case.earlier["ranks"].get("joined", 0) if "ranks" in case.earlier else 0
    # Launchers with no host wait although none is missing.
    fewer = case.present.joined < joined_before and (
        joined_before < case.present.expected or not case.complete
    )
    gave_up = any(error["kind"] == "timeout" for error in case.seen.errors)
    return Dispersing() if fewer and (gave_up or "failure" in case.entry) else None


_RULES: tuple[Callable[[Case], Progress | None], ...] = (
    _all_joined,
    _runs_without_hook,
    _runs_without_world,
    _runs_unreported,
    _dispersing,
)


def progress_of(case: Case) -> Progress:
    return first_finding(_RULES, case) or Awaiting(case.present, absentees(case))
