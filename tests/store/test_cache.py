"""PyTorch's write-once keys are cached, and still no read is stale if a program changes one."""

import time

import pytest

from rallypoint_engines.valkey.leases import LEASE
from support import wire
from support.valkey import ask, await_registrar, calls

ADDRESS = b"/default_pg/0//cpu//0/0"
CHANGES = {
    "set": ((wire.SET, b"2"), b"2"),
    "long set": ((wire.SET, b"x" * 9000), b"x" * 9000),
    "append": ((wire.APPEND, b"0"), b"10"),
    "add": ((wire.ADD, 1), b"2"),
    "barrier": ((wire.BARRIER, 1), b"2"),
    "swap": ((wire.COMPARE_SET, b"1", b"2"), b"2"),
    "delete": ((wire.DELETE_KEY,), b""),
}


def cache(shard, writer, reader, name):
    await_registrar(shard)
    writer.set(name, b"1")
    assert reader.get(name) == b"1"
    reader.check(b"a round trip, after which nothing is read ahead any more")
    before = calls(shard, "hmget")
    assert reader.wait_and_get(name) == b"1"
    assert calls(shard, "hmget") == before


@pytest.mark.parametrize(
    "kind",
    [kind if kind == "set" else pytest.param(kind, marks=pytest.mark.full) for kind in CHANGES],
)
def test_a_sidecar_behind_a_silent_link_never_serves_a_changed_key(services, interpose, connect, kind):
    shard = services.shard().ready()
    proxy = interpose(shard)
    sidecars = [services.sidecar([shard]), services.sidecar([proxy])]
    writer, reader = (connect(sidecar.ready()) for sidecar in sidecars)
    cache(shard, writer, reader, ADDRESS)
    proxy.fall_silent()
    (op, *arguments), value = CHANGES[kind]
    writer.send(op, ADDRESS, *arguments).sync()
    reader.send(wire.GET, ADDRESS)
    assert writer.get(ADDRESS) == value
    sidecars[1].metric("sidecar_requests_total")  # by now, it has seen the request
    proxy.cut()
    assert reader.string() == value


def test_a_sidecar_that_was_frozen_during_the_change_does_not_serve_the_old_value(
    services, interpose, connect
):
    shard = services.shard().ready()
    proxy = interpose(shard)
    frozen = services.sidecar([proxy])
    writer, reader = connect(services.sidecar([shard]).ready()), connect(frozen.ready())
    cache(shard, writer, reader, ADDRESS)
    frozen.tree()[0].suspend()
    proxy.fall_silent()
    writer.set(ADDRESS, b"2")
    reader.send(wire.GET, ADDRESS)
    frozen.tree()[0].resume()
    frozen.metric("sidecar_requests_total")
    proxy.cut()
    assert reader.string() == b"2"


def test_only_the_first_change_waits_and_other_groups_stay_cached(services, connect):
    shard = services.shard().ready()
    writer, reader = map(connect, services.sidecars(2, [shard]))
    cache(shard, writer, reader, ADDRESS)
    writer.send(wire.MULTI_SET, [(ADDRESS, b"first"), (ADDRESS, b"second")]).sync()
    late = connect(services.sidecar([shard]).ready())
    assert reader.get(ADDRESS) == late.get(ADDRESS) == b"second"
    for (op, *arguments), value in list(CHANGES.values()) * 20:
        writer.set(ADDRESS, b"1")
        assert reader.get(ADDRESS) == late.get(ADDRESS) == b"1"
        writer.send(op, ADDRESS, *arguments).sync()
        assert reader.get(ADDRESS) == late.get(ADDRESS) == value
    assert b"errorstat_LEASED:count=1\r" in ask(shard, "INFO", "errorstats")
    cache(shard, writer, reader, b"/default_pg/0//1//cpu//0/0")


def test_a_cache_that_is_in_use_outlasts_its_lease(services, connect):
    shard = services.shard().ready()
    client = connect(services.sidecar([shard]).ready())
    cache(shard, client, client, ADDRESS)
    before, end, reads = calls(shard, "hmget"), time.monotonic() + 1.1 * LEASE, 0
    while time.monotonic() < end:
        reads += client.get(ADDRESS) == b"1"
    assert calls(shard, "hmget") - before <= 1 < reads
