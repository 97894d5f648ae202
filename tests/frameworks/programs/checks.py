"""What the programs in this folder share."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.append(str(Path(__file__).parents[2] / "launch/programs"))
import calm_exit  # noqa: F401


def passed(scenario):
    os.write(1, f"PASSED {scenario} {dist.get_rank()}\n".encode())


def everyones(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def assert_same_everywhere(tensor):
    assert all(torch.equal(other, tensor) for other in everyones(tensor))


def samples():
    """The same 16 on every rank."""
    inputs = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
    return torch.utils.data.TensorDataset(inputs, inputs.sum(dim=1, keepdim=True))
