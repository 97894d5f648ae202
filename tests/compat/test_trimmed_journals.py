"""A journal that begins with a snapshot: under the release's processes, and in later releases."""

import json
import tempfile
from pathlib import Path

import pytest

from rallypoint_contracts import journal, wire
from rallypoint_registrar import snapshots
from rallypoint_registrar.registrar import Registrar
from support.processes import wait_until
from support.ranks import SpokenRank
from support.valkey import ask

EVENTS = b"rp/0/journal/events"
# Made once, in the middle of a job that has every kind of record. A running job's shard may hold its like.
STORED = Path(__file__).with_name("stored")


def test_a_stored_snapshot_still_gives_its_roster_and_its_world_is_still_sealed():
    registrar = Registrar(0)
    registrar.restore((STORED / "snapshot.json").read_bytes().strip())
    expected = json.loads((STORED / "snapshot-roster.json").read_text())
    assert json.loads(wire.encode(registrar.roster())).items() >= expected.items()
    assert len(registrar.take_unchecked()) == 4
    told = registrar.apply([(journal.REGISTRAR, [journal.RollCall(registrar.position, [], seals=True)])])
    assert (len(told), sorted(registrar.take_admits())) == (1, [0, 1])


def test_a_snapshot_of_a_later_release_is_refused_in_words():
    snapshot = Registrar(0).snapshot()
    for later in snapshot.replace(b'"version":1', b'"version":2'), snapshot.replace(b'"_opened"', b'"_new"'):
        with pytest.raises(wire.Unreadable, match=r"the registrar's snapshot .*release"):
            Registrar(0).restore(later)


def test_the_releases_sidecar_goes_on_across_a_trim_and_its_shard_refuses_the_journal(services, versions):
    shard = services.shard().ready()
    with tempfile.TemporaryDirectory(prefix="hooks-") as hook_dir:
        services.sidecar([shard], "--hook-dir", hook_dir, **versions["old"]).ready()

        def join(rank, world, port=1):
            return SpokenRank(Path(hook_dir)).join(rank, world, port)

        held, first = join(0, 2), join(0, 1, port=2)
        spaces = {first.reply()["space"]}
        ask(shard, "RPUSH", EVENTS, json.dumps(["nobody", ["used", "x" * 400_000]]))
        first.die()
        wait_until(lambda: snapshots.is_snapshot(ask(shard, "LINDEX", EVENTS, 0)), "the trim")
        shard.kill()
        shard.start().ready()
        last, again = join(1, 2), join(0, 1, port=2)
        spaces |= {rank.reply()["space"] for rank in (held, last, again)}
        assert len(spaces) == 3

    shard.kill()
    shard.argv[:0] = versions["old"]["prefix"]
    assert shard.start().process.wait(60) != 0
    assert "_start() takes 5 positional arguments" in shard.log()
