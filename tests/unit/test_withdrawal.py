"""Workers that hold their GPUs and cannot start are taken back, at no cost in restarts."""

import pytest

from rallypoint_operator.diagnosis import Worker
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.gang.observed import Observed, Pod, ShardSet, WorkerJob
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.validation import parse_job
from support.specs import document, role

LAUNCH = 1_000_000
PENDING = {"phase": "Pending", "attempt": 0, "launchTime": timestamp(LAUNCH), "startTime": timestamp(LAUNCH)}
SET = ShardSet(
    kind="StatefulSet",
    name="store",
    uid="set",
    component="shard",
    attempt=0,
    replicas=1,
    image="",
    tuned=False,
)
REFUSED = {"set": "exceeded quota: team"}


def job(name="worker", **fields):
    return WorkerJob(
        kind="Job", name=name, uid=name, component="worker", attempt=0, role=name, pods=1, **fields
    )


def pod(owner="worker", started=None, **fields):
    state = Worker(f"{owner}-0", owner, 0, "node", created=LAUNCH, started=started)
    return Pod(
        kind="Pod",
        name=state.name,
        uid=state.name,
        component="",
        attempt=0,
        owner_uid=owner,
        state=state,
        **fields,
    )


def plan(observed, after, status=PENDING, **spec):
    described = parse_job(document(**(spec or {"nodes": 1}), maxRestarts=0))
    return decide(Facts(described, status, observed, LAUNCH + after))


@pytest.mark.parametrize(("rejections", "patience"), [(REFUSED, 15), ({}, 300)])
def test_workers_go_and_come_back_after_the_store(rejections, patience):
    stuck = Observed([job()], [pod()], SET, pod_rejections=rejections)
    assert plan(stuck, patience - 1).status["attempt"] == 0
    status = plan(stuck, patience).status
    assert (status["reason"], status["attempt"], status["restarts"]) == ("WaitingForStore", 1, 0)
    leaving = plan(stuck, patience, status)
    assert leaving.delete == [job()]

    waiting = plan(Observed(shard_set=SET, pod_rejections=rejections), 1000, leaving.status)
    assert (waiting.status["phase"], waiting.store, waiting.launch) == ("Pending", "provide", False)
    assert plan(Observed(shard_set=SET, shards=[pod("set", ready=True)]), 1001, waiting.status).launch


def test_workers_that_have_started_are_never_taken_for_want_of_a_store():
    observed = Observed([job()], [pod(started=LAUNCH + 1, running=True)], SET, pod_rejections=REFUSED)
    for phase in "Pending", "Running":
        assert plan(observed, 500, PENDING | {"phase": phase}).status["attempt"] == 0


def test_time_in_a_queue_is_not_time_without_a_store():
    queued = plan(Observed([job(held=True)]), 5).status
    assert plan(Observed([job()], [], SET, pod_rejections=REFUSED), 1000, queued).status["attempt"] == 0


def test_half_an_admitted_gang_gets_a_store_and_later_gives_its_quota_back():
    roles, observed = [role("a"), role("b")], Observed([job("a"), job("b", held=True)], [pod("a")])
    early = plan(observed, 299, roles=roles)
    assert (early.status["reason"], early.store) == ("Queued", "provide")
    status = plan(observed, 300, roles=roles).status
    assert (status["reason"], status["attempt"], status["restarts"]) == ("Requeued", 1, 0)
    all_held = Observed([job("a", held=True), job("b", held=True)], [pod("a", deleting=True)])
    assert plan(all_held, 300, roles=roles).status["reason"] == "Queued"
