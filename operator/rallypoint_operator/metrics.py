"""The operator's metrics: a view of each job's status, so a job's series go when the job is forgotten."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

# The names that Prometheus gives to a pod's namespace and to its label rallypoint.dev/job, so that one
# selector finds a job's series on the operator, its shards and its sidecars.
JOB_LABELS = ("namespace", "rallypoint_dev_job")
_FINISHED = ("Succeeded", "Failed", "Suspended")

_GAUGES = {
    "ranks": ("Ranks that are expected, have joined, or are missing.", "state"),
    "missing_ranks": ("Missing ranks, by cause.", "cause"),
    "phase_seconds": ("How long the job has been in its present phase.", "phase"),
    "stage_seconds": ("Time from the attempt's beginning until every pod had passed a stage.", "stage"),
    "findings": ("Pods in which the hook found trouble.", "kind"),
    "long_waits": ("Keys that ranks have long been waiting for, counted up to 5.",),
    "store_ready": ("Whether every shard of an unfinished job is ready.",),
}


@dataclass(frozen=True)
class _Job:
    status: Mapping[str, Any]
    phase_since: float
    restarts: Mapping[str, int]


class JobMetrics(Collector):
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._jobs: dict[tuple[str, str], _Job] = {}

    def record(
        self,
        namespace: str,
        name: str,
        status: Mapping[str, Any],
        restarts: Mapping[str, int],
        phase_since: float | None = None,
    ) -> None:
        """`restarts` has every cause, even at 0: Prometheus misses a counter's rise from nothing to 1."""
        known = self._jobs.get((namespace, name))
        if phase_since is None:
            unchanged = known and known.status.get("phase") == status.get("phase")
            phase_since = known.phase_since if known and unchanged else self._clock()
        self._jobs[namespace, name] = _Job(status, phase_since, restarts)

    def forget(self, namespace: str, name: str) -> None:
        self._jobs.pop((namespace, name), None)

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"rallypoint_job_{name}", meaning, labels=[*JOB_LABELS, *labels])
            for name, (meaning, *labels) in _GAUGES.items()
        }
        restarts = CounterMetricFamily(
            "rallypoint_job_restarts", "Restarts of the whole gang.", labels=[*JOB_LABELS, "cause"]
        )
        for identity, job in list(self._jobs.items()):
            for name, labels, value in _samples(job, self._clock()):
                gauges[name].add_metric([*identity, *labels], value)
            for cause, count in job.restarts.items():
                restarts.add_metric([*identity, cause], count)
        yield from gauges.values()
        yield restarts


def _samples(job: _Job, now: float) -> Iterator[tuple[str, list[str], float]]:
    status, phase = job.status, job.status.get("phase", "Pending")
    yield "phase_seconds", [phase], max(0, now - job.phase_since)
    for entry in status.get("timeline", [])[-1:]:
        yield from (("stage_seconds", [stage["name"]], stage["seconds"]) for stage in entry["stages"])
    # Nobody waits for the ranks of a job that is over, so they must not count as missing.
    if phase in _FINISHED:
        return
    ranks = status.get("ranks", {})
    if "expected" in ranks:
        yield "ranks", ["expected"], ranks["expected"]
    if "joined" in ranks:
        yield "ranks", ["joined"], ranks["joined"]
        yield "ranks", ["missing"], ranks["expected"] - ranks["joined"]
    yield from (("missing_ranks", [one["cause"]], one["rankCount"]) for one in status.get("missing", ()))
    yield from (("findings", [one["kind"]], one["podCount"]) for one in status.get("findings", ()))
    yield "long_waits", [], len(status.get("waits", ()))
    for condition in status.get("conditions", ()):
        if condition["type"] == "StoreReady":
            yield "store_ready", [], condition["status"] == "True"
