"""Data of a later format stops whoever meets it, and stays as it is."""

import pytest

from rallypoint_engines.valkey import layout
from support.valkey import ask, await_registrar

LATER = layout.FORMAT + 1


@pytest.fixture
def shard(services, connect):
    shard = services.shard().ready()
    writer = services.sidecar([shard]).ready()
    connect(writer).set(b"key", b"value")
    writer.kill()
    await_registrar(shard)
    ask(shard, "HSET", layout.GENERATION_KEY, "format", LATER)
    return shard


def log_of(shard):
    return {path.name: path.read_bytes() for path in (shard.data / "appendonlydir").iterdir()}


def assert_stops_naming_both(service):
    assert service.process.wait(60) == 1
    last = service.log().splitlines()[-1]
    assert f"format {LATER}" in last
    assert f"format {layout.FORMAT}" in last
    assert "Traceback" not in service.log()


def test_a_sidecar_stops_whatever_its_attempt_and_whether_or_not_its_function_is_loaded(services, shard):
    for prepare in ("PING", "FUNCTION FLUSH"):
        ask(shard, *prepare.split())
        before = log_of(shard)
        for sidecar in [services.sidecar([shard], *flags) for flags in ([], ["--attempt", 1])]:
            assert_stops_naming_both(sidecar)
        assert log_of(shard) == before


def test_a_shard_stops_on_opening_the_folder(shard):
    shard.kill()
    before = log_of(shard)
    assert_stops_naming_both(shard.start())
    assert log_of(shard) == before


def test_a_registrar_stops_its_shard(shard):
    assert ask(shard, "CLIENT", "KILL", "ID", registrars_id(shard)) == 1
    assert_stops_naming_both(shard)


def registrars_id(shard):
    (line,) = [line for line in ask(shard, "CLIENT", "LIST").splitlines() if b" name=registrar" in line]
    return line.split()[0].removeprefix(b"id=")
