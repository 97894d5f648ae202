"""'connect: Resource temporarily unavailable': every rank dials the leader, whose backlog is 128."""

import pytest

from rallypoint_operator.worker_env import Rpc
from support.jobs import Job
from support.rpc_groups import group, output_of_failure, results, run_on_one_host


def overflows_on_stock_pytorch(ranks):
    with Job(None, nodes=1, procs=ranks) as job:
        return "connect: Resource temporarily unavailable" in output_of_failure(job, group(ranks))


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("rounds", [1, pytest.param(5, marks=pytest.mark.full)])
def test_64_ranks_start_on_one_host(shared_shards, rounds):
    # The overflow is a race, which stock PyTorch may win. Rallypoint gets no second try.
    assert any(overflows_on_stock_pytorch(64) for _ in range(3))
    for _ in range(rounds):
        run_on_one_host(shared_shards, 64)


def test_as_many_dial_at_once_as_the_spec_allows(shared_shards):
    assert run_on_one_host(None, 8, "--hold-until 7")["dials"] == 7
    assert run_on_one_host(shared_shards, 8, "--hold-until 3", rpc=Rpc(max_concurrent_dials=3))["dials"] == 3


@pytest.mark.old_torch
def test_a_whole_window_of_dead_ranks_does_not_keep_the_rest_from_the_leader(shared_shards):
    # The time-out, after which a rank dials without its turn, is far beyond the test's patience.
    with Job(shared_shards, nodes=1, procs=8, rpc=Rpc(max_concurrent_dials=2)) as job:
        output = job.run(group(8, "--dead 2 --rpc-timeout 3600"))
    assert results(output) == [{"dead": 2, "answered": 5}]
