"""Stacks from pods to their asker, through the collectors in real shards' processes."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import PASSWORD_VARIABLE
from rallypoint_contracts.signals import channels_of
from rallypoint_contracts.stacks import JobStacks, StackGroup
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_signals.pod import PodSignals
from rallypoint_signals.stack_feed import StackFeed
from rallypoint_signals.stack_query import query_stacks
from support.processes import wait_until
from support.valkey import ask


def start_pod(stack, addresses, rank, places):
    async def take():
        frames = (("f" * 200, places[rank], "step"),) * 200
        return [JobStacks(len(places), (StackGroup(str(rank), (f"pod-{rank}",), frames),))]

    engine = ShardedEngine(addresses, LinkSettings(0, None, 300), Activity())
    stack.push_async_callback(engine.close)
    signals = PodSignals(f"pod-{rank}", 0, engine.channels, home=rank % len(addresses))
    stack.callback(signals.close)
    StackFeed(signals, take)


def test_each_asker_gets_the_stacks_of_now(services):
    shards, places = services.tier(2), [1, 1, 2]
    addresses = [Address(shard.host, shard.port) for shard in shards]

    def collectors_listen():
        return all(ask(shard, "PUBSUB", "NUMSUB", channels_of("stacks", 0).pods)[1] for shard in shards)

    async def lines():
        stacks = await query_stacks(addresses[0], None)
        return [(group.ranks, group.frames[0][1]) for group in stacks.groups]

    async def scene():
        async with AsyncExitStack() as stack:
            for rank in range(len(places)):
                start_pod(stack, addresses, rank, places)
            await asyncio.to_thread(wait_until, collectors_listen)
            assert await lines() == [("2", 2), ("0-1", 1)]
            places[:] = 3, 4, 4
            assert await asyncio.gather(lines(), lines()) == [[("0", 3), ("1-2", 4)]] * 2
            with pytest.raises(SetupError, match="is shard 1, and only shard 0"):
                await query_stacks(addresses[1], None)

    asyncio.run(scene())
    assert "cannot reach" not in shards[0].log() and "Traceback" not in shards[0].log()


def test_stacks_take_the_stores_password(services):
    shard = services.shard(env={PASSWORD_VARIABLE: "secret"}).ready()
    for password, words in (None, "NOAUTH"), ("wrong", "WRONGPASS"), ("secret", "no sidecar has reached"):
        with pytest.raises(SetupError, match=words):
            asyncio.run(query_stacks(Address(shard.host, shard.port), password))
