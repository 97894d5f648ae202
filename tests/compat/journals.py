"""Reads and writes attempt 0's journals on a shard, in the stored format and with none of our code."""

import contextlib
import json
import socket

import hiredis

from support.valkey import ask

_PREFIX = "rp/0/journal/"


def events(shard):
    """Each entry's text."""
    return [entry.decode() for entry in ask(shard, "LRANGE", f"{_PREFIX}events", 0, -1)]


@contextlib.contextmanager
def left_by_the_release(shard, entries, sidecars):
    """An unused shard gets these events before its registrar starts. Their sidecars' links stay open."""
    with socket.create_connection((shard.host, shard.port), timeout=60) as link:
        link.sendall(hiredis.pack_command(("SUBSCRIBE", *(f"{_PREFIX}verdicts/{one}" for one in sidecars))))
        link.recv(1)
        ask(shard, "RPUSH", f"{_PREFIX}events", *entries)
        ask(shard, "HSET", "rp/attempt", "number", 0, "epoch", "recorded", "place", "0/1", "format", 1)
        ask(shard, "PUBLISH", "rp/notices", "begun 0")
        yield


def verdicts(shard):
    """Those of each sidecar, however they were split into entries."""
    return {
        key.decode().rpartition("/")[2]: [
            one for entry in ask(shard, "LRANGE", key, 0, -1) for one in json.loads(entry)
        ]
        for key in sorted(ask(shard, "KEYS", f"{_PREFIX}verdicts/*"))
    }
