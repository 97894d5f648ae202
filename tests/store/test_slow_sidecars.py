"""A sidecar that does not read its link cannot fill its shard's memory."""

import asyncio
import time

import pytest

from rallypoint_common.address import Address
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_engines.valkey.resp import RespConnection
from support.processes import wait_until
from support.valkey import ask, info

MIB = 2**20
ONE_MIB_OF_MESSAGES = "for _ = 1, 128 do redis.call('PUBLISH', ARGV[1], ARGV[2]) end"


@pytest.mark.parametrize(
    ("burst", "ceiling"),
    [(500, 400), pytest.param(40, 100, marks=pytest.mark.full)],
    ids=["flood", "trickle"],
)
def test_a_frozen_sidecar_is_cut_off_and_misses_no_wake_up(services, connect, key, burst, ceiling):
    shard, name = services.shard().ready(), key()
    frozen, other = services.sidecars(2, [shard])
    waiting = connect(frozen).park(name)
    (token,) = ask(shard, "LRANGE", layout.space_prefix(0, "default") + b"waiters/" + name, 0, -1)
    channel = layout.WAKE_CHANNEL + token[: layout.LINK_ID_SIZE]
    frozen.tree()[0].suspend()
    for _ in range(burst):
        ask(shard, "EVAL", ONE_MIB_OF_MESSAGES, 0, channel, bytes(MIB // 128))
    assert info(shard, "used_memory_peak") < ceiling * MIB
    wait_until(lambda: time.sleep(0.1) or ask(shard, "PUBLISH", channel, "") == 0, "the link to be closed")
    connect(other).set(name, b"v")
    frozen.tree()[0].resume()
    assert waiting.byte() == 0


def test_a_long_journal_entry_is_read_and_not_published(services):
    shard, entries = services.shard().ready(), [b"short", bytes(MIB), b"short again"]

    async def follow():
        address, heard = Address(shard.host, shard.port), []
        engine = ShardedEngine([address], LinkSettings(0, None, 60), Activity())
        listener = await RespConnection.open(address, None, b"test", lambda _, text: heard.append(text))
        listener.subscribe(layout.journal_key(0, "journal"))
        await listener.call(b"PING")
        follower = aiter(engine.follow("journal"))
        for entry in entries:
            engine.append("journal", entry)
            assert await anext(follower) == [entry]
        await listener.call(b"PING")
        listener.abort("the test is over")
        await engine.close()
        return heard

    assert asyncio.run(follow()) == [b"1 short", b"", b"3 short again"]
