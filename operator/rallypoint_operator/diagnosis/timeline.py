"""When each stage of an attempt's start-up was finished, and who held it up.

A stage is written once, when its last worker gets there, so the status does not change with every pod.
"""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from typing import Any

from rallypoint_contracts.status import STAGES
from rallypoint_operator.diagnosis.observation import NAMES_SHOWN, Observation
from rallypoint_operator.diagnosis.text import epoch, timestamp


def attempt_entry(seen: Observation, known: Mapping[str, Any], now: float) -> dict[str, Any]:
    earliest = min((worker.created for worker in seen.workers if worker.created), default=now)
    began = known.get("began") or timestamp(seen.began or earliest)
    start = seen.began if seen.began and timestamp(seen.began) == began else epoch(began)
    stages = {stage["name"]: stage for stage in known.get("stages", ())}
    for name, at, arrivals in _finished_stages(seen, now):
        if name not in stages:
            stages[name] = {"name": name, "time": timestamp(at), "seconds": _seconds(at - start)}
            if slowest := nlargest(NAMES_SHOWN, arrivals, key=lambda arrival: arrival[1]):
                stages[name]["slowest"] = [
                    {"pod": seen.name_of(node), "seconds": _seconds(time - start)} for node, time in slowest
                ]
    ordered = [stages[name] for name in STAGES if name in stages]
    return {**known, "attempt": seen.attempt, "began": began, "stages": ordered}


def reached(entry: Mapping[str, Any], stage: str) -> bool:
    return any(one["name"] == stage for one in entry.get("stages", ()))


def _seconds(elapsed: float) -> float:
    return round(max(0.0, elapsed), 1)


def _finished_stages(
    seen: Observation, now: float
) -> Iterator[tuple[str, float, Sequence[tuple[str, float]]]]:
    if seen.store_problem is None and (seen.roster or not seen.uses_hook):
        yield "StoreReady", (seen.roster and seen.roster["sidecars"]["first_at"]) or now, ()
    scheduled = [(node, worker.scheduled) for node, worker in seen.by_node.items() if worker.scheduled]
    started = [(node, worker.started) for node, worker in seen.by_node.items() if worker.started]
    for name, arrivals in (("Scheduled", scheduled), ("Started", started)):
        if arrivals and len(arrivals) >= seen.nodes:
            yield name, max(time for _, time in arrivals), arrivals
    if (join := seen.sealed_join) and (sealed_at := join["sealed_at"]):
        arrivals = [(arrival["node"], arrival["at"]) for arrival in join["slowest"]]
        joined_at = max((time for _, time in arrivals), default=sealed_at)
        yield "Joined", joined_at, arrivals
        yield "Complete", max(joined_at, sealed_at), ()
