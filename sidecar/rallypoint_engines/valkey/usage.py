"""Who still uses a generation. A sidecar shows that it does by a subscription, which ends with its link."""

import re
from dataclasses import dataclass

from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.generation import GenerationRecord, read_generation
from rallypoint_engines.valkey.resp import RespConnection


@dataclass(frozen=True)
class ShardUsage:
    record: GenerationRecord
    uptime: int
    users: int  # sidecars that have clients
    waiting: int  # those of them that know of a loss, and have a client waiting for a key


async def read_usage(connection: RespConnection, holder: str) -> ShardUsage:
    record = await read_generation(connection, holder)
    channels = (*layout.usage_channels(record.number or 0), layout.NOTICE_CHANNEL, layout.MUTABLE_CHANNEL)
    users, waiting, links, current = (await connection.call(b"PUBSUB", b"NUMSUB", *channels))[1::2]
    if links > current and users == waiting:
        # A sidecar of format 1 does not say. But it leaves a lost generation as soon as it has no client.
        users += (await connection.call(b"CLIENT", b"LIST", b"TYPE", b"pubsub")).count(b" name=sidecar ")
    uptime = re.findall(rb"uptime_in_seconds:(\d+)", await connection.call(b"INFO", b"server"))
    return ShardUsage(record, int(uptime[0]), users, waiting)
