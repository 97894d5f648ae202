"""The last rank ends in the way that the argument names, while the others train on."""

import ctypes
import os
import signal
import sys
import threading
import time
from datetime import timedelta

way = sys.argv[1]


def end():
    print("the last words of rank", os.environ["RANK"])
    if way in ("raises", "cleans-up", "catches", "wraps", "hangs-at-exit"):
        raise ValueError("bad row\nof the private table")  # here: raises
    if way == "secret":
        raise OSError(f"{os.environ['HF_TOKEN']} was refused by https://ann:hunter2@host/x?sig=abc")
    if way == "download":
        raise ConnectionResetError(104, "Connection reset by peer")
    if way == "exits":
        sys.exit(42)  # here: exits
    if way == "segfault":
        ctypes.string_at(0)
    if way == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if way == "sleeps":
        time.sleep(3600)  # here: sleeps


if "early" in sys.argv:
    if int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1:
        end()
    time.sleep(3600)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


class Broken(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        raise KeyError("label")  # here: loader


def train():
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=120))
    if dist.get_rank() == dist.get_world_size() - 1:
        if way == "loader":
            list(torch.utils.data.DataLoader(Broken(), num_workers=1))
        if way == "hangs-at-exit":
            threading.Timer(3600, print).start()
        return end()
    if "TIMEOUT" in os.environ:  # PyTorch 1.13 cannot change it
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=float(os.environ["TIMEOUT"])), group)
    return dist.all_reduce(torch.ones(1), group=group)


def spawned(rank):
    os.environ["RANK"] = str(rank)
    train()


if "spawn" in sys.argv:
    count = int(os.environ["WORLD_SIZE"])
    ranks = torch.multiprocessing.start_processes(spawned, nprocs=count, join=False, start_method="fork")
    for process in ranks.processes if "late" in sys.argv else ():  # PyTorch then blames the lowest rank
        process.join()
    while not ranks.join():
        pass
elif way == "cleans-up":
    try:
        train()
    finally:
        dist.destroy_process_group()
        time.sleep(0.5 * (os.environ["RANK"] == "2"))
elif way == "catches":
    try:
        train()
    except Exception:
        sys.exit(3)
elif way == "wraps":
    try:
        train()
    except RuntimeError as error:
        raise LookupError("training failed") from error
else:
    train()
    if way == "destroys":
        dist.destroy_process_group()  # here: destroys
        time.sleep(0.5)
