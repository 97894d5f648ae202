"""Why each missing rank is missing, grouped by cause."""

import signal
from collections import Counter, defaultdict
from typing import Any

from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.attendance import Attendance
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import counted, plain, ranges, ranks_named
from rallypoint_operator.diagnosis.workers import Exit

PODS_LISTED = 5
GROUPS_IN_MESSAGE = 3
# Python loads the hook as it starts, and the roster lags by a moment.
HOOK_GRACE_SECONDS = 3.0
# Pods are still being created if one has appeared within this time.
CREATING_SECONDS = 10.0

_PREDICATES = {
    Cause.OOM_KILLED: "{was} OOMKilled",
    Cause.CRASHED: "crashed",
    Cause.DISRUPTED: "{was} taken away",
    Cause.UNSCHEDULABLE: "{is_} Unschedulable",
    Cause.IMAGE_PULL: "cannot pull the image",
    Cause.CANNOT_START: "cannot start",
    Cause.EXITED: "exited with code 0 without joining",
    Cause.STORE_UNREACHABLE: "cannot reach the store",
    Cause.HOOK_NOT_LOADED: "{has} not loaded the hook",
    Cause.NO_POD: "{is_} not created yet",
    Cause.NOT_SCHEDULED: "{is_} not scheduled yet",
    Cause.STARTING: "{is_} starting",
    Cause.NOT_IN_INIT: "started but {has} not reached init",
}
_PASSING = (Cause.NOT_SCHEDULED, Cause.STARTING)
_WHY_NO_HOOK = "Python has not started yet, or it runs with -I, -E, -S or a replaced PYTHONPATH"


def happened(cause: Cause, detail: str, count: int = 1) -> str:
    verbs = (
        {"is_": "is", "was": "was", "has": "has"}
        if count == 1
        else {"is_": "are", "was": "were", "has": "have"}
    )
    return _PREDICATES[cause].format(**verbs) + (f" ({detail})" if detail else "")


def exit_detail(ended: Exit, words: str = "") -> str:
    code = "" if ended.code is None else f"exit code {ended.code}"
    if ended.code and ended.code - 128 in tuple(signal.Signals):
        code += f", {signal.Signals(ended.code - 128).name}"
    return plain(": ".join(filter(None, [code, words or ended.last_words])))


def cause_of(seen: Observation, node: str, now: float) -> tuple[Cause, str]:
    worker = seen.by_node.get(node)
    if worker is None:
        return Cause.NO_POD, seen.pod_problem or ""
    if worker.failure and worker.failed:
        return worker.failure.cause, exit_detail(worker.failure)
    if worker.succeeded:
        return Cause.EXITED, ""
    if worker.obstacle is Cause.STORE_UNREACHABLE:
        return worker.obstacle, seen.store_problem or "its sidecar is not connected to every shard"
    if worker.obstacle:
        return worker.obstacle, worker.detail
    if seen.roster is None:
        return (
            (Cause.STORE_UNREACHABLE, seen.store_problem) if seen.store_problem else (Cause.NOT_IN_INIT, "")
        )
    # A launcher that restarts its ranks keeps its pod alive. Only the first to die is not a victim.
    death = next((one for one in seen.roster["deaths"] if one["how"] != "exited"), None)
    if death and death["node"] == node and death["at"] > (worker.started or 0):
        return Cause.CRASHED, f"rank {death['rank']}: {death['detail'] or 'killed'}"
    if lacks_hook(seen, node, now):
        return Cause.HOOK_NOT_LOADED, _WHY_NO_HOOK
    return Cause.NOT_IN_INIT, ""


def lacks_hook(seen: Observation, node: str, now: float) -> bool:
    started = seen.by_node[node].started
    return started is not None and node not in seen.hooked and now - started > HOOK_GRACE_SECONDS


def _pods_are_appearing(seen: Observation, present: Attendance, now: float) -> bool:
    newest = max((worker.created or 0 for worker in seen.workers), default=0)
    some_to_come = not present.absent.keys() <= seen.by_node.keys()
    return some_to_come and not seen.pod_problem and now - newest < CREATING_SECONDS


def missing_groups(seen: Observation, present: Attendance, now: float) -> list[dict[str, Any]]:
    """Kubernetes creates a large job's pods over minutes, and a status that counted them would be rewritten
    all that time. So meanwhile each cause names only its first pods, and the rest count as not created.
    """
    appearing = _pods_are_appearing(seen, present, now)
    details: dict[Cause, dict[str, str]] = defaultdict(dict)
    for node in present.absent:
        cause, detail = cause_of(seen, node, now)
        if appearing and (cause in _PASSING or len(details[cause]) >= PODS_LISTED):
            cause, detail = Cause.NO_POD, ""
        details[cause][node] = detail
    groups = []
    for cause in Cause:
        if nodes := details.get(cause):
            ranks = [rank for node in nodes for rank in present.absent[node]]
            counts = {"ranks": ranges(ranks), "rankCount": len(ranks), "podCount": len(nodes)}
            groups.append({"cause": cause.value, **counts, **_described(seen, cause, nodes, appearing)})
        elif cause is Cause.NO_SUCH_RANK and (beyond := present.beyond):
            groups.append(
                {
                    "cause": cause.value,
                    "ranks": f"{beyond[0]}-{beyond[-1]}" if len(beyond) > 1 else str(beyond[0]),
                    "rankCount": len(beyond),
                    "podCount": 0,
                    "message": f"the program asks for a world of {present.expected}, "
                    f"but the job has only {counted(seen.ranks, 'rank')}",
                }
            )
    return groups


def _described(seen: Observation, cause: Cause, details: dict[str, str], appearing: bool) -> dict[str, Any]:
    if appearing and cause is Cause.NO_POD:
        return {"message": "Kubernetes is still creating the job's pods"}
    commonest = plain(Counter(details.values()).most_common(1)[0][0])
    bound = "at least " if appearing and len(details) == PODS_LISTED else ""
    return {
        "pods": [seen.whereabouts(node) for node in list(details)[:PODS_LISTED]],
        "message": f"{bound}{seen.introduce(details)} {happened(cause, commonest, len(details))}",
    }


def waiting_message(present: Attendance, groups: list[dict[str, Any]]) -> str:
    if not present.missing:
        return "waiting for more torchrun launchers than the job has nodes: check --nnodes"
    opening = f"waiting for {ranks_named(present.missing)}"
    if len(groups) <= 1:
        return ": ".join([opening, *(group["message"] for group in groups)])
    parts = [f"{group['message']} [{ranks_named(group['ranks'])}]" for group in groups[:GROUPS_IN_MESSAGE]]
    if others := sum(group["rankCount"] for group in groups[GROUPS_IN_MESSAGE:]):
        parts.append(f"{counted(others, 'more rank')} for other reasons")
    return f"{opening}: {'; '.join(parts)}"
