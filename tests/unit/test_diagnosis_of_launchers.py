"""Launchers that find no host, wait for a name, or meet without Rallypoint."""

import pytest

from rallypoint_operator.diagnosis import Exit, diagnose
from support.rosters import T0, join, nodes, observation, roster, worker

UNRESOLVED = {"kind": "unresolved_master", "detail": "no such name", "nodes": nodes([0, 1]), "since": T0 + 10}
BYPASSED = {"kind": "bypassed", "detail": "it meets in etcd", "nodes": nodes([0, 1])}


def diagnosed(previous=None, after=15, odd=(), **fields):
    seen = observation(2, roster([0, 1], **fields), odd=odd, rendezvous_timeout=20)
    return diagnose(seen, previous.status if previous else {}, T0 + after)


def launch(expected, present):
    counts = {"expected": expected, "joined": len(present), "nodes": nodes(present)}
    return {"port": 29400, **counts, "first_at": T0 + 10, "complete_at": None}


@pytest.mark.parametrize(("expected", "advice"), [(2, "is_host"), (3, "--nnodes")])
def test_launchers_on_every_node_lack_either_a_host_or_nodes(expected, advice):
    message = diagnosed(launches=[launch(expected, [0, 1])]).status["message"]
    assert [word for word in ("is_host", "--nnodes") if word in message] == [advice]


def test_launchers_that_give_up_on_a_host_are_neither_running_nor_missing():
    error = {"kind": "timeout", "message": "nobody hosts", "rank": -1, "node": "worker-1", "at": T0 + 10}
    after = {"errors": [error | {"count": 1}], "first_arrival_at": T0 + 10}
    waiting = diagnosed(launches=[launch(2, [0, 1])])
    leaving = diagnosed(waiting, launches=[launch(2, [0])], **after)
    gone = diagnosed(leaving, **after)
    assert waiting.status["message"] == leaving.status["message"] == gone.status["message"]
    failed = diagnosed(gone, odd=[worker(1, failure=Exit(T0 + 14, 1))], **after)
    assert (failed.failure["message"], failed.failure.get("rank")) == ("nobody hosts", None)


def test_the_wait_for_a_name_falls_under_the_rendezvous_timeout_until_it_resolves():
    waiting = diagnosed(findings=[UNRESOLVED], after=29)
    assert waiting.verdict is None
    verdict = diagnosed(waiting, findings=[UNRESOLVED], after=30).verdict
    assert verdict["reason"] == "RendezvousTimeout"
    assert "does not resolve" in verdict["message"] and "no such name" in verdict["message"]
    assert diagnosed(waiting, after=300).verdict is None
    assert diagnosed(findings=[UNRESOLVED], joins=[join(2, sealed_at=T0 + 9)], after=300).verdict is None


def test_a_job_that_meets_elsewhere_runs_and_may_use_the_store_later():
    aside = diagnosed(findings=[BYPASSED], after=300)
    assert (aside.running, aside.verdict, aside.hook.holds) == (True, None, False)
    assert "stepped aside" in aside.status["message"] and "it meets in etcd" in aside.status["message"]
    later = diagnosed(aside, findings=[BYPASSED], joins=[join(2, [1])])
    assert (later.verdict, later.hook.holds) == (None, True)
