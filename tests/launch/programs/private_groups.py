"""A group of its own in rank 0 before the job's, and a store of its own in every rank beside the job's."""

import os
import socket

import torch
import torch.distributed as dist
from shared import TIMEOUT, finish, init, total


def private_url():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


if os.environ["RANK"] == "0":
    init(init_method=private_url(), rank=0, world_size=1)
    assert total() == 1
    dist.destroy_process_group()
init()
store, _, _ = next(dist.rendezvous(private_url(), 0, 1, timeout=TIMEOUT))
dist.ProcessGroupGloo(store, 0, 1, TIMEOUT).allreduce([torch.ones(1)]).wait()
assert store.add("owners", 1) == 1
finish()
