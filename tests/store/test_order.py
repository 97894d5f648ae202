"""A connection's writes take effect in order, across shards, whatever happens to client or sidecar."""

import signal

import pytest

from support import wire
from support.processes import wait_until

GLOO_KEY = b"/default_pg/0//cpu//0/0"


@pytest.fixture
def slow_shard_0(services, interpose, connect):
    """A writer's sidecar whose link to shard 0 is slow, and a reader with quick links."""
    shards = services.shards(2)
    proxy = interpose(shards[0])
    writing, reading = services.sidecar([proxy, shards[1]]), services.sidecar(shards)
    writing.ready()
    proxy.delay = 0.05
    return writing, connect(reading.ready()), proxy


def test_a_flag_on_one_shard_never_overtakes_its_data_on_another(slow_shard_0, connect, key):
    sidecar, reader, _ = slow_shard_0
    writer = connect(sidecar)
    for announce, argument in [(wire.SET, b"1"), (wire.ADD, 1), (wire.QUEUE_PUSH, b"1"), (wire.BARRIER, 1)]:
        data, flag = key(0, 2), key(1, 2)
        reader.park(flag)
        writer.send(wire.MULTI_SET, [(key(1, 2), b""), (data, b"new")]).send(announce, flag, argument)
        assert reader.byte() == 0
        assert reader.get(data) == b"new"


def test_a_reply_from_the_cache_still_waits_for_earlier_writes(slow_shard_0, connect, key):
    sidecar, reader, _ = slow_shard_0
    writer = connect(sidecar)
    writer.set(GLOO_KEY, b"address")
    for shard in (0, 0, 1):
        data = key(shard, 2)
        assert writer.send(wire.SET, data, b"new").get(GLOO_KEY) == b"address"
        assert reader.get(data) == b"new"


def write_many(sidecar, connect, key):
    keys = [key(index % 2, 2) for index in range(12)]
    writer = connect(sidecar)
    writer.sync()
    for name in keys:
        writer.send(wire.SET, name, name * 30000)
    return writer, keys


def test_writes_land_after_the_client_has_gone(slow_shard_0, connect, key):
    sidecar, reader, _ = slow_shard_0
    writer, keys = write_many(sidecar, connect, key)
    writer.close()
    assert reader.wait_and_get(keys[-1])
    assert all(reader.get(name) == name * 30000 for name in keys)


def test_writes_land_after_sigterm(slow_shard_0, connect, key):
    sidecar, reader, _ = slow_shard_0
    _, keys = write_many(sidecar, connect, key)
    sidecar.process.send_signal(signal.SIGTERM)
    assert sidecar.process.wait(60) == 0
    assert all(reader.get(name) == name * 30000 for name in keys)


def test_a_sidecar_that_is_told_to_stop_waits_out_a_cut_to_deliver(slow_shard_0, connect, key):
    sidecar, reader, proxy = slow_shard_0
    writer, name = connect(sidecar), key(0, 2)
    writer.sync()
    proxy.refusing = True
    proxy.cut()
    writer.send(wire.SET, name, b"last words")
    sidecar.process.send_signal(signal.SIGTERM)
    tries = len(proxy.arrivals)
    wait_until(lambda: len(proxy.arrivals) > tries + 3, "the sidecar to keep trying")
    proxy.refusing = False
    assert sidecar.process.wait(60) == 0
    assert reader.get(name) == b"last words"
