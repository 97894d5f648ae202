"""The rules for restarting, which the operator, `rallypoint run` and restarts in place share."""

import pytest

from rallypoint_contracts import wire
from rallypoint_contracts.restart_policy import (
    FailureAction,
    FailureRule,
    Mishap,
    RestartPolicy,
    Tally,
    judge,
)

FAIL, RESTART, UNCOUNTED = FailureAction
EXIT_42 = Mishap("WorkerFailed", "Crashed", 42)
OOM = Mishap("WorkerFailed", "OOMKilled", 137)
CUDA = Mishap("WorkerFailed", "Crashed", 1, "torch.OutOfMemoryError", "Tried to allocate 20 MiB")
LOST = Mishap("PodLost", "Disrupted")
EVICTED = Mishap("Disruption", "Disrupted", 42, "ValueError")


def rulings(policy, *mishaps):
    tally, found = Tally(), []
    for mishap in mishaps:
        found.append(judge(policy, tally, mishap))
        tally = found[-1].tally
    return found


def test_without_rules_every_failure_counts_but_an_eviction():
    found = rulings(RestartPolicy(2), EXIT_42, EVICTED, LOST, EVICTED, OOM)
    assert [(one.restart, one.tally.restarts, one.delay) for one in found] == [
        *[(True, count, 0) for count in (1, 1, 2, 2)],
        (False, 2, 0),
    ]
    assert (found[-1].reason, found[-1].why) == ("", "after 2 restarts")


@pytest.mark.parametrize(
    ("lists", "matched"),
    [
        ({}, [EXIT_42, OOM, CUDA, LOST]),
        ({"exit_codes": (42, 137)}, [EXIT_42, OOM]),
        ({"reasons": ("OOMKilled", "PodLost")}, [OOM, LOST]),
        ({"reasons": ("Disruption",)}, [EVICTED]),
        ({"exceptions": ("torch.cuda.OutOfMemoryError", "ValueError")}, [CUDA]),
        ({"exceptions": ("MemoryError",)}, []),
        ({"exit_codes": (1, 137), "reasons": ("Crashed",)}, [CUDA]),
    ],
)
def test_rule_matches_when_all_its_lists_do(lists, matched):
    rule = FailureRule(FAIL, **lists)
    assert list(filter(rule.matches, [EXIT_42, OOM, CUDA, LOST, EVICTED])) == matched


def test_first_rule_that_matches_decides():
    rules = FailureRule(UNCOUNTED, (42,)), FailureRule(RESTART, (42, 137)), FailureRule(FAIL, name="rest")
    found = rulings(RestartPolicy(1, rules), EXIT_42, OOM, EXIT_42, CUDA)
    assert [(one.restart, one.tally.restarts) for one in found] == [
        (True, 0),
        (True, 1),
        (True, 1),
        (False, 1),
    ]
    assert (found[-1].reason, found[-1].why) == ("FailurePolicy", "rule rest fails the job")


def test_back_off_doubles_to_its_limit_and_a_healthy_stretch_resets_it_and_the_count():
    policy = RestartPolicy(4, backoff_seconds=10, max_backoff_seconds=50, reset_after_seconds=3600)
    almost, healthy = (Mishap("PodLost", healthy_seconds=seconds) for seconds in (3599, 3600))
    found = rulings(policy, OOM, OOM, EVICTED, OOM, almost, healthy)
    assert [one.delay for one in found] == [10, 20, 0, 40, 50, 10]
    assert [one.tally.restarts for one in found] == [1, 2, 2, 3, 4, 1]


def test_same_error_twice_fails_the_job_whatever_its_numbers():
    policy = RestartPolicy(9, same_failure_limit=2)
    other = Mishap("WorkerFailed", "Crashed", 1, "OutOfMemoryError", "in the loader")
    again = Mishap("WorkerFailed", "Crashed", None, "OutOfMemoryError", "Tried to allocate 512 MiB")
    found = rulings(policy, CUDA, other, CUDA, LOST, LOST, again)
    assert [one.restart for one in found] == [True] * 5 + [False]
    assert found[-1].reason == "RepeatedFailure"
    exempt = RestartPolicy(9, (FailureRule(UNCOUNTED, (42,)),), same_failure_limit=2)
    assert all(one.restart for one in rulings(exempt, EXIT_42, EXIT_42, EXIT_42))


def test_policy_crosses_the_wire():
    policy = RestartPolicy(3, (FailureRule(FAIL, (42,), ("Crashed",), ("E",), "name"),), 1, 2, 3, 4)
    assert wire.decode(wire.encode(policy), RestartPolicy, "the policy") == policy
