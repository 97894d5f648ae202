"""The signal tree on real shards, with a topic of its own that adds numbers up."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from rallypoint_common.address import Address
from rallypoint_contracts.motion import MOTION, Motion, WorldMotion
from rallypoint_contracts.signals import Topic, channels_of
from rallypoint_engines.activity import Activity
from rallypoint_engines.channels import MemoryChannels
from rallypoint_engines.valkey.channels import DirectChannels
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_signals.collector import Collector
from rallypoint_signals.pod import PodSignals
from rallypoint_signals.root import TreeRoot
from support.processes import http_get
from support.valkey import ask

SUM = Topic("sum", int, str, sum, period=0.2)


async def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)


class Pod:
    def __init__(self, name, value, channels, home=0):
        self.value, self.orders = value, []
        self.signals = PodSignals(name, 0, channels, home)
        self.feed = self.signals.open(SUM, lambda: self.value, self.orders.append)


class Tree:
    def __init__(self, stack, shards):
        self.stack, self.views = stack, []
        self.addresses = [Address(shard.host, shard.port) for shard in shards]
        self.top = self.direct(0)
        self.seat = stack.enter_context(closing(TreeRoot(0, self.top))).open(SUM, self.views.append)

    def direct(self, index):
        channels = DirectChannels(self.addresses[index], None)
        self.stack.callback(asyncio.create_task(channels.run()).cancel)
        return channels

    def collector(self, index):
        return self.stack.enter_context(closing(Collector(SUM, 0, index, self.direct(index), self.direct(0))))

    def pod(self, name, value, home):
        engine = ShardedEngine(self.addresses, LinkSettings(0, None, 300), Activity())
        self.stack.push_async_callback(engine.close)
        pod = Pod(name, value, engine.channels, home)
        self.stack.callback(pod.signals.close)
        return pod

    async def shows(self, total, pods):
        self.views.clear()
        await until(lambda: any((view.state, view.pods) == (total, set(pods)) for view in self.views))


@asynccontextmanager
async def tree_of(shards, collectors):
    async with AsyncExitStack() as stack:
        tree = Tree(stack, shards)
        for index in collectors:
            tree.collector(index)
        yield tree


def test_states_are_merged_and_orders_reach_every_pod_once(services):
    async def scene():
        async with tree_of(services.shards(3), range(3)) as tree:
            pods = [tree.pod(name, 10**number, number % 3) for number, name in enumerate("abcd")]
            await tree.shows(1111, "abcd")
            tree.seat.order("go")
            pods.append(tree.pod("e", None, 1))
            await until(lambda: all(pod.orders for pod in pods))
            pods[1].value = None
            await tree.shows(1101, "acd")
            pods[2].signals.close()
            await tree.shows(1001, "ad")
            assert [pod.orders for pod in pods] == [["go"]] * 5

    asyncio.run(scene())


def test_pods_go_round_a_shard_that_is_away_or_does_not_collect_and_never_count_twice(services):
    async def scene():
        shards = services.shards(4)
        async with tree_of(shards, [0, 3]) as tree:
            for number, name in enumerate("abcd"):
                tree.pod(name, 10**number, number)
            await tree.shows(1111, "abcd")
            await asyncio.to_thread(shards[3].kill)
            seen = []
            await tree.shows(1111, "abcd")
            await asyncio.to_thread(lambda: shards[3].start().ready())
            await until(lambda: seen.append(tree.seat.view()) or len(seen) > 100)
            assert all(set(str(view.state or 0)) <= {"0", "1"} for view in seen)
            await tree.shows(1111, "abcd")

    asyncio.run(scene())


def test_the_tree_heals_when_shard_0_starts_again(services):
    async def scene():
        shards = services.shards(2)
        async with tree_of(shards, range(2)) as tree:
            pod = tree.pod("a", 1, 1)
            await tree.shows(1, "a")
            await asyncio.to_thread(shards[0].kill)
            await tree.shows(None, "")
            tree.seat.order("go")
            await asyncio.to_thread(lambda: shards[0].start().ready())
            await tree.shows(1, "a")
            await until(lambda: pod.orders == ["go"])

    asyncio.run(scene())


@pytest.mark.parametrize("channel", ["pods", "shards", "orders"])
def test_an_unreadable_message_is_skipped(channel):
    async def scene():
        channels, views = MemoryChannels(), []
        Collector(SUM, 0, 0, channels, channels)
        seat = TreeRoot(0, channels).open(SUM, views.append)
        for message in (b"{", b"[]", b'{"pod":"b","since":1,"shard":1,"pods":{"b":1},"state":"text"}'):
            channels.publish(getattr(channels_of("sum", 0), channel), message)
        pod = Pod("a", 1, [channels])
        seat.order("go")
        await until(lambda: pod.orders == ["go"] and views and views[-1].pods == {"a"})

    asyncio.run(scene())


def test_a_link_that_comes_up_is_no_mishap(caplog):
    async def scene():
        channels = MemoryChannels()
        Collector(SUM, 0, 0, channels, channels)
        TreeRoot(0, channels).open(SUM, print)
        for channel in vars(channels_of("sum", 0)).values():
            channels.publish(channel, b"")
        await asyncio.sleep(0)

    asyncio.run(scene())
    assert not caplog.records


def test_a_large_state_reaches_the_judge_in_shard_0_and_spares_the_registrars_link(services):
    [shard] = services.shards(1)
    every_other = ",".join(map(str, range(0, 20_000, 2)))

    async def scene():
        engine = ShardedEngine([Address(shard.host, shard.port)], LinkSettings(0, None, 300), Activity())
        with closing(PodSignals("a", 0, engine.channels)) as signals:
            signals.open(MOTION, lambda: Motion({"world": WorldMotion(20_000, every_other, 0)}), print)
            await until(lambda: '"watched": 10000' in http_get(shard.metrics_port, "/progress")[1] or broke())
        await engine.close()

    def broke():
        return "cannot reach" in shard.log()

    asyncio.run(scene())
    assert not broke()


def test_a_slow_shard_gets_neither_haste_nor_desertion(monkeypatch):
    class Slow(MemoryChannels):
        def publish(self, channel, message, done):
            sent.append((self, json.loads(message)["urgent"]))
            answers.append(done)

    async def scene():
        shards = [Slow(), Slow()]
        PodSignals("a", 0, shards, home=1).open(
            Topic("sum", int, str, sum), lambda: reads.append(1) or 1, print
        )
        await until(lambda: len(reads) >= 3)
        answers.pop()(1)
        await until(lambda: len(sent) >= 2)
        assert sent[:2] == [(shards[1], True), (shards[1], False)]

    sent, answers, reads = [], [], []
    a_second_a_read = SimpleNamespace(monotonic=lambda: len(reads), time_ns=time.time_ns)
    monkeypatch.setattr("rallypoint_signals.pod.time", a_second_a_read)
    asyncio.run(scene())


def test_signals_leave_no_key_and_no_count_of_connections(services):
    async def scene():
        shards = services.shards(2)
        async with tree_of(shards, range(2)) as tree:
            pod = tree.pod("a", 1, 1)
            await tree.shows(1, "a")
            keys = ask(shards[1], "KEYS", "*")
            pod.value = 2
            await tree.shows(2, "a")
            assert ask(shards[1], "KEYS", "*") == keys
            await until(lambda: [shard.metric("shard_open_connections") for shard in shards] == [1, 1])

    asyncio.run(scene())
