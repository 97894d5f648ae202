"""Looks into a real shard's Valkey, past the sidecars."""

import socket

import hiredis

from rallypoint_contracts import journal
from rallypoint_engines.valkey import layout
from rallypoint_shard.exporter import parse_info
from support.processes import wait_until


def ask(shard, *command):
    reader = hiredis.Reader()
    with socket.create_connection((shard.host, shard.port), timeout=60) as connection:
        connection.sendall(hiredis.pack_command(command))
        while (reply := reader.gets()) is False:
            data = connection.recv(1 << 16)
            assert data, "Valkey closed the connection"
            reader.feed(data)
    assert not isinstance(reply, hiredis.ReplyError), reply
    return reply


def await_registrar(shard):
    """It starts after the first sidecar's greeting, with requests of its own that end in a roll call."""
    wait_until(lambda: ask(shard, "LLEN", layout.journal_key(0, journal.EVENTS)), "the registrar")


def info(shard, field):
    return int(parse_info(ask(shard, "INFO", "everything"))[field])


def calls(shard, *commands):
    """How often Valkey has run these commands."""
    stats = parse_info(ask(shard, "INFO", "commandstats"))
    counts = (stats.get(f"cmdstat_{command}", "calls=0") for command in commands)
    return sum(int(count.split(",")[0].removeprefix("calls=")) for count in counts)
