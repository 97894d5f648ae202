"""Trains with DistributedDataParallel, saves checkpoints, and resumes from the last one after a restart.

    rallypoint run --nodes 2 --max-restarts 1 -- python examples/resume.py --crash-at 25 /tmp/line.pt

It ends with the same weights however often it is restarted. Only the rehearsed faults know of Rallypoint.
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # before init, or destroy_process_group leaves Gloo's threads running
from torch.nn.parallel import DistributedDataParallel

BATCH = 240  # of all ranks together, so that fewer nodes train on the same data
TRUE_WEIGHTS = torch.tensor([[2.0], [-3.0], [0.5], [1.0]])


def batch_of(step):
    """It depends on the step alone, so a resumed run sees what an undisturbed one would."""
    inputs = torch.randn(BATCH, len(TRUE_WEIGHTS), generator=torch.Generator().manual_seed(step))
    mine = inputs[dist.get_rank() :: dist.get_world_size()]
    return mine, mine @ TRUE_WEIGHTS + 1


def save(path, step, model):
    """A rank can be killed at any moment, and a rename leaves either the old checkpoint or the new."""
    draft = path.with_suffix(".draft")
    torch.save({"step": step, "model": model.state_dict()}, draft)
    draft.replace(path)


def load(path, model):
    if not path.exists():
        return 0
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    return saved["step"]


def train(checkpoint, steps, before_step):
    torch.manual_seed(0)
    model = torch.nn.Linear(len(TRUE_WEIGHTS), 1)
    first = load(checkpoint, model)
    say(f"starts at step {first}")
    replicated = DistributedDataParallel(model)
    for step in range(first, steps):
        before_step(step)
        inputs, targets = batch_of(step)
        model.zero_grad()
        torch.nn.functional.mse_loss(replicated(inputs), targets).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        if dist.get_rank() == 0 and step % 10 == 9:
            save(checkpoint, step + 1, model)
    say(f"weights {torch.nn.utils.parameters_to_vector(model.parameters()).tolist()}")


def say(text):
    # One write, since torchrun's ranks share an unbuffered stdout.
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: {text}\n", end="")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoint", type=Path, help="a file that every node can reach")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--crash-at", type=int, help="the step at which the last rank fails, the first time")
    parser.add_argument("--hang-at", type=int, help="the step at which it hangs, the first time")
    options = parser.parse_args()

    def rehearse(step):
        first_attempt = os.environ.get("RALLYPOINT_ATTEMPT", "0") == "0"
        if first_attempt and dist.get_rank() == dist.get_world_size() - 1:
            if step == options.crash_at:
                raise RuntimeError("a rehearsed crash")
            if step == options.hang_at:
                time.sleep(3600)

    dist.init_process_group("gloo")
    train(options.checkpoint, options.steps, rehearse)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
