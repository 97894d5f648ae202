"""Workers that hold their GPUs and cannot start are taken back, at no cost in restarts."""

from dataclasses import replace

import pytest

from rallypoint_operator.diagnosis import Worker
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.observed import Observed, Pod, WorkerJob
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.validation import parse_job
from support.observed import SHARD_SET
from support.specs import document, role

LAUNCH = 1_000_000
PENDING = {"phase": "Pending", "attempt": 0, "launchTime": timestamp(LAUNCH), "startTime": timestamp(LAUNCH)}
REFUSED = {"set": "exceeded quota: team"}


def job(name="worker", attempt=0, **fields):
    return WorkerJob(
        kind="Job", name=name, uid=name, component="worker", attempt=attempt, role=name, pods=1, **fields
    )


def pod(owner="worker", started=None, attempt=0, host="node", **fields):
    state = Worker(f"{owner}-0", owner, 0, host, created=LAUNCH, started=started)
    return Pod(
        kind="Pod",
        name=state.name,
        uid=state.name,
        component="",
        attempt=attempt,
        owner_uid=owner,
        state=state,
        **fields,
    )


def plan(observed, after, status=PENDING, **spec):
    described = parse_job(document(**(spec or {"nodes": 1}), maxRestarts=0))
    return decide(Facts(described, status, observed, LAUNCH + after))


@pytest.mark.parametrize(("rejections", "patience"), [(REFUSED, 15), ({}, 300)])
def test_workers_go_and_come_back_after_the_store(rejections, patience):
    stuck = Observed([job()], [pod()], SHARD_SET, pod_rejections=rejections)
    assert plan(stuck, patience - 1).status["attempt"] == 0
    status = plan(stuck, patience).status
    assert (status["reason"], status["attempt"], status["restarts"]) == ("WaitingForStore", 1, 0)
    leaving = plan(stuck, patience, status)
    assert leaving.delete == [job()]

    waiting = plan(Observed(shard_set=SHARD_SET, pod_rejections=rejections), 1000, leaving.status)
    assert (waiting.status["phase"], waiting.store, waiting.launch) == ("Pending", "provide", False)
    assert plan(Observed(shard_set=SHARD_SET, shards=[pod("set", ready=True)]), 1001, waiting.status).launch


def test_workers_that_have_started_are_never_taken_for_want_of_a_store():
    observed = Observed([job()], [pod(started=LAUNCH + 1, running=True)], SHARD_SET, pod_rejections=REFUSED)
    for phase in "Pending", "Running":
        assert plan(observed, 500, PENDING | {"phase": phase}).status["attempt"] == 0


def test_time_in_a_queue_is_not_time_without_a_store():
    queued = plan(Observed([job(held=True)]), 5).status
    assert plan(Observed([job()], [], SHARD_SET, pod_rejections=REFUSED), 1000, queued).status["attempt"] == 0


def test_half_an_admitted_gang_gets_a_store_and_later_gives_its_quota_back():
    roles, observed = [role("a"), role("b")], Observed([job("a"), job("b", held=True)], [pod("a")])
    early = plan(observed, 299, roles=roles)
    assert (early.status["reason"], early.store) == ("Queued", "provide")
    status = plan(observed, 300, roles=roles).status
    assert (status["reason"], status["attempt"], status["restarts"]) == ("Requeued", 1, 0)
    all_held = Observed([job("a", held=True), job("b", held=True)], [pod("a", deleting=True)])
    assert plan(all_held, 300, roles=roles).status["reason"] == "Queued"


READY = [pod("set", ready=True)]
ROLES = [role("a"), role("b")]


@pytest.mark.parametrize(("rejections", "patience"), [(REFUSED, 15), ({}, 300)])
def test_patience_counts_from_when_the_store_was_last_ready(rejections, patience):
    pulling = Observed([job()], [pod()], SHARD_SET, READY)
    blip = replace(pulling, shards=[], pod_rejections=rejections)
    status = plan(pulling, 900).status
    for after in 901, 900 + patience:
        status = plan(blip, after, status).status
        assert status["attempt"] == 0
    assert plan(blip, 901 + patience, status).status["reason"] == "WaitingForStore"


def test_workers_that_wait_for_nodes_are_taken_only_if_the_store_is_refused():
    waiting = Observed([job()], [pod(host="")], SHARD_SET, [pod("set")])
    assert plan(waiting, 900).status["attempt"] == 0
    assert plan(replace(waiting, shards=[], pod_rejections=REFUSED), 900).status["attempt"] == 1


def test_a_store_that_went_first_keeps_its_room_in_a_queue_until_a_worker_has_used_it():
    step = plan(Observed([job()], [pod()], SHARD_SET, [pod("set")]), 300)
    step = plan(Observed([], [], SHARD_SET, READY), 305, step.status)
    assert step.launch
    held = Observed([job(attempt=1, held=True)], [], SHARD_SET, READY)
    for after in 306, 5000:
        step = plan(held, after, step.status)
        assert (step.status["reason"], step.store) == ("Queued", "provide")
    step = plan(
        Observed([job(attempt=1)], [pod(attempt=1, started=LAUNCH + 5001)], SHARD_SET, READY),
        5002,
        step.status,
    )
    assert plan(held, 6000, step.status).store == "release"


def test_roles_that_never_fit_together_wait_ever_longer_to_queue_again():
    pauses = []
    for attempt in range(7):
        half = Observed([job("a", attempt), job("b", attempt, held=True)], [pod("a", attempt=attempt)])
        status = plan(half, 300, {"phase": "Pending", "attempt": attempt}, roles=ROLES).status
        assert plan(half, 300, status, roles=ROLES).delete == half.jobs
        for pause in range(0, 4000, 300):
            step = plan(Observed(), 300 + pause, status, roles=ROLES, activeDeadlineSeconds=60)
            if step.launch:
                pauses.append(pause)
                break
            status = step.status
    assert pauses == [0, 300, 900, 2100, 3600, 3600, 3600]


def test_the_deadline_runs_while_any_role_is_admitted():
    spec = {"roles": ROLES, "activeDeadlineSeconds": 60}
    queued = plan(Observed([job("a", held=True), job("b", held=True)]), 100, **spec).status
    half = Observed([job("a"), job("b", held=True)], [pod("a")])
    admitted = plan(half, 200, queued, **spec).status
    assert plan(half, 259, admitted, **spec).status["reason"] == "Queued"
    assert plan(half, 260, admitted, **spec).status["reason"] == "DeadlineExceeded"


def test_a_role_that_still_pulls_its_image_is_not_requeued():
    """With waitForPodsReady, Kueue may admit the next role only once this one has started."""
    pulling = Observed([job("a"), job("b", held=True)], [pod("a")], SHARD_SET, READY)
    status = plan(pulling, 900, roles=ROLES).status
    assert plan(replace(pulling, shards=[]), 901, status, roles=ROLES).status["attempt"] == 0
    started = replace(pulling, workers=[pod("a", started=LAUNCH + 1000)])
    assert [plan(started, after, status, roles=ROLES).status["attempt"] for after in (1299, 1300)] == [0, 1]
