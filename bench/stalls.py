"""How soon a large job's stall is named, and what watching it costs the shards.

    PYTHONPATH=tests unshare --map-root-user --net python -m bench.stalls

Shards, relays, the sidecars' links and the signal tree are real. Ranks are simulated: each is in a group of
all, one of its pod and one across pods, and has 30 frames. One machine cannot do all the pods' work, so the
sidecar's own code builds a pod's report only after each order, and that is sent each second with a new clock.
"""

import argparse
import asyncio
import contextlib
import gc
import random
import socket
import subprocess
import sys
import tempfile
import time
from unittest.mock import patch

from bench.startup import tier
from bench.startup.helpers import ask_all, helpers
from bench.startup.meter import Meter
from bench.startup.pods import PodHost
from rallypoint_contracts import stalls, wire
from rallypoint_contracts.frames import CodeFrame
from rallypoint_contracts.motion import MOTION, Blocked, Lane
from rallypoint_contracts.stacks import JobStacks, StackGroup
from rallypoint_contracts.watch_lines import BeatLine, RankLine, SightLine, WatcherLine
from rallypoint_hook.names import LOOK
from rallypoint_sidecar import app
from rallypoint_sidecar.watching.board import RankBoard
from rallypoint_signals.stack_query import query_stacks
from support.processes import http_get, wait_until

VERDICT_SECONDS, BUSIEST_SHARE = 20, 0.10
# With so long a past, a report holds all the samples that it ever will.
PAST_SECONDS = 36
SETTLING_SECONDS = 5
RATE = 20
_TORCH = "/opt/conda/lib/python3.11/site-packages/torch"
_MODEL = [CodeFrame(f"{_TORCH}/nn/modules/module.py", 1700 + depth, "_call_impl") for depth in range(28)]
_STEP = CodeFrame("/workspace/train.py", 120, "<module>")
WAITING = (_STEP, *_MODEL, CodeFrame(f"{_TORCH}/distributed/distributed_c10d.py", 2900, "all_reduce"))
LOADING = (_STEP, CodeFrame("/workspace/train.py", 88, "next_batch"))


class SimulatedRank:
    def __init__(self, board, number, host):
        self.number, self._board, self._host = number, board, host
        per_pod, now = tier.RANKS_PER_POD, time.monotonic()
        self._lanes = (
            Lane("all", host.world, 0),
            Lane(f"pod {number // per_pod}", per_pod, 1),
            Lane(f"across {number % per_pod}", host.world // per_pod, 2),
        )
        board.hear(self, WatcherLine(pid=number + 1), now - PAST_SECONDS)
        board.hear(self, RankLine("world", number, host.world, self._lanes), now - PAST_SECONDS)
        for second in range(PAST_SECONDS):
            board.hear(
                self, BeatLine(RATE * second, 0, True, 5, random.randrange(3)), now - PAST_SECONDS + second
            )

    @property
    def frames(self):
        return LOADING if self.number == self._host.culprit else WAITING

    def ask(self, request):
        still, counts = self._host.still, {lane.name: 1000 for lane in self._lanes}
        if self.number == self._host.culprit:
            sight = SightLine(LOADING, still, counts=counts)
        else:
            sight = SightLine(WAITING, still, Blocked.YES, True, counts | {"all": 1001})
        self._board.hear(self, sight, time.monotonic())


class SimulatedPod:
    """In the place of a sidecar's `Watching`."""

    def __init__(self, signals, index, host):
        self._signals, self._index, self._host = signals, index, host
        self._board = RankBoard(signals.pod)

    def train(self):
        numbers = range(self._index * tier.RANKS_PER_POD, (self._index + 1) * tier.RANKS_PER_POD)
        self._ranks = [SimulatedRank(self._board, number, self._host) for number in numbers]
        self._motion = self._board.read(time.monotonic())
        # Real pods do not report in step.
        asyncio.get_running_loop().call_later(random.random(), self._open)

    def _open(self):
        self._feed = self._signals.open(MOTION, self._read, self._obey)

    def _read(self):
        self._motion.worlds["world"].still = round(self._host.still, 1)
        return self._motion

    def _obey(self, inquiry):
        self._board.obey(inquiry, time.monotonic())
        for rank in self._ranks:
            rank.ask(LOOK)
        self._motion = self._board.read(time.monotonic())
        asyncio.get_running_loop().call_later(0.1, self._feed.hurry)

    async def stacks(self):
        return [self._stack(rank) for rank in self._ranks]

    def _stack(self, rank):
        frames = tuple((frame.file, frame.line, frame.function) for frame in rank.frames)
        return JobStacks(self._host.world, (StackGroup(str(rank.number), (self._signals.pod,), frames),))


class WatchedHost(PodHost):
    def __init__(self):
        super().__init__()
        self.world, self.culprit, self._stops_at, self._pods = 0, None, float("inf"), []
        patch.object(app, "open_watching", self._open).start()

    @property
    def still(self):
        return max(time.monotonic() - self._stops_at, 0)

    def _open(self, signals, hook_dir):
        self._pods.append(SimulatedPod(signals, int(hook_dir.name), self))
        return contextlib.nullcontext(self._pods[-1])

    async def train(self, world):
        self.world = world
        for pod in self._pods:
            pod.train()
            await asyncio.sleep(0)
        gc.freeze()

    def stall(self, culprit, at):
        self.culprit, self._stops_at = culprit, at


def _report(port):
    status, body = http_get(port, stalls.PATH)
    return (
        wire.decode(body, stalls.ProgressReport, "the report") if status == 200 else stalls.ProgressReport()
    )


def _shares(spent):
    """Of a core, for the three busiest processes."""
    top = sorted(spent.cpu.items(), key=lambda item: -item[1])[:3]
    return ", ".join(f"{cpu / spent.wall:.1%} (shard {shard}'s {name})" for (shard, name), cpu in top)


def _time_the_verdict(hosts, port, culprit):
    began = time.monotonic() + 1
    ask_all(hosts, "stall", culprit, began)
    while not ((stall := _report(port).stall) and stall.culprit):
        assert time.monotonic() - began < 6 * VERDICT_SECONDS, f"no rank was named: {_report(port)}"
        time.sleep(0.25)
    assert (stall.culprit.rank, stall.culprit.at.line) == (culprit, 88), stall
    return time.monotonic() - began


def measure(shape, seconds):
    with (
        tier.running_shards(shape) as (started, shards, relays),
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        helpers(WatchedHost, shape.hosts) as hosts,
    ):
        tier.start_pods(hosts, [tier.sidecar(shape, n, folder, shards, relays) for n in range(shape.pods)])
        meter, port = Meter(shard.process.pid for shard in started), started[0].metrics_port
        ask_all(hosts, "train", shape.ranks)
        wait_until(lambda: _report(port).watched == shape.ranks, "every rank's report", 300)
        time.sleep(SETTLING_SECONDS)
        healthy = meter.over(seconds)
        print(f"{shape.ranks:,} ranks in {shape}")
        print(f"busiest processes while healthy: {_shares(healthy)}", flush=True)
        report = _report(port)
        assert (report.watched, report.stall, report.straggler) == (shape.ranks, None, None), report
        verdict = _time_the_verdict(hosts, port, shape.ranks // 3)
        print(f"the verdict came {verdict:.1f} s after the last progress", flush=True)
        print(f"busiest processes while stalled: {_shares(meter.over(seconds / 2))}", flush=True)
        began = time.monotonic()
        stacks = asyncio.run(query_stacks(shards[0], tier.PASSWORD))
        heard = [group.count for group in stacks.groups]
        assert heard == [1, shape.ranks - 1], f"the stacks came in groups of {heard}"
        print(f"every rank's stack took {time.monotonic() - began:.1f} s")
    return verdict <= VERDICT_SECONDS and healthy.busiest_process / healthy.wall < BUSIEST_SHARE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pods", type=int, default=2048)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--direct", action="store_true", help="without the relays")
    parser.add_argument("--seconds", type=float, default=20, help="of the healthy job that are measured")
    flags = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if not measure(tier.Shape(flags.pods, flags.shards, not flags.direct), flags.seconds):
        sys.exit(f"missed: a verdict in {VERDICT_SECONDS} s, and under {BUSIEST_SHARE:.0%} of a core")


if __name__ == "__main__":
    main()
