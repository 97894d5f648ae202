"""A job of four ranks with one thing wrong, named by the first argument. Rank 2 is at fault.

A comment marks each line that a verdict should give.
"""

import ctypes
import os
import re
import signal
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
odd = rank == 2


def reduce(group=None):
    dist.all_reduce(torch.ones(4), group=group)


def nap():
    time.sleep(3600)  # nap


def then_reduce(fault):
    def case():
        reduce()
        if odd:
            fault()
        reduce()

    return case


def train(model, batches):
    for batch in batches:
        model(batch).sum().backward()  # backward


def ddp():
    return torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))


def asleep():
    model = ddp()
    for step in range(9):
        if odd and step == 3:
            nap()
        train(model, [torch.ones(2, 4)])


@then_reduce
def looping():
    os.nice(19)
    sum(1 for _ in iter(int, 1))  # looping


@then_reduce
def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


@then_reduce
def busy_with_gil():
    os.nice(19)
    re.match("(a+)+b", "a" * 99)  # busy_with_gil


@then_reduce
def blocked_with_gil():
    semaphore = ctypes.create_string_buffer(64)
    ctypes.CDLL(None).sem_init(semaphore, 0, 0)
    ctypes.PyDLL(None).sem_wait(semaphore)  # blocked_with_gil


@then_reduce
def asleep_with_gil():
    ctypes.PyDLL(None).sleep(3600)


@then_reduce
def saving():
    os.mkfifo(path := os.path.join(os.environ["FOLDER"], "checkpoint"))
    with open(os.open(path, os.O_RDWR), "wb", buffering=0) as file:
        torch.save(torch.ones(1 << 20), file)  # saving


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 99

    def __getitem__(self, index):
        if odd and index == 7:
            time.sleep(3600)  # loader
        return torch.ones(4)


def loader():
    train(ddp(), torch.utils.data.DataLoader(Samples(), batch_size=2, num_workers=2 * odd))


def rows_and_columns():
    groups = {ranks: dist.new_group(ranks) for ranks in [(0, 1), (2, 3), (0, 2), (1, 3)]}
    return [group for ranks, group in groups.items() if rank in ranks]


def mesh():
    row, column = rows_and_columns()
    for step in range(9):
        if odd and step == 3:
            nap()
        reduce(row)
        reduce(column)


def stopped_in_mesh():
    """Before its watcher has told of these groups."""
    row, column = rows_and_columns()
    if odd:
        os.kill(os.getpid(), signal.SIGSTOP)
    reduce(row)
    reduce(column)
    dist.barrier()


def pipeline():
    for step in range(9):
        if rank > 0:
            dist.recv(torch.ones(4), rank - 1)
        if odd and step == 3:
            nap()
        if rank < world - 1:
            dist.send(torch.ones(4), rank + 1)
    dist.barrier()


def ring():
    for step in range(9):
        if odd and step == 3:
            nap()
        works = [dist.isend(torch.ones(4), (rank + 1) % world), dist.irecv(torch.ones(4), (rank - 1) % world)]
        for work in works:
            work.wait()


def uneven_traffic():
    """Gloo counts these among its collectives, which puts rank 2 ahead of those who wait for it."""
    for _ in range(5):
        if odd:
            dist.send(torch.ones(4), 3)
            dist.send(torch.ones(4), 3)
        elif rank == 3:
            dist.recv(torch.ones(4), 2)
            dist.recv(torch.ones(4))
    dist.monitored_barrier()
    then_reduce(nap)()


def extra_batch():
    train(ddp(), [torch.ones(2, 4)] * (3 + odd))
    dist.barrier()


def extra_batch_then_work():
    train(ddp(), [torch.ones(2, 4)] * (3 + odd))
    nap()


def batch_short():
    model = ddp()
    train(model, [torch.ones(2, 4)] * (4 - odd))
    if odd:
        dist.destroy_process_group()
        nap()


def different():
    reduce()
    if odd:
        dist.broadcast(torch.ones(4), 0)  # different
    reduce()


def skipped():
    for step in range(5):
        if not (odd and step == 2):
            reduce()
    dist.barrier()  # skipped


def skipped_in_row():
    row, _ = rows_and_columns()
    for step in range(5):
        if not (odd and step == 2):
            reduce(row)
        dist.barrier()  # skipped_in_row


def opposite_orders():
    first, second = dist.new_group(), dist.new_group()
    for group in (second, first) if odd else (first, second):
        dist.barrier(group)  # opposite_orders


def prefetching():
    """Rank 2 is ahead in one group, but does not wait there."""
    other = dist.new_group()
    if odd:
        dist.all_reduce(torch.ones(4), group=other, async_op=True)
        nap()
    reduce()


def second_init():
    reduce()
    time.sleep(2)  # so that the first is seen
    dist.destroy_process_group()
    dist.init_process_group("gloo")
    then_reduce(nap)()


def all_asleep():
    reduce()
    if odd:
        dist.all_reduce(torch.ones(4), async_op=True)
    nap()


def all_receive():
    dist.recv(torch.ones(4), (rank + 1) % world)


def halves():
    dist.barrier() if rank % 2 else reduce()


def unwatched():
    then_reduce(nap)()


def paused():
    reduce()
    while odd and not os.path.exists(os.path.join(os.environ["FOLDER"], "go")):
        time.sleep(0.1)
    while True:
        reduce()
        time.sleep(0.2)


def steps(seconds):
    model = ddp()
    while True:
        time.sleep(seconds)
        train(model, [torch.ones(2, 4)])


def slow():
    steps(0.52 if odd else 0.4)


def even():
    steps(0.4)


globals()[sys.argv[1]]()
print("finished", flush=True)
nap()
