"""A shard whose disk is full, and one whose name does not resolve yet."""

import asyncio
import socket
from pathlib import Path

from rallypoint_common.address import Address
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.link import LinkSettings
from support import wire
from support.processes import http_get, wait_until

ON_A_SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none "$0" && exec "$@"']


def test_a_shard_on_a_full_disk_is_down_until_there_is_room(services, connect, key):
    shard, counter = services.shard(prefix=[*ON_A_SMALL_DISK, services.folder]).ready(), key()
    client = connect(services.sidecar([shard]).ready())
    assert shard.metric("shard_up") == 1
    ballast = Path(f"/proc/{shard.process.pid}/root{services.folder}/ballast")
    ballast.write_bytes(bytes(700_000))
    client.set(key(), bytes(400_000))
    client.send(wire.ADD, counter, 1)
    wait_until(lambda: shard.metric("shard_up") == 0)
    status, reason = http_get(shard.metrics_port, "/readyz")
    assert status == 503
    assert "No space left on device" in reason
    ballast.unlink()
    assert client.integer() == 1
    assert shard.ready().metric("shard_up") == 1


def test_shards_without_an_address_share_one_look_up_at_a_time(services, monkeypatch):
    shards, asked, resolve = services.shards(4), [], socket.getaddrinfo
    misses = 5

    def getaddrinfo(host, *arguments):
        asked.append((host, loop.time()))
        if len(asked) <= len(shards) + misses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *arguments)

    async def start():
        names = [Address(f"shard-{index}.invalid", shard.port) for index, shard in enumerate(shards)]
        engine = ShardedEngine(names, LinkSettings(0, None, 300), Activity())
        while engine.unready:
            await asyncio.sleep(0.01)
        await engine.close()

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        runner.run(start())
    hosts, times = zip(*asked, strict=True)
    assert len(asked) == 2 * len(shards) + misses
    assert len(set(hosts[len(shards) : 2 * len(shards)])) == len(shards)
    first_found = times[-len(shards)]
    assert first_found - times[0] > 4  # ten look-ups, where links on their own would make thirty
    assert times[-1] - first_found < 0.9  # less than one further turn
