"""What the programs in this folder have in common."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import calm_exit  # noqa: F401

TIMEOUT = timedelta(seconds=200)


def init(backend="gloo", **options):
    import torch.distributed as dist

    dist.init_process_group(backend, **{"timeout": TIMEOUT, **options})


# If Gloo's thread drops a tensor's last reference while its group is destroyed, PyTorch 2.7 deadlocks.
_reduced = []


def total(value=1):
    """The sum over all ranks."""
    import torch
    import torch.distributed as dist

    tensor = torch.tensor([value])
    _reduced.append(tensor)
    dist.all_reduce(tensor)
    return tensor.item()


def say(text):
    sys.stdout.write(f"{text}\n")
    sys.stdout.flush()


def finish():
    import torch.distributed as dist

    say(f"rank {dist.get_rank()} counted {total()}")
    dist.barrier()
    dist.destroy_process_group()


def await_file(name):
    """Programs run in their job's folder, where the test and other ranks can leave signs."""
    while not Path(name).exists():
        time.sleep(0.02)


def restarts():
    return int(os.environ["TORCHELASTIC_RESTART_COUNT"])
