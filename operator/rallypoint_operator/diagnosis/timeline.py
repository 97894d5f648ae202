"""When each stage of an attempt's start-up was finished, and who held it up.

A stage is written once, when its last worker gets there, so the status does not change with every pod.
"""

from collections.abc import Iterator, Mapping
from heapq import nlargest
from typing import NamedTuple

from rallypoint_contracts.status import STAGES, PassedStage, TimelineEntry
from rallypoint_operator.diagnosis.observation import NAMES_SHOWN, Observation
from rallypoint_operator.diagnosis.text import epoch, timestamp


class _Finished(NamedTuple):
    stage: str
    at: float
    arrivals: Mapping[str, float]


def attempt_entry(seen: Observation, known: TimelineEntry | None, now: float) -> TimelineEntry:
    entry = known or {"attempt": seen.attempt, "began": timestamp(_beginning(seen, now)), "stages": []}
    began = entry["began"]
    start = seen.began if seen.began and timestamp(seen.began) == began else epoch(began)
    stages = {stage["name"]: stage for stage in entry["stages"]}
    for finished in (*_of_store(seen, now), *_of_workers(seen), *_of_ranks(seen)):
        if finished.stage not in stages:
            stages[finished.stage] = _passed(seen, finished, start)
    return entry | {"stages": [stages[name] for name in STAGES if name in stages]}


def reached(entry: TimelineEntry, stage: str) -> bool:
    return any(one["name"] == stage for one in entry["stages"])


def _beginning(seen: Observation, now: float) -> float:
    return seen.began or min((worker.created for worker in seen.workers if worker.created), default=now)


def _passed(seen: Observation, finished: _Finished, start: float) -> PassedStage:
    def seconds(time: float) -> float:
        return round(max(0.0, time - start), 1)

    name, at, arrivals = finished
    stage: PassedStage = {"name": name, "time": timestamp(at), "seconds": seconds(at)}
    if slowest := nlargest(NAMES_SHOWN, arrivals, key=arrivals.__getitem__):
        stage["slowest"] = [
            {"pod": seen.name_of(node), "seconds": seconds(arrivals[node])} for node in slowest
        ]
    return stage


def _of_store(seen: Observation, now: float) -> Iterator[_Finished]:
    if seen.store_problem is None and (seen.roster or not seen.uses_hook):
        yield _Finished("StoreReady", (seen.roster and seen.roster["sidecars"]["first_at"]) or now, {})


def _of_workers(seen: Observation) -> Iterator[_Finished]:
    scheduled = {node: worker.scheduled for node, worker in seen.by_node.items() if worker.scheduled}
    started = {node: worker.started for node, worker in seen.by_node.items() if worker.started}
    for name, arrivals in (("Scheduled", scheduled), ("Started", started)):
        if arrivals and len(arrivals) >= seen.nodes:
            yield _Finished(name, max(arrivals.values()), arrivals)


def _of_ranks(seen: Observation) -> Iterator[_Finished]:
    if (join := seen.sealed_join) and (sealed_at := join["sealed_at"]):
        arrivals = {arrival["node"]: arrival["at"] for arrival in join["slowest"]}
        joined_at = max(arrivals.values(), default=sealed_at)
        yield _Finished("Joined", joined_at, arrivals)
        yield _Finished("Complete", max(joined_at, sealed_at), {})
