"""A shard's record of the generation that it serves. store.lua writes it, and this is its one reader."""

from dataclasses import dataclass

from rallypoint_common.errors import SetupError
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.resp import RespConnection


class UnreadableFormat(SetupError):
    def __init__(self, holder: str, found: bytes) -> None:
        super().__init__(
            f"{holder} holds data of format {found.decode(errors='replace')}, and this release reads none "
            f"above format {layout.FORMAT}: use the release that wrote it, or an empty shard"
        )


@dataclass(frozen=True)
class GenerationRecord:
    """The defaults are those of a shard that no sidecar has greeted yet."""

    number: int | None = None
    epoch: bytes = b""  # a unique name for this generation's data on this shard
    index: int | None = None
    shard_count: int = 0
    lost: bool = False  # the generation's data is gone
    needed: bool = False  # and a request has failed for that

    @property
    def usable(self) -> int:
        """The lowest generation that the shard can serve."""
        return (self.number or 0) + self.lost


async def read_generation(connection: RespConnection, holder: str) -> GenerationRecord:
    """Raises UnreadableFormat, which calls the shard `holder`."""
    fields: dict[bytes, bytes] = await connection.call(b"HGETALL", layout.GENERATION_KEY)
    if not fields:
        return GenerationRecord()
    found = fields.get(b"format", b"unknown")
    if not (found.isdigit() and int(found) <= layout.FORMAT):
        raise UnreadableFormat(holder, found)
    index, count = map(int, fields[b"place"].split(b"/"))
    return GenerationRecord(
        int(fields[b"number"]), fields[b"epoch"], index, count, b"lost" in fields, b"needed" in fields
    )
