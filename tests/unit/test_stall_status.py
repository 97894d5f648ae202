"""What the operator makes of shard 0's verdict on a running job."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from rallypoint.status.view import overview
from rallypoint_contracts.stalls import CodeLine, Culprit, ProgressReport, Stall, StallKind, Straggler
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.diagnosis import Exit
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.conditions import find
from rallypoint_operator.gang.observed import Observed, Pod, ShardSet, WorkerJob
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.injection import decide as injection
from rallypoint_operator.injection.scene import Member, Scene
from rallypoint_operator.injection.stall_timeout import PEERS_SECONDS
from rallypoint_operator.injection.workloads import Workload
from rallypoint_operator.lifecycle import decide as lifecycle
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.model import Store
from rallypoint_operator.spec.validation import parse_job
from support.rosters import T0, join, roster, worker
from support.specs import document

STOPPED_AT = T0 + 100
ROSTER = roster(range(3), joins=[join(3, sealed_at=T0 + 11)])
MOVING = ProgressReport(3, 3, 0.1, 20.0)
LAUNCHED = {"phase": "Pending", "attempt": 0, "launchTime": timestamp(T0), "startTime": timestamp(T0)}
SHARDS = ShardSet(
    kind="StatefulSet", name="s", uid="s", component="shard", attempt=0, replicas=1, image="", tuned=False
)


def stalled(seconds, line=88, kind=StallKind.BEHIND, rank=1):
    at = CodeLine("/src/train.py", line, "next_batch")
    culprit = Culprit(rank, f"worker-{rank}", at) if kind == StallKind.BEHIND else None
    return ProgressReport(3, 3, seconds, 0, Stall(kind, seconds, 2, culprit))


def pod(index, failure=None, **fields):
    state = worker(index, failure=failure)
    common = {"kind": "Pod", "name": state.name, "uid": state.name, "component": "worker", "attempt": 0}
    return Pod(**common, owner_uid="job", state=state, ended=bool(failure), **fields)


PODS = [pod(index) for index in range(3)]


def of_a_job(status, reports, now, pods, timeout, **spec):
    job = parse_job(document(nodes=3, stallTimeoutSeconds=timeout, **spec))
    workers = WorkerJob(
        kind="Job", name="job-0", uid="job", component="worker", attempt=0, role="worker", pods=3
    )
    return lifecycle.decide(Facts(job, status or LAUNCHED, Observed([workers], pods, SHARDS), now, reports))


def of_a_workload(status, reports, now, pods, timeout):
    members = {one.uid: Member(Store(), 1, stall_timeout=timeout) for one in pods}
    observed = Observed(workers=pods, shard_set=SHARDS)
    return injection.decide(Scene(Workload({"worker": 3}), members, observed, status, now, reports))


class Followed:
    def __init__(self, decide, timeout=None, **spec):
        self.decide, self.timeout, self.spec = decide, timeout, spec
        self.status, self.writes, self.events = {}, 0, []
        self.see(MOVING, -10)
        self.writes, self.events = 0, []

    def see(self, report, after, pods=PODS, **reports):
        reports = StoreReports(**{"roster": ROSTER, "progress": report} | reports)
        plan = self.decide(self.status, reports, STOPPED_AT + after, pods, self.timeout, **self.spec)
        self.writes += plan.status != self.status
        self.status = plan.status
        self.events += [one for one in plan.events if one.reason in ("Stalled", "Straggler")]
        return plan

    def stops(self, *arguments, **options):
        return [child.name for child, _ in self.see(*arguments, **options).patch if child.kind == "Pod"]

    @property
    def progressing(self):
        condition = find(self.status, "Progressing")
        return condition and (condition["status"], condition["reason"])


either = pytest.mark.parametrize("decide", [of_a_job, of_a_workload])


@either
def test_a_stall_is_told_once_with_pod_and_node_and_clears(decide):
    job = Followed(decide)
    healthy = job.status["message"]
    job.see(stalled(12), 12)
    words = "waiting for rank 1 (pod llama-0-1 on gpu-1) for 12 s, at train.py:88 in next_batch"
    assert job.status["message"].startswith(words)
    assert job.progressing == ("False", "Stalled")
    for second in range(13, 3600, 3):
        job.see(stalled(second, line=88 + second % 3), second + second % 2)
    assert job.writes < 25
    assert 3600 / 1.25 <= job.status["stall"]["seconds"] < 3600
    assert [event.message[: len(words)] for event in job.events] == [words]
    job.see(MOVING, 3601)
    assert (job.status["message"], job.progressing) == (healthy, ("True", "NotStalled"))
    assert not {"stall", "firstFailure"} & job.status.keys()


@either
def test_a_verdict_does_not_outlive_its_evidence(decide):
    job = Followed(decide)
    job.see(stalled(12), 12)
    job.see(None, 20)
    assert (job.progressing, "waiting" in job.status["message"]) == (("Unknown", "Unreported"), False)


@either
@pytest.mark.parametrize(
    ("report", "more"),
    [
        (stalled(59), {}),
        (stalled(70), {"progress_is_old": True}),
        (stalled(70, kind=StallKind.UNSEEN), {}),
        (stalled(500), {}),
        (ProgressReport(3, 3, 70.0), {}),
    ],
    ids=["short", "old", "unseen", "of an earlier attempt", "nobody waits"],
)
def test_no_attempt_ends_on_weak_evidence(decide, report, more):
    job = Followed(decide, timeout=60)
    assert [job.stops(report, 70, **more) for _ in range(2)] == [[], []]
    assert (job.status["phase"], job.status.get("firstFailure")) == ("Running", None)


@either
def test_a_worker_that_failed_is_the_cause_and_not_the_stall(decide):
    job = Followed(decide, timeout=60)
    job.see(stalled(70), 70, [pod(0), pod(1), pod(2, Exit(STOPPED_AT + 69, 3))])
    assert (job.status["firstFailure"]["reason"], job.status["firstFailure"]["rank"]) == ("Crashed", 2)


@pytest.mark.parametrize(("restarts", "phase"), [(1, "Restarting"), (0, "Failed")])
def test_the_timeout_ends_a_jobs_attempt(restarts, phase):
    job = Followed(of_a_job, timeout=60, maxRestarts=restarts)
    job.see(stalled(60), 60)
    assert (job.status["phase"], job.status["reason"], "stall" in job.status) == (phase, "Stalled", False)
    first = job.status["firstFailure"]
    assert [first[name] for name in ("reason", "rank", "pod", "node")] == ["Stalled", 1, "llama-0-1", "gpu-1"]
    assert first["time"] == timestamp(STOPPED_AT)


def test_the_timeout_stops_an_injected_culprit_and_later_only_those_that_still_wait():
    job = Followed(of_a_workload, timeout=60)
    assert job.stops(stalled(60), 60) == []
    assert job.stops(stalled(62), 62) == ["llama-0-1"]
    pods = [pod(0), pod(1, Exit(STOPPED_AT + 64, 137), stopped=True), pod(2)]
    assert job.stops(stalled(66, kind=StallKind.UNSEEN), 66, pods) == []
    later = 61 + PEERS_SECONDS
    assert job.stops(MOVING, later, pods) == job.stops(stalled(15), later, pods) == []
    pods[2] = replace(pods[2], state=worker(2, started=STOPPED_AT + 70))
    assert job.stops(stalled(later, kind=StallKind.UNSEEN), later, pods) == ["llama-0-0"]
    assert (job.status["firstFailure"]["reason"], job.status["firstFailure"]["rank"]) == ("Stalled", 1)
    fresh = [replace(one, state=worker(n, created=STOPPED_AT + 99)) for n, one in enumerate(PODS)]
    assert job.stops(None, 100, fresh) == []
    assert (job.status["attempt"], job.status["restartsByCause"]) == (1, {"Stalled": 1})


def test_a_stall_that_names_nobody_stops_one_injected_pod_and_blames_none():
    job = Followed(of_a_workload, timeout=60)
    assert [job.stops(stalled(at, kind=StallKind.CYCLE), at) for at in (60, 62)] == [[], ["llama-0-0"]]
    assert not {"rank", "pod"} & job.status["firstFailure"].keys()


def slow(share):
    return ProgressReport(3, 3, 0.1, 20.0, straggler=Straggler(2, "worker-2", share))


@either
def test_a_straggler_is_told_once_and_never_ends_an_attempt(decide):
    job = Followed(decide, timeout=1)
    for second in range(100):
        job.see(slow(0.23 + second % 5 / 100), second)
    assert "rank 2 (pod llama-0-2 on gpu-2) is slow: the other ranks spend 23%" in job.status["message"]
    assert (job.writes, len(job.events), job.status["phase"]) == (1, 1, "Running")
    job.see(MOVING, 101)
    assert "is slow" not in str(job.status)


@pytest.mark.parametrize(
    ("report", "line", "figures"),
    [
        (stalled(12), f"Stalled since {timestamp(STOPPED_AT)}", [12, 0, 1, 0, 0]),
        (slow(0.25), "rank 2, which costs the others 25%", [0.1, 20, 0, 1, 0.25]),
    ],
)
def test_the_command_and_the_metrics_show_it(report, line, figures):
    job, metrics, console = Followed(of_a_job), JobMetrics(), Console(file=io.StringIO(), width=300)
    job.see(report, 12)
    console.print(overview([{"kind": "DistributedJob", "namespace": "ml", "name": "llama", **job.status}]))
    assert line in " ".join(console.file.getvalue().split())
    metrics.record("ml", "llama", job.status, report)
    values = {sample.name: sample.value for family in metrics.collect() for sample in family.samples}
    names = ["seconds_since_progress", "collective_rate", "stalled", "stragglers", "straggler_wait_ratio"]
    assert [values[f"rallypoint_job_{name}"] for name in names] == figures
