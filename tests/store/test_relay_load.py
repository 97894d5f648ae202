"""What many pods cost a relay and its shards. The pods are real engines, all in this process."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import uvloop

from rallypoint_common.address import Address
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.link import LinkSettings
from support.processes import Services
from support.valkey import ask, calls

PODS = 48
MIB = 1024 * 1024


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("relay-load")) as services:
        yield services.tier(2)


@asynccontextmanager
async def pods(shards):
    """Their key spaces. All have one relay."""
    places, relays = (
        [Address(one.host, one.port) for one in some] for some in (shards, [s.relay for s in shards])
    )
    engines = [
        ShardedEngine(places, LinkSettings(0, None, 300), Activity(), relays=relays) for _ in range(PODS)
    ]
    try:
        await until(lambda: not any(engine.unready for engine in engines))
        yield [engine.space("test") for engine in engines]
    finally:
        await asyncio.gather(*(engine.close() for engine in engines))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def answer(operation, *arguments):
    result = asyncio.Future()
    operation(*arguments, result.set_result)
    return result


class Sleeper:
    def __init__(self, space, key):
        self.is_parked = self.is_woken = False
        self.cancel = space.wait([key], self)

    def parked(self):
        self.is_parked = True

    def wake(self, values=None):
        self.is_woken = True


def test_a_shard_pays_for_each_relay_and_not_for_each_pod(shards, key):
    counter, flag, shard = key(1, 2), key(1, 2), shards[1]

    async def barrier():
        async with pods(shards) as spaces:
            links, before = shard.metric("shard_open_connections"), calls(shard, "fcall", "hmget")
            totals = await asyncio.gather(*(answer(space.add, counter, 1) for space in spaces * 8))
            sleepers = [Sleeper(space, flag) for space in spaces * 8]
            await until(lambda: all(one.is_parked for one in sleepers))
            await answer(spaces[0].set, flag, b"")
            await until(lambda: all(one.is_woken for one in sleepers))
            return links, sorted(totals), calls(shard, "fcall", "hmget") - before

    links, totals, commands = uvloop.run(barrier())
    assert totals == list(range(1, 8 * PODS + 1))
    assert links <= 2  # the relay's, and the deputy's
    assert commands < PODS / 2  # without a relay, three for each pod


def test_a_relay_can_wake_a_thousand_of_its_own_ranks(shards, key):
    flag, shard = key(1, 2), shards[1]

    async def play():
        async with pods(shards) as spaces:
            sleepers = [Sleeper(space, flag) for space in spaces * 22]
            await until(lambda: all(one.is_parked for one in sleepers))
            greetings = calls(shard, "hello")
            await answer(spaces[0].set, flag, b"")
            await until(lambda: all(one.is_woken for one in sleepers))
            return calls(shard, "hello") - greetings

    assert uvloop.run(play()) == 0


def test_a_push_wakes_one_of_a_crowd_and_a_withdrawal_removes_one(shards, key):
    queue = key(0, 2)

    async def play():
        async with pods(shards) as spaces:
            sleepers = [Sleeper(space, queue) for space in spaces]
            await until(lambda: all(one.is_parked for one in sleepers))
            waiters = layout.space_prefix(0, "test") + b"waiters/" + queue
            assert ask(shards[0], "LLEN", waiters) < PODS
            for count in range(1, PODS // 2 + 1):
                await answer(spaces[0].push, queue, b"item")
                await answer(spaces[0].pop, queue)
                await asyncio.gather(*(answer(space.queue_length, queue) for space in spaces))
                assert sum(one.is_woken for one in sleepers) == count
            *leavers, last = [one for one in sleepers if not one.is_woken]
            for one in leavers:
                one.cancel()
            await asyncio.gather(*(answer(space.queue_length, queue) for space in spaces))
            await answer(spaces[0].push, queue, b"item")
            await until(lambda: last.is_woken)

    uvloop.run(play())


def test_a_change_to_a_cached_key_holds_up_only_the_pod_that_makes_it(shards):
    names = (b"/default_pg/%d//cpu//0/0" % group for group in range(1000))
    changed, *fresh = [name for name in names if layout.shard_of(name, 2) == 1][:PODS]

    async def play():
        async with pods(shards) as spaces:
            await answer(spaces[0].set, changed, b"old")
            offence = answer(spaces[0].set, changed, b"new")
            await asyncio.gather(
                *(answer(one.set, name, b"") for one, name in zip(spaces[1:], fresh, strict=True))
            )
            assert not offence.done()
            await offence

    uvloop.run(play())


def test_receipts_do_not_pile_up(shards, key):
    counter, shard = key(1, 2), shards[1]

    def receipts():
        names = ask(shard, "KEYS", layout.generation_prefix(0) + b"receipts/*")
        return sum(ask(shard, "HLEN", name) for name in names)

    async def play():
        async with pods(shards) as spaces:
            before = receipts()
            for _ in range(200):
                await answer(spaces[0].add, counter, 1)
            return receipts() - before

    assert uvloop.run(play()) == 1


def test_large_values_are_not_held_once_for_each_pod(shards, key):
    name, value = key(1, 2), bytes(range(256)) * (MIB // 32)

    def peak():
        status = Path(f"/proc/{shards[0].process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    async def play():
        async with pods(shards) as spaces:
            await asyncio.gather(*(answer(space.set, name, value) for space in spaces))
            checked = []
            for space in spaces:
                space.get([name], lambda values: checked.append(values == [value]))
            await until(lambda: len(checked) == PODS)
            return checked

    before = peak()
    assert uvloop.run(play()) == [True] * PODS
    assert peak() - before < PODS * len(value) / 3
