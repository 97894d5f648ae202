"""Fits a line with DistributedDataParallel on CPUs. Nothing in it knows about Rallypoint."""

import torch
import torch.distributed as dist
import torch.distributed.nn  # before init, or destroy_process_group leaves Gloo's threads running
from torch.nn.parallel import DistributedDataParallel

STEPS = 60
TRUE_WEIGHTS = torch.tensor([[2.0], [-3.0], [0.5], [1.0]])


def train(rank):
    torch.manual_seed(rank)  # each rank starts from other weights and sees other data
    inputs = torch.randn(256, len(TRUE_WEIGHTS))
    targets = inputs @ TRUE_WEIGHTS + 1
    model = DistributedDataParallel(torch.nn.Linear(len(TRUE_WEIGHTS), 1))
    for _ in range(STEPS):
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.2 * parameter.grad
    return loss.item(), torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    loss, weights = train(rank)
    everyones = [torch.empty_like(weights) for _ in range(world)]
    dist.all_gather(everyones, weights)
    if not all(torch.equal(weights, theirs) for theirs in everyones):
        raise SystemExit(f"rank {rank} of {world}: the ranks' weights differ")
    shown = " ".join(f"{weight:.3f}" for weight in weights.tolist())
    # One write, since torchrun's ranks share an unbuffered stdout.
    print(f"rank {rank} of {world}: loss {loss:.1e}, weights {shown}, equal on all ranks\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
