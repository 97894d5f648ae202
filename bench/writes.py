"""What each kind of write costs at its usual size and at ten times that. Exits with 1 if one is not linear.

PYTHONPATH=tests python bench/writes.py [--release] [CASE ...]
"""

import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from rallypoint_common.host import raise_descriptor_limit
from support import wire
from support.processes import Services, wait_until
from support.ranks import SpokenRank
from support.valkey import ask, calls, info

MIB = 2**20
MAX_GROWTH = 20  # of the shard's CPU time and of its log
NOISE = {"shard s": 0.02, "log MiB": 0.1}


class Rig(ExitStack):
    """A shard and a sidecar. A case prepares, yields, and then does what is measured."""

    def __init__(self, env):
        super().__init__()
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._services, self._env, self.hook = self.enter_context(Services(folder)), env, folder / "hook"
        self.shard = self._services.shard(env=env).ready()
        ask(self.shard, "CONFIG", "SET", "auto-aof-rewrite-percentage", 0)
        self.sidecar = self.add_sidecar("--hook-dir", self.hook)
        self.client = self.connect()

    def add_sidecar(self, *flags):
        return self._services.sidecar([self.shard], *flags, env=self._env).ready()

    def connect(self, sidecar=None):
        return self.enter_context(wire.Wire((sidecar or self.sidecar).port, timeout=600))

    def park(self, count, key, sidecar=None):
        clients = [self.connect(sidecar).send(wire.WAIT, [key]) for _ in range(count)]
        assert not any(client.sync() for client in clients)
        return clients

    def fill(self, count):
        for first in range(0, count, 1000):
            self.client.send(wire.MULTI_SET, [(b"/sample/%022d" % (first + n), b"v") for n in range(1000)])
        self.client.sync()

    def spent(self):
        valkey, sidecar = self.shard.tree()[1].pid, self.sidecar.process.pid
        return {
            "shard s": time.clock_gettime(~valkey << 3 | 2),
            "sidecar s": time.clock_gettime(~sidecar << 3 | 2),
            "log MiB": info(self.shard, "aof_current_size") / MIB,
        }

    def peaks(self):
        pids = {"shard MiB": self.shard.tree()[1].pid, "sidecar MiB": self.sidecar.process.pid}
        statuses = {name: Path(f"/proc/{pid}/status").read_text() for name, pid in pids.items()}
        return {name: int(text.partition("VmHWM:")[2].split()[0]) / 1024 for name, text in statuses.items()}


def sets(rig, count):
    yield
    for number in range(count):
        rig.client.set(b"/key/%d" % number, bytes(256))


def long_sets(rig, kib):
    yield
    for _ in range(10):
        rig.client.set(b"/key", bytes(kib * 1024))


def multi_set(rig, count):
    yield
    rig.fill(count)


def appends(rig, count):
    yield
    for _ in range(count):
        rig.client.send(wire.APPEND, b"/key", bytes(256)).sync()


def long_appends(rig, count):
    yield
    for _ in range(count):
        rig.client.send(wire.APPEND, b"/key", bytes(16384)).sync()


def adds(rig, count):
    yield
    for _ in range(count):
        rig.client.add(b"/key", 1)


def failed_swaps(rig, count):
    rig.client.set(b"/key", bytes(20_000))
    yield
    for _ in range(count):
        rig.client.compare_set(b"/key", b"earlier", b"later")


def deletes(rig, count):
    rig.fill(count)
    yield
    for number in range(count):
        assert rig.client.delete(b"/sample/%022d" % number)


def pushes_and_pops(rig, count):
    yield
    for _ in range(count):
        rig.client.send(wire.QUEUE_PUSH, b"/key", bytes(16384))
    assert all(rig.client.pop(b"/key") for _ in range(count))


def pushes_past_dead_waiters(rig, count):
    doomed = rig.add_sidecar()
    rig.park(count, b"/key", doomed)
    consumers = rig.park(20, b"/key")
    doomed.kill()
    wait_until(lambda: rig.shard.metric("shard_open_connections") == 1)
    yield
    for consumer in consumers:
        rig.client.send(wire.QUEUE_PUSH, b"/key", b"item")
        assert consumer.byte() == 0


def barrier(rig, count):
    ranks = [rig.connect() for _ in range(count)]
    yield
    assert not any(rank.byte() for rank in [rank.send(wire.BARRIER, b"/key", count) for rank in ranks])


def waits_that_time_out(rig, count):
    ranks = rig.park(count, b"/key")
    random.Random(0).shuffle(ranks)
    yield
    assert all(rank.byte() for rank in [rank.send(wire.CANCEL_WAIT) for rank in ranks])
    rig.client.add(b"/after", 1)


def waits_across_a_reconnect(rig, count):
    rig.park(count, b"/key")
    yield
    ask(rig.shard, "CLIENT", "KILL", "TYPE", "pubsub")
    wait_until(lambda: time.sleep(0.2) or rig.sidecar.metric("sidecar_shard_reconnects_total"))
    rig.client.add(b"/after", 1)


def dropped_key_spaces(rig, count):
    yield
    for _ in range(count):
        before, rank = calls(rig.shard, "keys"), SpokenRank(rig.hook).join(0, 1)
        with wire.Wire(rank.reply()["port"]) as client:
            client.send(wire.MULTI_SET, [(b"/key/%d" % number, b"v") for number in range(1000)]).sync()
        rank.die()
        wait_until(lambda before=before: calls(rig.shard, "keys") > before)


def list_keys(rig, count):
    rig.fill(count)
    yield
    assert rig.client.send(wire.LIST_KEYS).integer() == count
    rig.client.read(38 * count)


USUAL_SIZES = {
    **dict.fromkeys([sets, adds, deletes], 1000),
    long_sets: 800,
    multi_set: 10_000,
    appends: 300,
    long_appends: 256,
    failed_swaps: 256,
    pushes_and_pops: 256,
    pushes_past_dead_waiters: 100,
    **dict.fromkeys([barrier, waits_that_time_out, waits_across_a_reconnect], 1024),
    dropped_key_spaces: 10,
    list_keys: 50_000,
}


def measure(case, size, env):
    with Rig(env) as rig:
        steps = case(rig, size)
        next(steps)
        before = rig.spent()
        next(steps, None)
        return {name: value - before[name] for name, value in rig.spent().items()} | rig.peaks()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([case.__name__ for case in USUAL_SIZES]))
@click.option("--release", is_flag=True, help="Measure the release. Its long_appends write 50 GiB.")
def main(names, release):
    raise_descriptor_limit()
    script = Path(__file__).parents[1] / "dev/release.sh"
    env = {"PYTHONPATH": subprocess.check_output([script], text=True).strip()} if release else {}
    steep = []
    for case, size in USUAL_SIZES.items():
        if names and case.__name__ not in names:
            continue
        usual, tenfold = measure(case, size, env), measure(case, 10 * size, env)
        figures = ", ".join(f"{name} {usual[name]:.3g} -> {tenfold[name]:.3g}" for name in usual)
        print(f"{case.__name__} {size} -> {10 * size}: {figures}", flush=True)
        if any(tenfold[name] > MAX_GROWTH * max(usual[name], noise) for name, noise in NOISE.items()):
            steep.append(case.__name__)
    if steep:
        sys.exit(f"not linear: {', '.join(steep)}")


if __name__ == "__main__":
    main()
