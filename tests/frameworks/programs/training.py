"""What training scripts build on a process group. Usage: training.py FOLDER SCENARIO..."""

import copy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from checks import everyones, passed, samples
from torch.utils.data import DataLoader, DistributedSampler

# PyTorch 2.7 deadlocks if Gloo's thread frees a tensor while its group is destroyed.
KEPT = []


def sum_of_ranks(group=None):
    total = torch.tensor([dist.get_rank()])
    KEPT.append(total)
    dist.all_reduce(total, group=group)
    return total.item()


def subgroups():
    everyone = range(dist.get_world_size())
    for members in (everyone[::2], everyone[1::2], everyone[1:], everyone[::2]):
        group = dist.new_group(list(members))
        if dist.get_rank() in members:
            assert sum_of_ranks(group) == sum(members)
            dist.barrier(group)
            dist.destroy_process_group(group)


def fsdp2():
    """One step on a mesh that replicates across nodes and shards within them equals one step on all data."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    reference = copy.deepcopy(model)
    world_size = dist.get_world_size()
    mesh = init_device_mesh("cpu", (2, world_size // 2), mesh_dim_names=("replicate", "shard"))
    fully_shard(model, mesh=mesh)
    inputs, targets = samples().tensors
    for network, share in ((model, slice(dist.get_rank(), None, world_size)), (reference, slice(None))):
        torch.nn.functional.mse_loss(network(inputs[share]), targets[share]).backward()
        torch.optim.SGD(network.parameters(), lr=0.1).step()
    for sharded, whole in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(sharded.full_tensor(), whole)


def load_with_workers(start_method, epochs):
    """Workers come and go while their parent keeps its seat and its connection to the store."""
    indices = range(16)
    sampler = DistributedSampler(indices)
    loader = DataLoader(indices, sampler=sampler, num_workers=1, multiprocessing_context=start_method)
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        seen = [batch.item() for batch in loader]
        assert sorted(index for share in everyones(seen) for index in share) == list(indices)
    assert sum_of_ranks(dist.new_group()) == sum(range(dist.get_world_size()))


def dataloader_fork():
    load_with_workers("fork", epochs=2)


def dataloader_spawn():
    load_with_workers("spawn", epochs=1)


def async_checkpoint():
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

    rank, folder = dist.get_rank(), Path(sys.argv[1])
    for step in range(2):
        state = {f"rank{rank}": torch.full((4,), 10.0 * step + rank)}
        dcp.async_save(
            state, checkpoint_id=folder / str(step), async_checkpointer_type=AsyncCheckpointerType.PROCESS
        ).result()
        neighbour = (rank + 1) % dist.get_world_size()
        dist.barrier()
        loaded = {f"rank{neighbour}": torch.zeros(4)}
        dcp.load(loaded, checkpoint_id=folder / str(step))
        assert loaded[f"rank{neighbour}"].tolist() == [10.0 * step + neighbour] * 4


def crash_once():
    """Makes the launchers restart every worker, once."""
    marker = Path(sys.argv[1], f"crashed-{dist.get_rank()}")
    if not marker.exists():
        marker.touch()
        dist.barrier()
        sys.exit("crashing on purpose")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for scenario in sys.argv[2:]:
        globals()[scenario]()
        passed(scenario)
    dist.barrier()
    dist.destroy_process_group()
