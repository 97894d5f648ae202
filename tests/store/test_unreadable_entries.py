"""A real shard 0 and a real sidecar meet journal entries that they cannot read."""

import json

from support.processes import wait_until
from support.ranks import SpokenRank
from support.valkey import ask


def append(shard, journal, *entries):
    ask(shard, "RPUSH", b"rp/0/journal/" + journal, *entries)


def test_they_are_skipped_counted_and_logged_on_every_replay(services, tmp_path_factory):
    hook_dir, [shard] = tmp_path_factory.mktemp("h"), services.shards(1)
    sidecar = services.sidecar([shard], "--hook-dir", hook_dir).ready()
    own_id = SpokenRank(hook_dir).join(0, 1).reply()["space"].partition(".")[0]
    longer = json.dumps(["later", ["up", 0, "worker-1", "host", "a further field"]]).encode()
    append(shard, b"events", longer, b"not json", b'["later",["join",0]]')
    append(shard, b"verdicts/" + own_id.encode(), b'[["grant"]]')
    for _ in range(2):
        assert "port" in SpokenRank(hook_dir).join(0, 1).reply()
        wait_until(lambda: shard.metric("shard_unreadable_entries_total") == 2, "two skipped entries")
        shard.kill()
        shard.start().ready()
    assert "a journal's 'join' is unreadable" in shard.log()
    assert sidecar.metric("sidecar_unreadable_entries_total") == 1
    assert "a journal's 'grant' is unreadable" in sidecar.log()
