"""The two contestants, as real processes, and their CPU time."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from bench.startup.driver import Driver
from bench.startup.meter import cpu_seconds
from rallypoint_hook.names import SOCKET
from rallypoint_shard.exporter import listen_overflows
from support.processes import Services

RANKS_PER_SIDECAR, MAX_SIDECARS = 8, 128
_STOCK_SERVER = """
import sys, torch.distributed as dist
store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False, use_libuv=True)
print(store.port, flush=True)
sys.stdin.read()
"""
_runs = itertools.count()


class Node(NamedTuple):
    port: int
    gateway: str | None = None
    host: str = "127.0.0.1"


class Store(NamedTuple):
    nodes: list
    # For each kind of server, the process ids of each one. A shard is Valkey and the process beside it,
    # which on shard 0 runs the registrar.
    servers: dict
    sidecars: tuple = ()
    shards: tuple = ()
    idle: tuple = ()  # the share of a core that each shard takes while nothing happens


@contextmanager
def stock():
    command = [sys.executable, "-c", _STOCK_SERVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield Store([Node(int(server.stdout.readline()))], {"stock": [[server.pid]]})
        server.kill()


@contextmanager
def saturated(stock_store):
    """Gives PyTorch's server half a core and the driver a whole one, so the server always has work queued."""
    cores = os.sched_getaffinity(0)
    [[pid]] = stock_store.servers["stock"]
    threads = [thread.id for thread in psutil.Process(pid).threads()]
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        try:
            for task in (*threads, rival.pid):
                os.sched_setaffinity(task, {max(cores)})
            os.sched_setaffinity(0, {min(cores)})
            yield stock_store
        finally:
            rival.kill()
            for task in (*threads, 0):
                os.sched_setaffinity(task, cores)


@contextmanager
def rallypoint(shard_count=4, sidecar_count=MAX_SIDECARS, prefix=(), relayed=False):
    """Sidecars as a pod runs them: with the hook's gateway and the metrics port."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory,
        Services(folder) as services,
    ):
        if relayed:
            shards, start = services.tier(shard_count), services.relayed
        else:
            shards = [services.shard(prefix=prefix).ready() for _ in range(shard_count)]
            start = services.sidecar
        hooks = [Path(in_memory, f"hook-{index}") for index in range(sidecar_count)]
        sidecars = []
        for index, hook in enumerate(hooks):
            sidecars.append(start(shards, "--hook-dir", hook, "--node", f"node-{index}", prefix=prefix))
            sidecars[max(0, index - 3)].ready()
        nodes = [
            Node(sidecar.ready().port, str(hook / SOCKET))
            for sidecar, hook in zip(sidecars, hooks, strict=True)
        ]
        servers = {
            "shard": [[process.pid for process in shard.tree()] for shard in shards],
            "sidecar": [[sidecar.process.pid] for sidecar in sidecars],
        }
        store = Store(nodes, servers, tuple(sidecars), tuple(shards))
        yield store._replace(idle=_idle_shares(store))


def _idle_shares(store):
    """The least of a few looks, so that too little is taken off rather than too much."""
    looks = []
    for _ in range(3):
        before, began = cpu_by_server(store)["shard"], time.perf_counter()
        time.sleep(1)
        after, seconds = cpu_by_server(store)["shard"], time.perf_counter() - began
        looks.append([(end - start) / seconds for start, end in zip(before, after, strict=True)])
    return tuple(map(min, *looks))


def cpu_by_server(store):
    return {kind: [sum(map(cpu_seconds, pids)) for pids in each] for kind, each in store.servers.items()}


def _wait_until_quiet(store):
    """The previous run's connections take a while to close."""
    busy = None
    while busy is None or busy > 0.01:
        before = sum(map(sum, cpu_by_server(store).values()))
        time.sleep(0.1)
        busy = sum(map(sum, cpu_by_server(store).values())) - before


def measure(store, workload_class, ranks, gap=0.0, count_connections=False, jobs=1):
    """With several `jobs`, each has `ranks` ranks and its own share of the nodes."""
    workloads = [workload_class(ranks, next(_runs)) for _ in range(jobs)]
    members = list(itertools.product(workloads, range(ranks)))
    per_node = max(RANKS_PER_SIDECAR, -(-len(members) // len(store.nodes)))
    placed = [(job, rank, store.nodes[at // per_node]) for at, (job, rank) in enumerate(members)]
    scripts = [job.script(rank, node) for job, rank, node in placed]
    with Driver(len(members)) as driver:
        if not workload_class.measures_connecting:
            driver.run([job.connect(rank, node) for job, rank, node in placed])
        _wait_until_quiet(store)
        before, overflows = cpu_by_server(store), listen_overflows()
        began, driver_began = time.perf_counter(), time.process_time()
        driver.run(scripts, gap)
        result = {"wall": time.perf_counter() - began, "driver": time.process_time() - driver_began}
        for kind, after in cpu_by_server(store).items():
            spent = [end - start for start, end in zip(before[kind], after, strict=True)]
            if kind == "shard":
                spent = [cpu - idle * result["wall"] for cpu, idle in zip(spent, store.idle, strict=True)]
            result |= {kind: max(spent), f"all {kind}s": sum(spent)}
        result["busiest"] = max(result[kind] for kind in store.servers)
        result["overflows"] = listen_overflows() - overflows
        if count_connections:
            result["connections"] = max(
                _connections(pids[-1]) for each in store.servers.values() for pids in each
            )
    for job in workloads:
        job.evidence.verify(ranks)
    return result


def medians(pairs, *measurements):
    """The medians of each measurement's figures. They take turns, since the machine's speed drifts."""
    runs = zip(*([measure() for measure in measurements] for _ in range(pairs)), strict=True)
    return [{kind: median(run[kind] for run in some) for kind in some[0]} for some in runs]


def _connections(pid):
    return sum(link.status == psutil.CONN_ESTABLISHED for link in psutil.Process(pid).net_connections("tcp"))
