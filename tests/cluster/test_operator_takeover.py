"""Of two operators one acts, and the other takes over from one that is frozen or killed."""

import os
import signal

import pytest

from support.cluster import (
    SYSTEM_NAMESPACE,
    Namespace,
    active_operator,
    djob,
    eventually,
    operator_pods,
    operator_process,
)

pytestmark = pytest.mark.disruptive
SYSTEM = Namespace(SYSTEM_NAMESPACE)
CRASHES_ONCE = "join()\nif ATTEMPT == 0: pause(); raise SystemExit(1)"


def log_since_its_term(operator):
    return SYSTEM.logs(operator, "operator").rpartition("this operator is the active one")[2]


@pytest.mark.parametrize("mishap", [signal.SIGSTOP, pytest.param(signal.SIGKILL, marks=pytest.mark.full)])
def test_a_restart_is_neither_lost_nor_doubled(own_cluster, new_namespace, mishap):
    namespace = new_namespace()
    namespace.apply(djob("restarted", CRASHES_ONCE, failurePolicy={"backoffSeconds": 8}))
    job = namespace.job("restarted")
    job.wait_for_logs("paused", pods=1)
    eventually(lambda: len(operator_pods()) == 2, "two operators")
    first = active_operator()
    process = operator_process(first)
    job.proceed()
    job.wait(phase="Restarting")
    os.kill(process, mishap)
    try:
        job.wait(phase="Succeeded", attempt=1, restarts=1)
    finally:
        if mishap == signal.SIGSTOP:
            os.kill(process, signal.SIGCONT)
    if mishap == signal.SIGSTOP:  # a killed one may be back before its Lease is over, under the same name
        assert active_operator() != first
        eventually(lambda: "standing by" in log_since_its_term(first), "it to stand by")
    assert [one["metadata"]["name"] for one in job.children("Job")] == ["restarted-1"]
    assert [event["reason"] for event in job.events()].count("Restarting") == 1
