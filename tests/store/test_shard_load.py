"""How much work reaches the shards, in counts, and that saving work never serves a stale key."""

import pytest

from support import wire
from support.processes import wait_until
from support.valkey import await_registrar, calls

DUMP_SIGNAL = b"/exception_dump"


def gloo_key(rank):
    return b"/default_pg/0//cpu//0/%d" % rank


def requests(shards):
    return sum(calls(shard, "hmget", "fcall") for shard in shards)


@pytest.fixture
def store(services):
    shards = services.shards(2)
    sidecars = services.sidecars(2, shards)
    await_registrar(shards[0])
    return shards, sidecars


def test_a_shard_sees_one_link_per_sidecar_and_holds_its_share_of_keys(store, connect, key):
    shards, sidecars = store
    for index, sidecar in enumerate(sidecars * 8):
        connect(sidecar).set(key(index % 2, 2), b"v")
    for shard in shards:
        wait_until(lambda shard=shard: shard.metric("shard_open_connections") == 2)
        assert shard.metric("shard_keys") == 8


@pytest.mark.parametrize("size", [1000, 20_000], ids=["short addresses", "long addresses"])
def test_gloos_init_costs_a_few_reads_however_many_local_ranks_make_it(store, connect, size):
    shards, sidecars = store
    addresses = {gloo_key(rank): (b"%d" % rank).ljust(size) for rank in range(256)}
    connect(sidecars[0]).send(wire.MULTI_SET, list(addresses.items())).sync()
    before = requests(shards)
    for rank in [connect(sidecars[1]) for _ in range(4)]:
        assert all(rank.wait_and_get(name) == address for name, address in addresses.items())
    assert requests(shards) - before <= 40


def test_a_get_costs_one_read_and_a_parked_wait_none(store, connect, key):
    shards, sidecars = store
    client, name = connect(sidecars[0]), key()
    connect(sidecars[1]).park(key())
    client.set(name, b"v")
    before = requests(shards)
    assert [client.wait_and_get(name) for _ in range(50)] == [b"v"] * 50
    assert requests(shards) - before == 50


def test_users_keys_are_never_cached(store, connect, key):
    reader, writer = map(connect, store[1])
    name = key()
    for value in (b"%d" % number for number in range(200)):
        writer.set(name, value)
        assert reader.wait_and_get(name) == value


def test_a_wait_for_many_write_once_keys_ends_with_the_last(store, connect):
    reader, writer = map(connect, store[1])
    keys = [gloo_key(rank) for rank in range(600)]
    reader.park(*keys)
    writer.send(wire.MULTI_SET, [(name, name) for name in keys if name != keys[300]]).sync()
    assert reader.sync() == b""
    writer.set(keys[300], b"")
    assert reader.byte() == 0


@pytest.mark.parametrize("signal", [DUMP_SIGNAL, b"/default_pg/0//cuda//remote_error:0"])
def test_nccls_check_puts_no_steady_load_on_a_shard(store, connect, signal):
    shards, sidecars = store
    ranks = [connect(sidecars[0]) for _ in range(8)]
    before = requests(shards)
    assert not any(rank.check(signal) for rank in ranks * 100)
    assert requests(shards) - before <= 4
    connect(sidecars[1]).set(signal, b"\3\0\0\0")
    wait_until(lambda: all(rank.check(signal) for rank in ranks))
