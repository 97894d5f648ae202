"""Whether the hook is at work."""

from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.findings import HookFinding, HookUse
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
    aside = sorted(seen.nodes_with("stepped_aside") & seen.by_node.keys())
    if aside or not seen.nodes_with("stock_client"):
        return aside
    absent = [node for node in case.present.absent if node in seen.by_node and seen.by_node[node].started]
    # One Python of a pod may have the hook while its ranks do not. Give the merely slow time to join.
    return list(filter(case.lacks_hook, absent)) or (absent if held_for > STOCK_GRACE_SECONDS else [])


def _not_asked_for(case: Case) -> HookFinding | None:
    return None if case.seen.uses_hook else HookFinding(HookUse.NOT_ASKED_FOR)


def _unreported(case: Case) -> HookFinding | None:
    return HookFinding(HookUse.UNREPORTED) if case.seen.roster is None else None


def _in_no_pod(case: Case) -> HookFinding | None:
    seen = case.seen
    if seen.hooked:
        return None
    long_up = sum(
        worker.succeeded or case.now - (worker.started or case.now) > STOCK_GRACE_SECONDS
        for worker in seen.workers
    )
    return HookFinding(HookUse.NOWHERE if 0 < seen.nodes <= long_up else HookUse.NO_PYTHON_YET)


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


_RULES = (_not_asked_for, _unreported, _in_no_pod, _bypassed, _split, _in_some_pods)


def hook_use(case: Case) -> HookFinding:
    return first_finding(_RULES, case) or HookFinding(HookUse.EVERYWHERE)
