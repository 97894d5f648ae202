"""Libraries that start the ranks and the process group themselves."""

import pytest

from support.jobs import Job
from support.scenarios import PROGRAMS, on_four_ranks, run_scenarios


def test_lightning(shared_shards):
    assert run_scenarios(shared_shards, f"python {PROGRAMS}/with_lightning.py", procs=2) == on_four_ranks(
        "lightning"
    )


@pytest.mark.parametrize(
    "launcher",
    [
        # --multi_gpu selects the launcher that starts several processes on a node. It needs no GPU.
        pytest.param(
            "accelerate launch --multi_gpu --num_machines 2 --num_processes $WORLD_SIZE "
            "--machine_rank $NODE_RANK --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT",
            id="accelerate-launch",
        ),
        pytest.param("torchrun", marks=pytest.mark.full),
    ],
)
def test_accelerate(shared_shards, launcher):
    command = f"{launcher} {PROGRAMS}/with_accelerate.py"
    assert run_scenarios(shared_shards, command, procs=2) == on_four_ranks("accelerate")


def test_a_bare_accelerate_launch_on_each_node_is_told_what_it_lacks(shared_shards):
    with Job(shared_shards, nodes=2, procs=2) as job:
        job.start_all(f"accelerate launch {PROGRAMS}/with_accelerate.py")
        [error] = job.await_roster(lambda roster: roster["errors"])
    assert "--num_machines and --machine_rank" in error["message"]
