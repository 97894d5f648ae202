"""Sidecars of the release and of the current code read what the other writes."""

import pytest

from rallypoint_engines.valkey import layout
from support import wire
from support.processes import wait_until
from support.valkey import ask, calls, info

KEY, RECORD = b"/records", bytes(range(256)) * 20


@pytest.fixture
def client(services, versions):
    opened = []

    def start(version, shards, *flags):
        sidecar = services.sidecar(shards, *flags, **versions[version]).ready()
        opened.append(wire.Wire(sidecar.port))
        opened[-1].sidecar = sidecar
        return opened[-1]

    yield start
    for one in opened:
        one.close()


def append(client, times=1):
    for _ in range(times):
        client.send(wire.APPEND, KEY, RECORD).sync()


def has_grown_values(shard):
    return bool(ask(shard, "KEYS", "*/grown/*"))


@pytest.mark.parametrize("first", ["old", "new"])
def test_appended_values_are_whole_exactly_while_an_old_sidecar_is_there(services, client, first):
    shard = services.shard().ready()
    starter = client(first, [shard])
    append(starter, 3)
    new = client("new", [shard]) if first == "old" else starter
    append(new)
    assert has_grown_values(shard) == (first == "new")
    old = client("old", [shard]) if first == "new" else starter
    assert old.get(KEY) == RECORD * 4
    for count, writer in enumerate([new, old, new], 5):
        append(writer)
        assert old.get(KEY) == new.get(KEY) == RECORD * count

    old.sidecar.kill()
    wait_until(lambda: shard.metric("shard_open_connections") == 1)
    append(new)
    assert has_grown_values(shard)
    assert new.get(KEY) == RECORD * 8


def test_the_release_alone_opens_a_new_shards_folder(services, versions, client):
    shard = services.shard().ready()
    new = client("new", [shard])
    append(new, 3)
    assert has_grown_values(shard)
    new.sidecar.kill()
    shard.kill()
    shard.argv[:0] = versions["old"]["prefix"]
    assert client("old", [shard.start().ready()]).get(KEY) == RECORD * 3


def test_an_old_sidecar_that_found_no_function_cannot_load_its_own_over_the_stand_in(services, client):
    shard = services.shard().ready()
    client("new", [shard])
    name = layout.INSTALLATION[0][-1].decode()
    library = f"#!lua name={name}\nredis.register_function('{name}', function() return 0 end)"
    with pytest.raises(AssertionError, match="already exists"):
        ask(shard, "FUNCTION", "LOAD", "REPLACE", library)


def test_each_release_drops_what_it_cached_when_the_other_overwrites_it(services, client):
    shard = services.shard().ready()
    old, new = client("old", [shard]), client("new", [shard])
    for name in b"/default_pg/0//cpu//0/0", b"/default_pg/7/3", b"/0//CUDASymmetricMemory/0/0":
        for number, writer in enumerate([new, old, new, old]):
            value = b"%d" % number
            writer.set(name, value)
            wait_until(lambda name=name, value=value: old.get(name) == new.get(name) == value)


def test_an_idle_new_sidecar_does_not_empty_shards_under_an_old_ones_ranks(services, versions, client):
    shards = services.shards(2)
    old = client("old", shards, "--follow-attempts")
    idle = services.sidecar(shards, "--follow-attempts").ready()
    kept = next(name for name in (b"a", b"b", b"c", b"d") if layout.shard_of(name, 2) == 0)
    old.add(kept, 1)
    shards[1].wipe()
    wait_until(lambda: info(shards[0], "uptime_in_seconds") > 5)
    before = calls(shards[0], "hgetall")
    wait_until(lambda: calls(shards[0], "hgetall") >= before + 4 or "starting again" in idle.log())
    assert old.add(kept, 1) == 2
    old.close()
    wait_until(lambda: "starting again as attempt 1" in idle.log())
