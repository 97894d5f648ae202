"""Provokes failures on stock PyTorch, all at once, and leaves one log per rank in the given folder."""

import os
import resource
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import rpc

folder, *ports = sys.argv[1:]
# Ranks that are meant to meet get time for it. The others are meant to time out.
CASES = {
    "healthy": ([0, 1], 120),
    "healthy-rpc": ([0, 1], 120),
    "raises": ([0, 1, 2], 120),
    "leaves": ([0, 1, 2, 3], 120),
    "sleeps": ([0, 1, 2, 3], 120),
    "missing": ([0], 1),
    "no-rank-0": ([1], 1),
    "second-rank-0": ([0, 0], 3),
    "bad-interface": ([0], 120),
    "few-descriptors": ([0], 120),
}


def run(case, rank, timeout):
    world = {"raises": 3, "leaves": 4, "sleeps": 4, "bad-interface": 1, "few-descriptors": 1}.get(case, 2)
    if case == "bad-interface":
        os.environ["GLOO_SOCKET_IFNAME"] = "nowhere0"
    if case == "healthy-rpc":
        rpc.init_rpc(f"w{rank}", rank=rank, world_size=world)
        rpc.rpc_sync("w0", max, (1, 2))
        store = rpc.api._get_current_rpc_agent().store  # rank 1 still reads it after rank 0's shutdown
        rpc.shutdown()
        return store.wait(["done"]) if rank == 0 else store.set("done", "")
    if case == "few-descriptors":
        rpc.init_rpc("w0", rank=0, world_size=1)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        return rpc.rpc_sync("w0", max, (1, 2), timeout=3)
    dist.init_process_group("gloo", rank=rank, world_size=world, timeout=timedelta(seconds=timeout))
    dist.barrier()
    if case == "raises" and rank == 2:
        raise KeyError("learning_rate")
    if case == "leaves" and rank == 1:
        return None
    if case == "sleeps":
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
    if case == "sleeps" and rank == 2:
        # Until the others have given up.
        while sum(os.path.getsize(f"{folder}/sleeps.{other}.log") > 0 for other in (0, 1, 3)) < 3:
            time.sleep(0.1)
        return None
    return dist.all_reduce(torch.ones(1))


for port, (case, (ranks, timeout)) in zip(ports, CASES.items(), strict=False):
    for number, rank in enumerate(ranks):
        if os.fork() == 0:
            os.dup2(os.open(f"{folder}/{case}.{number}.log", os.O_WRONLY | os.O_CREAT), 2)
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
            os.environ.update(GLOO_SOCKET_IFNAME="lo", TP_SOCKET_IFNAME="lo")
            signal.alarm(150)
            try:
                run(case, rank, timeout)
            except Exception:
                sys.excepthook(*sys.exc_info())  # which PyTorch has made print the rank
            os._exit(0)
for ranks, _ in CASES.values():
    for _ in ranks:
        os.wait()
