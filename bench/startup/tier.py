"""One job at a real shape, 8 ranks a pod, against real shards or against PyTorch's server."""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.startup import servers
from bench.startup.crowd import crowd
from bench.startup.helpers import ask_all, helpers
from bench.startup.meter import Meter, Spent
from bench.startup.pods import PODS_PER_HOST, PodHost
from bench.startup.workloads import HookedInit, OneBarrier
from rallypoint_common.address import Address
from rallypoint_common.host import PASSWORD_VARIABLE
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_hook.names import SOCKET
from rallypoint_sidecar.app import SidecarSettings
from support.processes import Services

RANKS_PER_POD = 8
PASSWORD = "as in a pod"


class Shape(NamedTuple):
    pods: int
    shards: int
    relayed: bool = True

    @property
    def ranks(self):
        return self.pods * RANKS_PER_POD

    @property
    def hosts(self):
        return -(-self.pods // PODS_PER_HOST)

    def __str__(self):
        return f"{self.pods:,} pods, {self.shards} shards" + ("" if self.relayed else ", direct")


class Plan(NamedTuple):
    barriers: int = 3
    queued: bool = False  # the servers run only once their clients wait, as when each client has a core
    again: bool = True  # a second init, once linked
    # Seconds. Reports that trail the ranks' last reply leave within `settle`, and belong to the work.
    settle: float = 0.7
    # Of each look. They end before heartbeats resume, which are no cost of work that keeps the links busy.
    idle: float = 1.0
    at_rest: float = 0.0  # a longer look, with the heartbeats


class Outcome(NamedTuple):
    """Idle cost is still in every Spent."""

    init: Spent
    barriers: list
    init_again: Spent | None
    idle_unlinked: Spent
    idle_linked: Spent
    at_rest: Spent | None
    descriptors: int
    mib: float
    sidecar_seconds: float = 0.0  # the mean, for the first init
    warnings: tuple = ()

    def work(self):
        """For each kind of work, its runs, less idle cost."""
        return {
            "init": [self.init.less_idle(self.idle_unlinked)],
            "init again": [self.init_again.less_idle(self.idle_linked)] if self.init_again else [],
            "barrier": [barrier.less_idle(self.idle_linked) for barrier in self.barriers],
        }


def _wait_until_quiet(meter, idle):
    """Closing thousands of connections takes a while. What is left after a minute is counted as work."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and meter.over(0.5).less_idle(idle).busiest_server > 0.01:
        pass


def _perform(ranks, meter, plan, start_pods=lambda: None, after_init=lambda: None):
    def timed(workload, first=lambda: None):
        ranks.prepare(workload)
        meter.restart()
        first()
        ranks.run()
        time.sleep(plan.settle)
        return meter.spent()

    if plan.queued:
        meter.give_way()
    idle_unlinked = meter.idle(plan.idle)
    init = timed(HookedInit, start_pods)
    after_init()
    descriptors = meter.most_descriptors()
    barriers = [timed(OneBarrier) for _ in range(plan.barriers)]
    idle_linked = meter.idle(plan.idle)
    at_rest = meter.over(plan.at_rest) if plan.at_rest else None
    init_again = None
    if plan.again:
        ranks.leave()
        time.sleep(plan.settle)
        _wait_until_quiet(meter, idle_linked)
        init_again = timed(HookedInit)
    mib = meter.most_mib()
    return Outcome(init, barriers, init_again, idle_unlinked, idle_linked, at_rest, descriptors, mib)


def on_stock(ranks, plan):
    with servers.stock() as stock, crowd(stock.nodes * ranks) as simulated:
        [pids] = stock.servers["stock"]
        # It has no timers and no trailing work.
        return _perform(simulated, Meter(pids), plan._replace(settle=0.05, idle=0.1, at_rest=0))


@contextmanager
def running_shards(shape):
    """They have relays whether or not the pods use them, as on a cluster."""
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        started = services.tier(shape.shards, env={PASSWORD_VARIABLE: PASSWORD})
        shards = tuple(Address.parse(shard.address) for shard in started)
        relays = tuple(Address.parse(shard.relay.address) for shard in started if shape.relayed)
        yield started, shards, relays


def sidecar(shape, index, folder, shards, relays):
    return SidecarSettings(
        listen=Address(f"127.0.1.{1 + index % shape.hosts}", 0),
        shards=shards,
        links=LinkSettings(0, PASSWORD, 300),
        metrics=None,
        hook_dir=Path(folder, str(index)),
        node=f"job-0-{index}",
        relays=relays,
        pods_per_relay=-(-shape.pods // shape.shards),
    )


def start_pods(hosts, pods):
    for index, host in enumerate(hosts):
        host.ask("start", pods[index :: len(hosts)])
    for host in hosts:
        host.answer()


def _warnings(hosts):
    return tuple(line for lines in ask_all(hosts, "warnings") for line in lines)


def on_rallypoint(shape, plan):
    with ExitStack() as stack:
        started, shards, relays = stack.enter_context(running_shards(shape))
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        pods = [sidecar(shape, index, folder, shards, relays) for index in range(shape.pods)]
        hosts = stack.enter_context(helpers(PodHost, shape.hosts))
        nodes = [servers.Node(0, str(pod.hook_dir / SOCKET), pod.listen.host) for pod in pods]
        ranks = stack.enter_context(crowd([node for node in nodes for _ in range(RANKS_PER_POD)]))
        ask_all(hosts, "warnings")  # they have started
        sidecars, spent = Meter(host.process.pid for host in hosts), []
        meter = Meter(shard.process.pid for shard in started)
        time.sleep(plan.settle)  # the shards are still finding each other
        start = partial(start_pods, hosts, pods)
        try:
            outcome = _perform(ranks, meter, plan, start, lambda: spent.append(sidecars.spent()))
        except RuntimeError as error:
            error.add_note(f"The sidecars' last warnings: {_warnings(hosts)[-5:]}")
            raise
        return outcome._replace(
            sidecar_seconds=sum(spent[0].cpu.values()) / shape.pods,
            warnings=_warnings(hosts),
        )
