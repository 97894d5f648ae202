"""What inits cost shard 0's registrar, its deputy and their Valkey, with nothing else running there.

    PYTHONPATH=tests:. python bench/registrar.py [--shapes 2048/16,4096/32] [--seconds 2] [--direct]

The shards are real. The pods are scripts that write a gateway's entries and follow its verdicts, over one
link for each home, as they do behind a relay. Their ranks arrive in a random order within --seconds. Idle
cost is taken off.
"""

import argparse
import asyncio
import random
import tempfile
import time
from functools import partial

import uvloop

from bench.startup.meter import Meter
from rallypoint_common.address import Address
from rallypoint_contracts import journal
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.direct import DirectAccess
from rallypoint_engines.valkey.journals import LinkJournals
from rallypoint_engines.valkey.link import LinkSettings
from support.deputies import PaperJob
from support.processes import Services, http_get
from support.valkey import ask

_TICK = 0.02  # a relay gathers its pods' entries too
_SETTLING = 3.0  # longer than a deputy holds an event back


class Pods:
    def __init__(self, shards, pods, direct):
        self.job, self.spaces = PaperJob(pods, len(shards)), {}
        self._ids = [one.partition("@")[0] for one in self.job.ids] if direct else self.job.ids
        self._events = journal.EVENTS if direct else journal.HOME_EVENTS
        places = {index: Address(shard.host, shard.port) for index, shard in enumerate(shards)}
        self.access = DirectAccess(places, len(shards), LinkSettings(0, None, 300), Activity())
        self._journals = [LinkJournals(link, 0) for link in self.access.links]

    def say(self, pods, events_of):
        homes = [[] for _ in self._journals]
        for pod in pods:
            homes[self._home(pod)].append(
                (self._events, journal.encode_entry(self._ids[pod], events_of(pod)))
            )
        for journals, entries in zip(self._journals, homes, strict=True):
            journals.append_each(entries)

    async def each_says(self, events_of, seconds):
        order, ticks = random.sample(range(len(self._ids)), len(self._ids)), max(1, int(seconds / _TICK))
        for tick in range(ticks):
            self.say(order[tick::ticks], events_of)
            await asyncio.sleep(_TICK)

    def hello(self, pod):
        channel = layout.journal_key(0, journal.verdict_journal(self._ids[pod]))
        self.access.links[self._home(pod)].subscribe(channel, partial(self._hear, pod))
        return self.job.hello(pod)

    async def init(self, seconds):
        """The seconds from the last join to the last grant."""
        self.spaces.clear()
        await self.each_says(self.job.join, seconds)
        joined = time.monotonic()
        async with asyncio.timeout(120):
            while len(self.spaces) < len(self._ids):
                await asyncio.sleep(_TICK)
        wait = time.monotonic() - joined
        [space] = set(self.spaces.values())
        await self.each_says(lambda _: [journal.Used(space)], 0.25)
        return wait

    def _home(self, pod):
        return journal.home_in(self._ids[pod]) or 0

    def _hear(self, pod, message):
        for verdict in journal.read_verdicts(message.partition(b" ")[2] or b"[]", nothing):
            if isinstance(verdict, journal.Grant):
                self.spaces[pod] = verdict.space
            elif isinstance(verdict, journal.Summon):
                self.say([pod], lambda _: [journal.Present()])


async def measure(shards, count, options):
    pods, meter, spent = Pods(shards, count, options.direct), Meter([shards[0].process.pid]), {}
    running = asyncio.create_task(pods.access.run())

    async def timed(name, *works):
        meter.restart()
        results = [await work for work in works]
        await asyncio.sleep(_SETTLING)
        spent[name] = meter.spent()
        return results[-1]

    await asyncio.sleep(_SETTLING)
    await timed("idle, no pods", asyncio.sleep(0))
    await timed("hello and init", pods.each_says(pods.hello, options.seconds), pods.init(options.seconds))
    await timed("idle", asyncio.sleep(_SETTLING))
    await timed("roster", asyncio.to_thread(http_get, shards[0].metrics_port, "/roster"))
    await timed("leaving", pods.each_says(pods.job.leave, options.seconds))
    wait = await timed("init again", pods.init(options.seconds))
    running.cancel()
    idle, rest = spent.pop("idle"), spent.pop("idle, no pods")
    work = {name: one.less_idle(rest if "hello" in name else idle).parts_of(0) for name, one in spent.items()}
    for name, parts in work.items():
        valkey = parts["valkey-server"]
        print(f"  {name:15} {1000 * sum(parts.values()):5.0f} ms, of which Valkey {1000 * valkey:.0f}")
    print(
        f"  idle: {1000 * idle.busiest_server / idle.wall:.1f} ms a second; "
        f"last join to last grant: {wait:.2f} s"
    )
    stored = ask(shards[0], "LRANGE", layout.journal_key(0, journal.EVENTS), 0, -1)
    print(f"  the journal after both inits: {len(stored)} entries, {sum(map(len, stored)) >> 10} KiB")
    return sum(work["hello and init"].values())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", default="2048/16,4096/32", help="pods/shards, with 8 ranks a pod")
    parser.add_argument("--seconds", type=float, default=2.0)
    parser.add_argument("--direct", action="store_true", help="without deputies")
    options, costs = parser.parse_args(), []
    for shape in options.shapes.split(","):
        pods, shards = map(int, shape.split("/"))
        print(f"{pods:,} pods, {shards} shards")
        with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
            costs.append(uvloop.run(measure(services.tier(shards), pods, options)))
    print("hello and init, against the first shape:", ", ".join(f"{cost / costs[0]:.2f}x" for cost in costs))


if __name__ == "__main__":
    main()
