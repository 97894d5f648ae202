"""The operator's metrics: a view of each job's status, so a job's series go when the job is forgotten."""

import time
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rallypoint_contracts.stalls import ProgressReport
from rallypoint_contracts.status import STOPPED, JobActivity, JobStatus, Phase, RestartCause
from rallypoint_operator.diagnosis.text import epoch
from rallypoint_operator.gang.history import seconds_by_activity

# The names that Prometheus gives to a pod's namespace and to its label rallypoint.dev/job, so that one
# selector finds a job's series on the operator, its shards and its sidecars.
JOB_LABELS = ("namespace", "rallypoint_dev_job")

_GAUGES = {
    "ranks": ("Ranks that are expected, have joined, or are missing.", "state"),
    "missing_ranks": ("Missing ranks, by cause.", "cause"),
    "phase_seconds": ("How long the job has been in its present phase.", "phase"),
    "stage_seconds": ("Time from the attempt's beginning until every pod had passed a stage.", "stage"),
    "findings": ("Pods in which the hook found trouble.", "kind"),
    "long_waits": ("Keys that ranks have long been waiting for, counted up to 5.",),
    "store_ready": ("Whether every shard of an unfinished job is ready.",),
    "activity_seconds": ("The time that the job has spent so far, by activity.", "activity"),
    "goodput_ratio": ("The share of that time in which its ranks were past init.",),
    "seconds_since_progress": ("Time since any rank last issued a collective.",),
    "collective_rate": ("Collectives, sends and receives that the average rank issues in a second.",),
    "stalled": ("Whether some ranks wait and none moves.",),
    "stragglers": ("Ranks that are reported as slow.",),
    "straggler_wait_ratio": ("The share of their time that the others spend waiting for a slow rank.",),
}


class JobMetrics(Collector):
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._jobs: dict[tuple[str, str], tuple[JobStatus, ProgressReport | None]] = {}

    def record(
        self, namespace: str, name: str, status: JobStatus, progress: ProgressReport | None = None
    ) -> None:
        self._jobs[namespace, name] = status, progress

    def forget(self, namespace: str, name: str) -> None:
        self._jobs.pop((namespace, name), None)

    def clear(self) -> None:
        self._jobs.clear()

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"rallypoint_job_{name}", meaning, labels=[*JOB_LABELS, *labels])
            for name, (meaning, *labels) in _GAUGES.items()
        }
        restarts = CounterMetricFamily(
            "rallypoint_job_restarts", "Restarts of the whole gang.", labels=[*JOB_LABELS, "cause"]
        )
        for identity, (status, progress) in list(self._jobs.items()):
            try:
                samples = [*_samples(status, self._clock()), *_progress_samples(status, progress)]
            except (
                KeyError
            ):  # the CRD requires no field, and one edited status must not cost every job its series
                continue
            for name, labels, value in samples:
                gauges[name].add_metric([*identity, *labels], value)
            # Every cause, even at 0: Prometheus misses a counter's rise from nothing to 1.
            for cause in RestartCause:
                restarts.add_metric([*identity, cause], status.get("restartsByCause", {}).get(cause, 0))
        yield from gauges.values()
        yield restarts


def _samples(status: JobStatus, now: float) -> Iterator[tuple[str, list[str], float]]:
    phase = status["phase"]
    yield "phase_seconds", [phase], max(0, now - epoch(status["phaseTime"]))
    for entry in status.get("timeline", [])[-1:]:
        yield from (("stage_seconds", [stage["name"]], stage["seconds"]) for stage in entry["stages"])
    if "timeSpent" in status:
        spent = seconds_by_activity(status, now)
        yield from (("activity_seconds", [activity], seconds) for activity, seconds in spent.items())
        yield "goodput_ratio", [], spent[JobActivity.TRAINING] / (sum(spent.values()) or 1)
    # Nobody waits for the ranks of a job that is over, so they must not count as missing.
    if phase in STOPPED:
        return
    if ranks := status.get("ranks"):
        yield "ranks", ["expected"], ranks["expected"]
    if ranks and "joined" in ranks:
        yield "ranks", ["joined"], ranks["joined"]
        yield "ranks", ["missing"], ranks["expected"] - ranks["joined"]
    yield from (("missing_ranks", [one["cause"]], one["rankCount"]) for one in status.get("missing", ()))
    yield from (("findings", [one["kind"]], one["podCount"]) for one in status.get("findings", ()))
    yield "long_waits", [], len(status.get("waits", ()))
    for condition in status.get("conditions", ()):
        if condition["type"] == "StoreReady":
            yield "store_ready", [], condition["status"] == "True"


def _progress_samples(
    status: JobStatus, progress: ProgressReport | None
) -> Iterator[tuple[str, list[str], float]]:
    """The figures come from the last report, since the status is not written as often as they change."""
    if status["phase"] != Phase.RUNNING or progress is None or progress.seconds_since_progress is None:
        return
    yield "seconds_since_progress", [], progress.seconds_since_progress
    yield "collective_rate", [], progress.collective_rate
    yield "stalled", [], "stall" in status
    yield "stragglers", [], progress.straggler is not None
    yield "straggler_wait_ratio", [], progress.straggler.others_wait if progress.straggler else 0
