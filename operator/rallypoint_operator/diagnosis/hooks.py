"""Whether the hook is at work."""

from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.findings import HookFinding, HookUse
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.rules import first_finding

# A shell script may run for a while before it starts Python.
STOCK_GRACE_SECONDS = 10.0


def on_stock_store(case: Case) -> list[str]:
    """The nodes that are known to use PyTorch's own store while others wait here.

    That a pod has not loaded the hook is no proof by itself: it may not have started Python yet.
    """
    seen, held_for = case.seen, case.held_for()
    if held_for is None:
        return []
    aside = sorted(seen.stepped_aside & seen.by_node.keys())
    if aside or not seen.nodes_with("stock_client"):
        return aside
    absent = [node for node in case.present.absent if _runs_and_is_heard(seen, node)]
    # One Python of a pod may have the hook while its ranks do not. Give the merely slow time to join.
    return list(filter(case.lacks_hook, absent)) or (absent if held_for > STOCK_GRACE_SECONDS else [])


def _runs_and_is_heard(seen: Observation, node: str) -> bool:
    return node in seen.by_node and bool(seen.by_node[node].started) and node not in seen.silent_sidecars


def _not_asked_for(case: Case) -> HookFinding | None:
    return None if case.seen.uses_hook else HookFinding(HookUse.NOT_ASKED_FOR)


def _unreported(case: Case) -> HookFinding | None:
    return HookFinding(HookUse.UNREPORTED) if case.seen.roster is None else None


def _forgotten(case: Case) -> HookFinding | None:
    return HookFinding(HookUse.FORGOTTEN) if case.store_forgot else None


def _in_no_pod(case: Case) -> HookFinding | None:
    seen = case.seen
    if seen.hooked or _more_hooks_than_gave_up(seen):
        return None
    long_up = sum(
        worker.succeeded or case.now - (worker.started or case.now) > STOCK_GRACE_SECONDS
        for worker in seen.workers
    )
    if not 0 < seen.nodes <= long_up:
        return HookFinding(HookUse.NO_PYTHON_YET)
    return HookFinding(HookUse.NOWHERE if _saw_them_start(seen) else HookUse.FORGOTTEN)


def _more_hooks_than_gave_up(seen: Observation) -> bool:
    """Counts are exact, even where the names are cut."""
    if seen.roster is None:
        return False
    aside = sum(one["nodes"]["count"] for one in seen.roster["findings"] if one["kind"] == "stepped_aside")
    return seen.roster["hooks"]["nodes"]["count"] > aside


def _saw_them_start(seen: Observation) -> bool:
    """A sidecar is up before its worker. If the roster's are younger, it began anew and missed any hook."""
    first_sidecar_at = seen.roster["sidecars"]["first_at"] if seen.roster else None
    if first_sidecar_at is None:
        return not seen.store_problem and all(worker.succeeded for worker in seen.workers)
    last_start = max((worker.started or first_sidecar_at for worker in seen.workers), default=0)
    return first_sidecar_at <= last_start + STOCK_GRACE_SECONDS


def _bypassed(case: Case) -> HookFinding | None:
    """Until some other program of the job does ask for a store."""
    seen = case.seen
    unused = not (seen.held_since or seen.sealed_join)
    return HookFinding(HookUse.BYPASSED) if unused and seen.nodes_with("bypassed") else None


def _split(case: Case) -> HookFinding | None:
    unhooked = [] if case.seen.sealed_join else on_stock_store(case)
    return HookFinding(HookUse.SPLIT, unhooked) if unhooked else None


def _in_some_pods(case: Case) -> HookFinding | None:
    lacking = list(filter(case.lacks_hook, case.seen.by_node)) if case.seen.held_since else []
    return HookFinding(HookUse.PARTLY, lacking) if lacking else None


_RULES = (_not_asked_for, _unreported, _forgotten, _in_no_pod, _bypassed, _split, _in_some_pods)


def hook_use(case: Case) -> HookFinding:
    return first_finding(_RULES, case) or HookFinding(HookUse.EVERYWHERE)
