"""One node's part of an RPC group: trainers, and a parameter server that has the last rank yet leads.

The ranks are forked from one interpreter, because importing torch 64 times would take minutes.
Each prints one line, `RESULT {json}`. The node fails as soon as one of its ranks does.
"""

import argparse
import contextlib
import json
import multiprocessing
import multiprocessing.connection
import os
import resource
import signal
import socket
import sys
import time

import torch
from torch.distributed import rpc

parser = argparse.ArgumentParser()
parser.add_argument("--ranks", type=int, default=1, help="on this node")
parser.add_argument("--soft-limit", type=int)
parser.add_argument("--hard-limit", type=int)
parser.add_argument("--transports", nargs="+")
parser.add_argument("--channels", nargs="+")
parser.add_argument("--rpc-timeout", type=float, default=240)
parser.add_argument("--dead", type=int, default=0, help="so many trainers die as they begin their first dial")
parser.add_argument("--hold-until", type=int, help="hold first dials until so many are under way")
parser.add_argument("--await-descriptors", type=int, default=0, help="the leader gives so many 30 s to open")
options = parser.parse_args()

WORLD_SIZE = int(os.environ["WORLD_SIZE"])
FIRST_RANK = int(os.environ["NODE_RANK"]) * options.ranks
TCP_LISTEN = "0A"
fork = multiprocessing.get_context("fork")
changed = fork.Condition()
dialling, most_dialling, answered, dead, finished = (fork.RawValue("i") for _ in range(5))
most_descriptors = 0


def say(**result):
    os.write(1, f"RESULT {json.dumps(result)}\n".encode())


def wait_for(condition):
    with changed:
        changed.wait_for(condition)


def count(counter, step=1):
    with changed:
        counter.value += step
        most_dialling.value = max(most_dialling.value, dialling.value)
        changed.notify_all()


@contextlib.contextmanager
def observe_first_dial(rank):
    """Below whatever paces the dials, so this sees them as the leader does."""
    rpc_sync, start_agent = rpc.api.rpc_sync, rpc.api._init_rpc_states
    doomed = 1 <= rank <= options.dead  # Not rank 0, which hosts stock PyTorch's store.

    def dial(*args, **kwargs):
        if doomed:
            count(dead)
            os.kill(os.getpid(), signal.SIGKILL)
        count(dialling)
        if options.hold_until:
            wait_for(lambda: most_dialling.value >= options.hold_until)
        rpc_sync(*args, **kwargs)
        count(dialling, -1)
        count(answered)

    def start_after_the_doomed(agent):
        start_agent(agent)
        if not doomed:
            wait_for(lambda: dead.value == options.dead)

    rpc.api.rpc_sync, rpc.api._init_rpc_states = dial, start_after_the_doomed
    yield
    rpc.api.rpc_sync, rpc.api._init_rpc_states = rpc_sync, start_agent


@contextlib.contextmanager
def observe_descriptors():
    """They peak when the leader has reached everyone, while Gloo's connections are still open."""
    all_gather = rpc.api._all_gather

    def gather_and_count(*args, **kwargs):
        global most_descriptors
        all_gather(*args, **kwargs)
        deadline = time.monotonic() + 30  # a pipe answers before its lanes have all connected
        while time.monotonic() < deadline:
            most_descriptors = len(os.listdir("/proc/self/fd"))
            if most_descriptors >= options.await_descriptors:
                break
            time.sleep(0.01)

    rpc.api._all_gather = gather_and_count
    yield
    rpc.api._all_gather = all_gather


def thread_names():
    names = []
    for task in os.listdir("/proc/self/task"):
        # A thread that init has just joined may still be listed.
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as name:
            names.append(name.read().strip())
    return names


def listening_addresses():
    """Those of this process's TCP sockets over IPv4."""
    links = {os.path.realpath(f"/proc/self/fd/{fd}").rpartition("/")[2] for fd in os.listdir("/proc/self/fd")}
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    mine = [row[1] for row in rows if row[3] == TCP_LISTEN and f"socket:[{row[9]}]" in links]
    return sorted({socket.inet_ntoa(bytes.fromhex(address[:8])[::-1]) for address in mine})


def run_rank(rank):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    hard = options.hard_limit or hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(options.soft_limit or soft, hard), hard))
    serves = rank == WORLD_SIZE - 1
    backend_options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=2,
        rpc_timeout=options.rpc_timeout,
        _transports=options.transports,
        _channels=options.channels,
    )
    name = "ps" if serves else f"trainer{rank}"
    with observe_descriptors() if serves else observe_first_dial(rank):
        rpc.init_rpc(name, rank=rank, world_size=WORLD_SIZE, rpc_backend_options=backend_options)
    if serves:
        threads = [name for name in thread_names() if name.startswith("TP_")]
        result = {"descriptors": most_descriptors, "threads": threads, "listens_on": listening_addresses()}
    else:
        result = {"total": rpc.rpc_sync("ps", torch.add, (torch.ones(1), rank)).item()}
    # On stock PyTorch the store ends with rank 0's agent, under ranks that are still shutting down.
    store = rpc.api._get_current_rpc_agent().store
    rpc.shutdown()
    count(finished)
    wait_for(lambda: finished.value == options.ranks)
    del store
    say(rank=rank, dials=most_dialling.value, **result)


def end_when_the_living_are_answered(ranks):
    """A group that lost a member never finishes its start, with or without pacing."""
    wait_for(lambda: answered.value == WORLD_SIZE - 1 - options.dead)
    say(dead=dead.value, answered=answered.value)
    for process in ranks:
        process.kill()


def main():
    ranks = [fork.Process(target=run_rank, args=(FIRST_RANK + index,)) for index in range(options.ranks)]
    for process in ranks:
        process.start()
    if options.dead:
        return end_when_the_living_are_answered(ranks)
    while running := [process.sentinel for process in ranks if process.exitcode is None]:
        if any(process.exitcode for process in ranks):
            time.sleep(1)  # The first to fail is often a victim: let the cause be logged too.
            for process in ranks:
                process.kill()
            break
        multiprocessing.connection.wait(running, timeout=1)
    return int(any(process.exitcode != 0 for process in ranks))


sys.exit(main())
