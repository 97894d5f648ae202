"""What has failed. A verdict ends an attempt although no worker need have failed."""

from collections.abc import Callable
from typing import TypeAlias

from rallypoint_contracts.roster import MAX_ITEMS
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.failures import first_to_fail
from rallypoint_operator.diagnosis.findings import Failure, GaveUp, Overdue, RefusedJoin, SplitByHook
from rallypoint_operator.diagnosis.hooks import on_stock_store
from rallypoint_operator.diagnosis.rules import first_finding

Rules: TypeAlias = tuple[Callable[[Case], Failure | None], ...]


def _refused(case: Case) -> RefusedJoin | None:
    return next((RefusedJoin(error) for error in case.seen.errors if error["kind"] != "timeout"), None)


def _split_by_hook(case: Case) -> SplitByHook | None:
    unhooked = [] if case.complete else on_stock_store(case)
    return SplitByHook(unhooked) if unhooked else None


def _overdue(case: Case) -> Overdue | None:
    limit, held_for = case.seen.rendezvous_timeout, case.held_for()
    if case.complete or _seal_was_cut(case):
        return None
    return Overdue() if limit and held_for and held_for >= limit else None


def _seal_was_cut(case: Case) -> bool:
    """A 0.1.0 shard lets pending inits crowd the sealed one out of its list."""
    roster = case.seen.roster
    if roster is None or roster["first_sealed_at"] is None:
        return False
    return sum(join["sealed_at"] is None for join in roster["joins"]) == MAX_ITEMS


def _gave_up(case: Case) -> GaveUp | None:
    exits = [worker.failure.at for worker in case.seen.workers if worker.failure]
    for error in case.seen.errors:
        if error["kind"] == "timeout" and exits and error["at"] <= min(exits):
            return GaveUp(error)
    return None


_VERDICTS: Rules = (_refused, _split_by_hook, _overdue)
_WORKERS_FAILURES: Rules = (_gave_up, first_to_fail)


def verdict_on(case: Case) -> Failure | None:
    return first_finding(_VERDICTS, case)


def workers_failure(case: Case) -> Failure | None:
    return first_finding(_WORKERS_FAILURES, case)
