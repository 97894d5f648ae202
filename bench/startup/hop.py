"""What the extra hop costs one real, otherwise idle client, and what a sidecar costs its pod."""

import socket
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from bench.startup import servers
from support.processes import Services
from support.wire import Wire

MAX_START_SECONDS, MAX_IDLE_SHARE = 0.5, 0.001


def _seconds_each(call):
    times = []
    for _ in range(500):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return median(times)


def latency(report, options):
    import torch.distributed as dist

    with servers.stock() as stock, servers.rallypoint(sidecar_count=1) as ours:
        # Seven more ranks are connected and silent, as in a pod.
        clients = [
            [dist.TCPStore("127.0.0.1", store.nodes[0].port) for _ in range(8)] for store in (stock, ours)
        ]
        for op, arguments in {"get": ["key"], "add": ["key", 1]}.items():
            times = []
            for _ in range(3 * options.pairs):
                for client, *_ in clients:
                    client.set("key", "0")
                    times.append(_seconds_each(lambda: getattr(client, op)(*arguments)))  # noqa: B023
            theirs, mine = times[::2], times[1::2]
            ratio = median(b / a for a, b in zip(theirs, mine, strict=True))
            costs = (f"{1e6 * median(side):.0f} µs" for side in (theirs, mine))
            report.figure(op, ratio, "one torch client, 7 idle beside it", *costs)


def _first_request(sidecar):
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((sidecar.host, sidecar.port)) == 0:
                break
        time.sleep(0.005)
    with Wire(sidecar.port) as client:
        client.add(b"/first", 1)


def footprint(report, options):
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        shards, starts = services.shards(4), []
        for index in range(options.pairs):
            began = time.perf_counter()
            sidecar = services.sidecar(
                shards, "--hook-dir", Path(folder, str(index)), "--node", f"node-{index}"
            )
            _first_request(sidecar)
            starts.append(time.perf_counter() - began)
            sidecar.ready()
        ranks = [Wire(sidecar.port).park(b"/never") for _ in range(8)]
        before = servers.cpu_seconds(sidecar.process.pid)
        time.sleep(10)
        idle = (servers.cpu_seconds(sidecar.process.pid) - before) / 10
        mib = psutil.Process(sidecar.process.pid).memory_info().rss / 2**20
        shard_mib = sum(process.memory_info().rss for process in shards[0].tree()) / 2**20
        for rank in ranks:
            rank.close()
    start = median(starts)
    report.row(
        "Footprint", first_request_s=start, sidecar_mib=mib, idle_millicores=1000 * idle, shard_mib=shard_mib
    )
    report.hold(start <= MAX_START_SECONDS, f"a first request within {MAX_START_SECONDS} s")
    report.figure("sidecar memory", mib, "8 waiting ranks, 4 shards")
    report.hold(idle <= MAX_IDLE_SHARE, "an idle sidecar under one millicore")
