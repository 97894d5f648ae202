"""What a restart in place costs before any program starts: python bench/restart_broadcast.py [PODS [SHARDS]].

The shards, their collectors and the coordinator are real. All pods are played by this one process, each with
connections of its own to its home shard and to shard 0, and their programs stop at once. So wall times
include what would be spread over all pods. The switch to the next generation is a start-up, and is left out.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uvloop
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rallypoint_common.address import Address
from rallypoint_common.host import raise_descriptor_limit
from rallypoint_contracts import wire
from rallypoint_contracts.restart_policy import RestartPolicy
from rallypoint_contracts.restarts import RESTARTS, GangPlan, Muster, RestartRules, SupervisorReport
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey.channels import DirectChannels
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_sidecar.in_place.directives import directive_for
from rallypoint_signals.pod import PodSignals
from support.processes import Services, free_port

RESTARTS_MEASURED = 3
IDLE_SECONDS = 5


class SimulatedPod:
    def __init__(self, index, plan, channels):
        self.report = SupervisorReport(f"worker-{index}", f"job-0-{index}-abcde", "idle", f"gpu-{index}")
        self.heard = {}
        self._plan, self._channels, self._signals, self.order = plan, channels, None, None

    def leave(self):
        self._signals.close()

    def serve(self, generation):
        self._signals = PodSignals(self.report.slot, generation, self._channels, len(self._channels) - 1)
        self._feed = self._signals.open(RESTARTS, self._muster, self._obey)

    def _muster(self):
        return Muster(0, [self.report], None if self.order else self._plan)

    def crash(self):
        self._tell(activity="idle", code=1, ended_at=time.time())

    def _tell(self, **fields):
        self.report = replace(self.report, **fields)
        self._feed.hurry()

    def _obey(self, order):
        self.order = order
        if (order.step, order.attempt) in self.heard:
            return
        self.heard[order.step, order.attempt] = time.monotonic()
        if order.step == "prepare":
            self._tell(activity="idle", ready=order.attempt)
        elif seat := directive_for(self._plan, order, self.report).seat:
            self.report = replace(
                self.report, activity="running", attempt=order.attempt, seat=seat, code=None
            )


async def all_hear(pods, *order):
    async with asyncio.timeout(300):
        while not all(order in pod.heard for pod in pods):
            await asyncio.sleep(0.02)
    return max(pod.heard[order] for pod in pods)


async def begin_generation(addresses, generation):
    engine = ShardedEngine(addresses, LinkSettings(generation, None, 60), Activity())
    async with asyncio.timeout(60):
        while engine.unready:
            await asyncio.sleep(0.02)
    await engine.close()


def cpu_of(shard):
    return sum(sum(process.cpu_times()[:2]) for process in shard.tree())


async def measure(shards, count):
    addresses = [Address(shard.host, shard.port) for shard in shards]
    rules = RestartRules(RestartPolicy(RESTARTS_MEASURED))
    plan = GangPlan((("worker", count, 8),), "job-0-{}.job-workers", rules, recreates=False)
    pods, links = [], []
    for index in range(count):
        channels = [DirectChannels(addresses[shard], None) for shard in sorted({0, index % len(shards)})]
        links += [asyncio.create_task(one.run()) for one in channels]
        pods.append(SimulatedPod(index, plan, channels))
    rounds = []
    for attempt in range(RESTARTS_MEASURED):
        await begin_generation(addresses, attempt)
        for pod in pods:
            pod.serve(attempt)
        await all_hear(pods, "run", attempt)
        await asyncio.sleep(IDLE_SECONDS)  # until each pod has found its home shard's collector
        before = cpu_of(shards[0])
        await asyncio.sleep(IDLE_SECONDS)
        began, busy = time.monotonic(), cpu_of(shards[0])
        pods[count // 2].crash()
        stop, start = await all_hear(pods, "prepare", attempt + 1), await all_hear(pods, "run", attempt + 1)
        rounds.append((stop - began, start - began, cpu_of(shards[0]) - busy, (busy - before) / IDLE_SECONDS))
        for pod in pods:
            pod.leave()
    for link in links:
        link.cancel()
    assert all(pod.report.attempt == RESTARTS_MEASURED for pod in pods)
    stop, start, cpu, idle = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{count} pods of 8 ranks, {len(shards)} shards, median of {RESTARTS_MEASURED}: from the crash, "
        f"the last pod is told to stop after {stop:.2f} s and to start after {start:.2f} s. Shard 0's pod "
        f"spends {cpu:.2f} s of CPU on that, and {idle:.1%} of a core while the job runs. "
        f"The order has {len(wire.encode(pods[0].order))} bytes."
    )


def main(count=2048, shard_count=16):
    raise_descriptor_limit()
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        ports = [free_port() for _ in range(shard_count)]
        peers = ",".join(f"127.0.0.1:{port}" for port in ports)
        shards = [services.shard("--shards", peers, port=port) for port in ports]
        uvloop.run(measure([shard.ready() for shard in shards], count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
