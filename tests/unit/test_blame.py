"""The first failure among endings that real jobs on this CPU cannot show, or only by chance."""

import itertools
from dataclasses import replace

import pytest

from rallypoint_contracts.blame import first_failure, with_words
from rallypoint_contracts.roster import MAX_ITEMS
from rallypoint_operator.diagnosis import Exit, diagnose
from rallypoint_registrar.endings import EndingLog
from support.rosters import T0, join, observation, roster, worker

WATCHDOG = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)"
GLOO_TIMEOUT = "RuntimeError: Timed out waiting 1800000ms for recv operation to complete"


def rank(number, at, how, **more):
    return {"node": f"worker-{number}", "pid": 9, "rank": number, "at": T0 + at, "how": how, **more}


def lost_peer(number, at):
    return rank(number, at, "raised", excuse="peer", text="RuntimeError: Connection closed by peer")


def timed_out(number, at):
    return rank(number, at, "raised", excuse="timeout", text=GLOO_TIMEOUT)


def aborted(number, at):
    return rank(number, at, "vanished", watchdog=True, code=134)


def command(number, at, code, words=""):
    return with_words({"node": f"worker-{number}", "at": T0 + at, "how": "exited", "code": code}, words)


def stall(number, at, **until):
    return {
        "node": f"worker-{number}",
        "rank": number,
        "at": T0 + at,
        "how": "awaited",
        "watched": True,
        **until,
    }


# The endings, the commands' exits, and the rank at fault.
CASES = {
    "only victims": ([lost_peer(0, 1), lost_peer(1, 2)], [command(0, 3, 1)], None),
    "the watchdog": ([aborted(0, 1), aborted(1, 2)], [command(0, 3, 1)], None),
    "the watchdog, with no launcher": ([rank(0, 1, "vanished", watchdog=True)], [command(0, 1, 134)], None),
    "the watchdog's words": ([rank(0, 1, "vanished")], [command(0, 1, 134, WATCHDOG)], None),
    "a GPU's fault in the watchdog": (
        [aborted(0, 1), aborted(1, 600)], [command(0, 2, 1, "CUDA error: uncorrectable ECC error")], 0,
    ),
    "an abort without NCCL": ([rank(0, 1, "vanished", code=134), lost_peer(1, 2)], [], 0),
    "left early under NCCL": ([rank(2, 1, "exited", code=0), aborted(0, 600)], [], 2),
    "left early, long before Gloo timed out": ([rank(2, 1, "exited", code=0), timed_out(0, 600)], [], None),
    "left after the victim": ([lost_peer(0, 1), rank(2, 1.2, "exited", code=0)], [], None),
    "finished before another crashed": ([rank(2, 1, "exited"), rank(0, 5, "raised"), lost_peer(1, 6)], [], 0),
    "os._exit(0)": ([rank(2, 1, "vanished"), rank(0, 5, "raised")], [command(2, 1, 0)], 0),
    "os._exit(0) under torchrun": ([rank(2, 1, "vanished", code=0), rank(0, 5, "raised")], [], 0),
    "os._exit(0) in a forked rank": ([rank(2, 1, "vanished"), rank(0, 5, "raised"), lost_peer(1, 6)], [], 0),
    "os._exit(0) too soon": ([rank(2, 1, "vanished", code=0), lost_peer(0, 2)], [], 2),
    "stopped by torchrun": ([timed_out(0, 1), rank(1, 1.1, "vanished", excuse="stopped")], [], None),
    "stopped by another launcher": ([timed_out(0, 1), rank(1, 1.1, "vanished")], [], None),
    "terminated after a victim": ([lost_peer(0, 1), rank(1, 9, "vanished", code=143)], [], None),
    "terminated as PID 1": ([lost_peer(0, 1), rank(1, 9, "vanished", code=15)], [], None),
    "noticed late": ([lost_peer(0, 1), rank(1, 1.5, "vanished")], [], 1),
    "slow to raise": ([lost_peer(0, 1), rank(1, 20, "raised")], [], 1),
    "an effect of the timeout": ([timed_out(0, 1), rank(1, 20, "raised")], [], None),
    "a stall": ([stall(2, 10), aborted(0, 600), aborted(2, 600)], [], 2),
    "a stall that was over": ([stall(2, 10, until=T0 + 60), aborted(0, 600)], [], None),
    "a stall after the timeout": ([timed_out(0, 1), stall(0, 9)], [], None),
    "a stall, and then a crash": ([stall(2, 10), rank(1, 20, "raised"), lost_peer(0, 21)], [], 1),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_names_the_cause_or_nobody_in_whatever_order_word_comes(case):
    endings, exits, expected = CASES[case]
    for order in itertools.permutations(endings):
        culprit = first_failure(order, exits).culprit
        assert (culprit and culprit["rank"]) == expected


def test_ranks_that_are_killed_with_their_container_are_not_told_apart():
    endings = [rank(number, 1 + number / 100, "vanished") | {"node": "worker-0"} for number in range(4)]
    culprit = first_failure([*endings, lost_peer(5, 1.5)], [command(0, 2, 137)]).culprit
    assert (culprit["node"], culprit["code"], "rank" in culprit) == ("worker-0", 137, False)


@pytest.mark.parametrize(("seconds", "counts"), [(3, True), (300, False)])
def test_an_exception_before_init_counts_only_if_its_command_then_ends(seconds, counts):
    raised = {"node": "worker-0", "at": T0, "how": "raised", "text": "ImportError: apex"}
    for shell in [], [rank(0, seconds, "vanished", code=1)]:
        assert ("text" in first_failure([raised, *shell], [command(0, seconds, 1)]).culprit) == counts


def failure_of(endings, odd, before=None, nodes=4):
    seen = roster(range(nodes), joins=[join(nodes, sealed_at=T0)]) | {"endings": endings}
    return diagnose(observation(nodes, seen, odd=odd), before.status if before else {}, T0 + 15)


def test_a_victim_whose_word_comes_after_its_exit_is_cleared():
    failed = [worker(0, failure=Exit(T0 + 12, 1))]
    hasty = failure_of([], failed)
    assert not hasty.settled
    failure = failure_of([lost_peer(0, 11)], failed, hasty).failure
    assert (failure["reason"], failure.keys() & {"rank", "pod", "node", "exitCode"}) == ("LostPeer", set())
    assert failure["message"].startswith("nothing singles a rank out as the cause")


@pytest.mark.parametrize(
    ("joins", "code"), [([join(2, sealed_at=T0)], 3), ([], 1)], ids=["after init", "early"]
)
def test_an_exit_that_overtakes_its_exception_is_not_settled(joins, code):
    """Restarts wait on this too, and a rule with onExceptions needs the exception."""
    raised = {"node": "worker-0", "at": T0 + 11, "how": "raised", "code": code, "text": "KeyError: 1"}
    failed = [worker(0, failure=Exit(T0 + 12, code))]
    for endings in [], [raised]:
        seen = observation(2, roster([], joins=joins) | {"endings": endings}, odd=failed)
        assert diagnose(seen, {}, T0 + 12).settled == bool(endings)


def test_no_crowd_of_victims_hides_the_cause_or_becomes_one():
    log, count = EndingLog(), 500
    log.add([aborted(number, 1 + number / count) for number in range(count)])
    failed = [worker(number, failure=Exit(T0 + 2, 1)) for number in range(count)]
    assert failure_of(log.listed(None), failed, nodes=count).failure["reason"] == "LostPeer"
    log.add([rank(count - 1, 2.5, "vanished", code=139, watchdog=True)])
    failed[-1] = replace(failed[-1], failure=Exit(T0 + 3, 1))
    assert len(log.listed(None)) <= 2 * MAX_ITEMS
    assert failure_of(log.listed(None), failed, nodes=count).failure["rank"] == count - 1


def test_the_kernels_kill_for_memory_is_told_from_any_other():
    failure = failure_of(
        [rank(1, 1, "vanished", code=137, oom=True)], [worker(1, failure=Exit(T0 + 2, 1))]
    ).failure
    assert (failure["reason"], failure["exitCode"], failure["rank"]) == ("OOMKilled", 137, 1)
