"""What PyTorch itself builds on a process group."""

import pytest

from support.jobs import torch_release
from support.scenarios import PROGRAMS, on_four_ranks, run_scenarios

TRAINING = f"{PROGRAMS}/training.py $TMPDIR"


def test_subgroups_forked_loaders_and_fsdp2_on_a_device_mesh(shared_shards):
    # FSDP2 averages its gradients, which the Gloo of 2.7 cannot.
    scenarios = ["subgroups", "dataloader_fork", *(["fsdp2"] if torch_release() > (2, 7) else [])]
    command = f"torchrun {TRAINING} {' '.join(scenarios)}"
    assert run_scenarios(shared_shards, command, procs=2) == on_four_ranks(*scenarios)


def test_spawned_loaders_and_a_checkpoint_process_with_its_own_port(shared_shards):
    scenarios = ["dataloader_spawn", *(["async_checkpoint"] if torch_release() >= (2, 7) else [])]
    command = f"python {TRAINING} {' '.join(scenarios)}"
    assert run_scenarios(shared_shards, command, procs=1) == {scenario: [0, 1] for scenario in scenarios}


@pytest.mark.needs_torch(2, 13)
def test_a_checkpoint_process_on_the_jobs_store_reads_no_address_from_before_a_restart(shared_shards):
    command = f"torchrun --max-restarts 1 {TRAINING} async_checkpoint crash_once"
    passed = run_scenarios(shared_shards, command, procs=1, DCP_USE_PREFIX_STORE="1")
    assert passed == {"async_checkpoint": [0, 0, 1, 1], "crash_once": [0, 1]}


@pytest.mark.needs_torch(2, 3)
def test_the_store_traffic_of_nccl(shared_shards):
    passed = run_scenarios(shared_shards, f"python {PROGRAMS}/nccl_replay.py 4", procs=4)
    assert passed == {"nccl-7": list(range(8)), "nccl-1": list(range(8))}
