"""A job's life through failures, shortages and stops, one decision after another."""

from dataclasses import replace

import pytest

from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.diagnosis import Cause, Exit, Worker
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.gang.conditions import is_true
from rallypoint_operator.gang.observed import Observed, Pod, WorkerJob
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.validation import parse_job
from support.observed import SHARD_SET
from support.rosters import T0, join, roster
from support.specs import document

LOST_PEER = "RuntimeError: Connection closed by peer"
LOST_STORE = "DistStoreError: rallypoint: timed out while the store is out of reach"
NO_ROOM = {"host": None, "scheduled": None, "started": None, "obstacle": Cause.UNSCHEDULABLE, "detail": "0/9"}


def child(name, owner, state, attempt=0, **fields):
    return Pod(
        kind="Pod", name=name, uid=name, component="", attempt=attempt, owner_uid=owner, state=state, **fields
    )


class Story:
    """A job of two pods, with a clock that the test moves."""

    def __init__(self, name="job", **spec):
        self.name, self.spec, self.status, self.now = name, spec, {}, T0
        self.shard = child("store-0", "set", Worker("store-0", "", 0), ready=True)
        self.launch()

    def step(self, *pods, after=0, jobs=True, joined=False):
        self.now += after
        indexed = WorkerJob(
            kind="Job",
            name="job",
            uid="job",
            component="worker",
            attempt=self.launched,
            role="worker",
            pods=2,
        )
        shard_set = None if self.status.get("phase") == "Suspended" else SHARD_SET
        observed = Observed([indexed] if jobs else [], list(pods), shard_set, [self.shard])
        sealed = join(2, sealed_at=self.now)
        reports = StoreReports(
            roster=roster([0, 1], joins=[sealed], attempt=self.launched) if joined else None
        )
        job = parse_job(document(self.name, **self.spec))
        self.plan = decide(Facts(job, self.status, observed, self.now, reports))
        self.status = self.plan.status
        return self.status

    def launch(self):
        """Returns how long the job waited first."""
        self.launched, before = self.status.get("attempt", 0), self.now
        self.step(jobs=False)
        while not self.plan.launch:
            self.step(jobs=False, after=self.plan.wake_after)
        self.launched_at = self.now
        self.step()
        return self.now - before

    def pod(self, index, **state):
        times = dict.fromkeys(["created", "scheduled", "started"], self.launched_at)
        name = f"job-{self.launched}-{index}"
        worker = Worker(name, "worker", index, **{"host": f"gpu-{index}", **times, **state})
        return child(name, "job", worker, self.launched, ended=worker.failed)

    def run(self, after=5):
        assert self.step(self.pod(0), self.pod(1), after=after, joined=True)["phase"] == "Running"

    def crash(self, code, after=1):
        """Rank 1 exits with this code, and takes rank 0 with it."""
        at = self.now + after
        victim = self.pod(0, failure=Exit(at, 1, last_words=LOST_PEER))
        return self.step(victim, self.pod(1, failure=Exit(at, code)), after=after)


def rules(*given, **policy):
    return {"failurePolicy": {"rules": list(given), **policy}}


def test_a_rule_sees_the_culprits_exit_code_and_not_a_victims():
    story = Story(**rules({"action": "FailJob", "onExitCodes": [1, 42]}))
    assert story.plan.patch, "the logs must be kept from the first attempt on"
    assert story.crash(3)["phase"] == "Restarting"
    story.launch()
    story.step(story.pod(0, failure=Exit(story.now, 1, last_words=LOST_PEER)), story.pod(1), after=60)
    assert (story.status["phase"], story.status["firstFailure"]["reason"]) == ("Restarting", "LostPeer")
    story.launch()
    status = story.crash(42)
    assert (status["phase"], status["reason"], status["restarts"]) == ("Failed", "FailurePolicy", 2)
    assert status["message"].endswith("(failurePolicy.rules[0] fails the job)")


def test_uncounted_restarts_back_off_and_the_history_stays_short():
    free = {"action": "RestartAndIgnoreMaxRestarts", "onReasons": ["Crashed"]}
    story = Story(maxRestarts=0, **rules(free, backoffSeconds=10, maxBackoffSeconds=50))
    waits = []
    for _ in range(12):
        story.crash(3)
        waits.append(story.launch())
    assert waits == [10, 20, 40, *[50] * 9]
    assert (story.status["restarts"], story.status["restartsByCause"]) == (0, {"WorkerFailed": 12})
    assert [entry["attempt"] for entry in story.status["history"]] == list(range(2, 12))


def test_resuming_cuts_a_back_off_short():
    story = Story(**rules(backoffSeconds=500))
    story.crash(3)
    for suspend in True, False:
        story.spec["suspend"] = suspend
        story.step(jobs=False)
    assert story.launch() == 0


@pytest.mark.parametrize(("healthy", "phase"), [(99, "Failed"), (100, "Restarting")])
def test_a_healthy_stretch_after_init_clears_the_count(healthy, phase):
    story = Story(maxRestarts=1, **rules(resetAfterSeconds=100))
    story.crash(3)
    story.launch()
    story.run(after=500)
    assert story.crash(3, after=healthy)["phase"] == phase


def test_the_same_error_twice_stops_the_job():
    story = Story(maxRestarts=9, **rules(sameFailureLimit=2))
    for code in 3, 4:
        assert story.crash(code)["phase"] == "Restarting"
        story.launch()
    assert story.crash(4)["reason"] == "RepeatedFailure"


def test_history_and_metrics_tell_where_the_time_went():
    story = Story()
    story.run(after=10)
    story.crash(3, after=60)
    story.now += 5
    story.launch()
    story.run(after=15)
    ended = {"attempt": 0, "time": timestamp(T0 + 70), "cause": "WorkerFailed", "reason": "Crashed"}
    assert story.status["history"] == [ended | {"rank": 1, "node": "gpu-1", "lostSeconds": 20}]
    story.spec["suspend"] = True
    story.step(jobs=False, after=30)

    metrics = JobMetrics(lambda: T0 + 9999)
    metrics.record("ml", "job", story.status)
    found = {family.name: [one.value for one in family.samples] for family in metrics.collect()}
    assert found["rallypoint_job_activity_seconds"] == [10, 90, 20]
    assert found["rallypoint_job_goodput_ratio"] == [0.75]


def starve(story):
    half = story.pod(0), story.pod(1, **NO_ROOM)
    assert story.step(*half, after=599)["attempt"] == story.launched
    return story.step(*half, after=1)


def test_half_a_gang_gives_way_for_ever_longer_and_uses_no_restart():
    story = Story(maxRestarts=0)
    for longest in 30, 60, 120, 240, 480, 600, 600:
        status = starve(story)
        assert (status["reason"], status["restarts"]) == ("WaitingForCapacity", 0)
        assert "only 1 of 2 pods got a node (0/9)" in status["message"]
        story.step()
        assert story.plan.delete
        assert longest / 2 - 1 <= story.launch() <= longest


def test_jobs_that_starve_each_other_come_back_at_different_times():
    assert len({epoch(starve(Story(f"job-{number}"))["nextAttemptTime"]) for number in range(8)}) > 3


def test_a_gang_that_holds_nothing_keeps_its_place_with_the_scheduler():
    story = Story()
    assert story.step(story.pod(0, **NO_ROOM), story.pod(1, **NO_ROOM), after=10**6)["attempt"] == 0


@pytest.mark.parametrize(
    ("words", "restarts"), [("DistStoreError: timed out", 0), ("ValueError: no data", 1)]
)
def test_a_rank_that_tires_of_waiting_is_a_shortage_although_its_exit_makes_room(words, restarts):
    story = Story()
    tired = story.pod(0, failure=Exit(T0 + 60, 1, last_words=words))
    status = story.step(tired, story.pod(1, scheduled=T0 + 62, started=None), after=70)
    assert (status["attempt"], status["restarts"]) == (1, restarts)


def test_a_kubelet_without_room_is_a_shortage():
    story = Story(maxRestarts=0)
    refused = story.pod(1, started=None, failure=Exit(T0, None, Cause.DISRUPTED, "OutOfnvidia.com/gpu: full"))
    assert story.step(story.pod(0), refused, after=1)["reason"] == "WaitingForCapacity"


def test_the_start_deadline_counts_only_an_unbroken_failure_to_start():
    story = Story(startDeadlineSeconds=100)
    pulling, stuck = (
        [story.pod(index, started=None, obstacle=obstacle, detail="no such image") for index in (0, 1)]
        for obstacle in (Cause.STARTING, Cause.IMAGE_PULL)
    )
    for pods, after in (pulling, 5000), (stuck, 1), (stuck, 99), (pulling, 1), (stuck, 1), (stuck, 99):
        assert story.step(*pods, after=after)["phase"] == "Pending"
    status = story.step(*stuck, after=1)
    assert (status["phase"], status["reason"]) == ("Failed", "StartDeadlineExceeded")
    assert "no such image" in status["message"]


@pytest.mark.parametrize("came_meanwhile", [False, True])
def test_a_rank_that_times_out_before_its_store_is_there_uses_no_restart(came_meanwhile):
    story = Story(maxRestarts=0)
    story.shard = replace(story.shard, ready=came_meanwhile, ready_changed_at=T0 + 33)
    tired = [story.pod(index, failure=Exit(T0 + 30, 1, last_words=LOST_STORE)) for index in (0, 1)]
    assert story.step(*tired, after=40)["reason"] == "WaitingForStore"
    story.shard = replace(story.shard, ready=True)
    story.launch()
    tired = [story.pod(index, failure=Exit(story.now, 1, last_words=LOST_STORE)) for index in (0, 1)]
    assert story.step(*tired, after=40)["phase"] == "Failed"


def test_workers_that_run_and_have_never_had_a_store_are_taken_back():
    story = Story(maxRestarts=0)
    story.shard = replace(story.shard, ready=False)
    waiting = [story.pod(index, obstacle=Cause.STORE_UNREACHABLE) for index in (0, 1)]
    status = story.step(*waiting, after=1)
    assert (status["phase"], status["missing"][0]["cause"]) == ("Pending", "StoreUnreachable")
    assert story.step(*waiting, after=300)["reason"] == "WaitingForStore"


def test_status_says_stopping_until_the_old_workers_are_gone():
    story = Story()
    saving = replace(story.pod(0), deleting=True)
    story.step(story.pod(0), story.pod(1, failure=Exit(T0, 3)))
    for _ in range(2):
        status = story.step(saving, jobs=False)
        assert status["message"].startswith("stopping the workers; restarting as attempt 1")
        assert (is_true(status, "Stopping"), story.plan.launch) == (True, False)
    story.spec["suspend"] = True
    status = story.step(saving, jobs=False)
    assert (status["phase"], is_true(status, "Suspended")) == ("Stopping", False)
    status = story.step(jobs=False)
    assert (status["phase"], status["message"]) == ("Suspended", "the job is suspended")
    assert (is_true(status, "Stopping"), is_true(status, "Suspended")) == (False, True)
