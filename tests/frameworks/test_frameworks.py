"""What people build on a process group, on two nodes with a sidecar each and two shards."""

import re
from pathlib import Path

import pytest

from support.jobs import Job, torch_release

PROGRAMS = Path(__file__).with_name("programs")
TRAINING = f"{PROGRAMS}/training.py $TMPDIR"


def run(shards, command, procs, **env):
    """For each scenario, the ranks that passed it."""
    with Job(shards, nodes=2, procs=procs) as job:
        output = job.run(command, **env)
        for sidecar in job.sidecars.values():
            assert sidecar.metric("sidecar_requests_total", op="set"), "the job went round its sidecar"
        assert job.roster()["errors"] == []
    passes = sorted(re.findall(r"PASSED (\S+) (\d+)", output))
    return {scenario: [int(rank) for name, rank in passes if name == scenario] for scenario, _ in passes}


def on_four_ranks(*scenarios):
    return {scenario: [0, 1, 2, 3] for scenario in scenarios}


@pytest.mark.old_torch
def test_subgroups_forked_loaders_and_fsdp2_on_a_device_mesh(shared_shards):
    scenarios = ["subgroups", "dataloader_fork", *(["fsdp2"] if torch_release() >= (2, 7) else [])]
    command = f"torchrun {TRAINING} {' '.join(scenarios)}"
    assert run(shared_shards, command, procs=2) == on_four_ranks(*scenarios)


def test_spawned_loaders_and_a_checkpoint_process_with_its_own_port(shared_shards):
    scenarios = ["dataloader_spawn", *(["async_checkpoint"] if torch_release() >= (2, 7) else [])]
    command = f"python {TRAINING} {' '.join(scenarios)}"
    assert run(shared_shards, command, procs=1) == {scenario: [0, 1] for scenario in scenarios}


@pytest.mark.needs_torch(2, 13)
def test_a_checkpoint_process_on_the_jobs_store_reads_no_address_from_before_a_restart(shared_shards):
    command = f"torchrun --max-restarts 1 {TRAINING} async_checkpoint crash_once"
    passed = run(shared_shards, command, procs=1, DCP_USE_PREFIX_STORE="1")
    assert passed == {"async_checkpoint": [0, 0, 1, 1], "crash_once": [0, 1]}


@pytest.mark.needs_torch(2, 3)
def test_the_store_traffic_of_nccl(shared_shards):
    passed = run(shared_shards, f"python {PROGRAMS}/nccl_replay.py 4", procs=4)
    assert passed == {"nccl-7": list(range(8)), "nccl-1": list(range(8))}


def test_lightning(shared_shards):
    assert run(shared_shards, f"python {PROGRAMS}/with_lightning.py", procs=2) == on_four_ranks("lightning")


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
    assert run(shared_shards, command, procs=2) == on_four_ranks("accelerate")
