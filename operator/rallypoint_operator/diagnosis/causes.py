"""Why each missing rank is missing, grouped by cause."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeAlias

from rallypoint_contracts.status import Cause
from rallypoint_contracts.victim_errors import excuse_in
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.findings import Absentees, Attendance, AwaitedName, Evidence, Silence
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.rules import first_finding
from rallypoint_operator.diagnosis.workers import Worker

PODS_LISTED = 5
# Pods are still being created if one has appeared within this time.
CREATING_SECONDS = 10.0
_PASSING = (Cause.NOT_SCHEDULED, Cause.STARTING)

Why: TypeAlias = tuple[Cause, Evidence]


def _ended(case: Case, worker: Worker) -> Why | None:
    if worker.failure and worker.failed:
        return worker.failure.cause, worker.failure
    return (Cause.EXITED, "") if worker.succeeded else None


def _held_back(case: Case, worker: Worker) -> Why | None:
    if worker.obstacle is Cause.STORE_UNREACHABLE:
        return worker.obstacle, case.seen.store_problem or ""
    return (worker.obstacle, worker.detail) if worker.obstacle else None


def _unreported(case: Case, worker: Worker) -> Why | None:
    if not case.seen.has_no_news:
        return None
    problem = case.seen.store_problem
    return (Cause.STORE_UNREACHABLE, problem) if problem else (Cause.NOT_IN_INIT, Silence.OF_STORE)


def _sidecar_silent(case: Case, worker: Worker) -> Why | None:
    silent = worker.roster_name in case.seen.silent_sidecars
    return (Cause.STORE_UNREACHABLE, Silence.OF_SIDECAR) if silent else None


def _lost_a_rank(case: Case, worker: Worker) -> Why | None:
    """A launcher that restarts its ranks keeps its pod alive. Only the first to die is not a victim."""
    failed = (one for one in case.seen.deaths if one["how"] != "exited" and not excuse_in(one["detail"]))
    death = next(failed, None)
    if death and death["node"] == worker.roster_name and death["at"] > (worker.started or 0):
        return Cause.CRASHED, death
    return None


def _awaits_name(case: Case, worker: Worker) -> Why | None:
    return (Cause.NOT_IN_INIT, AwaitedName()) if worker.roster_name in case.seen.awaiting_name else None


def _without_hook(case: Case, worker: Worker) -> Why | None:
    return (Cause.HOOK_NOT_LOADED, "") if case.lacks_hook(worker.roster_name) else None


_RULES = (_ended, _held_back, _unreported, _sidecar_silent, _lost_a_rank, _awaits_name, _without_hook)


def _why(case: Case, node: str) -> Why:
    worker = case.seen.by_node.get(node)
    if worker is None:
        return Cause.NO_POD, case.seen.pod_problem or ""
    return first_finding(_RULES, case, worker) or (Cause.NOT_IN_INIT, "")


def _pods_are_appearing(case: Case) -> bool:
    newest = max((worker.created or 0 for worker in case.seen.workers), default=0)
    some_to_come = not case.present.absent.keys() <= case.seen.by_node.keys()
    return some_to_come and not case.seen.pod_problem and case.now - newest < CREATING_SECONDS


def _by_cause(case: Case, appearing: bool) -> dict[Cause, dict[str, Evidence]]:
    """Kubernetes creates a large job's pods over minutes, and a status that counted them would be rewritten
    all that time. So meanwhile each cause names only its first pods, and the rest count as not created.
    """
    nodes: dict[Cause, dict[str, Evidence]] = defaultdict(dict)
    for node in case.present.absent:
        cause, evidence = _why(case, node)
        if appearing and (cause in _PASSING or len(nodes[cause]) >= PODS_LISTED):
            cause, evidence = Cause.NO_POD, ""
        nodes[cause][node] = evidence
    return nodes


def _ranks_of(present: Attendance, nodes: Collection[str]) -> tuple[Sequence[int], int]:
    """Those that are known, and how many there are."""
    if present.pooled and len(nodes) == len(present.absent):
        return present.pooled, len(present.pooled)
    ranks = [rank for node in nodes for rank in present.absent[node]]
    return ranks, len(ranks) or sum(present.shares.get(node, 0) for node in nodes)


def absentees(case: Case) -> list[Absentees]:
    """The most telling cause first."""
    present, appearing = case.present, _pods_are_appearing(case)
    groups = [
        Absentees(cause, *_ranks_of(present, nodes), nodes, appearing)
        for cause, nodes in _by_cause(case, appearing).items()
    ]
    if present.beyond:
        groups.append(Absentees(Cause.NO_SUCH_RANK, present.beyond, len(present.beyond), {}))
    return sorted(groups, key=lambda group: list(Cause).index(group.cause))


def silent_while_running(seen: Observation) -> list[str]:
    """The nodes whose program runs while their sidecar does not answer."""
    workers = (seen.by_node[node] for node in sorted(seen.silent_sidecars) if node in seen.by_node)
    return [one.roster_name for one in workers if one.started and not (one.failed or one.succeeded)]
