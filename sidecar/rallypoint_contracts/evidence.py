"""A failed rank's traceback and last output, on their way from its sidecar into shard 0's log.

They travel on a channel that stores nothing, behind the job's password, and end where only those who may read
the job's logs can read them. They must never reach the roster, a status or an Event.
"""

import zlib
from dataclasses import dataclass

from rallypoint_contracts import wire
from rallypoint_contracts.endings import ProcessEnd

CHANNEL = b"rp/evidence"
MARK = "rallypoint evidence: "
"""Begins each such line of the log. JSON follows."""
MAX_CHARACTERS = 4000
"""Of the traceback, and of the output."""
_MAX_BYTES = 1 << 17


@dataclass(frozen=True)
class RankEvidence:
    attempt: int
    ending: ProcessEnd
    traceback: str = ""
    output: str = ""


def packed(evidence: RankEvidence) -> bytes:
    """Small, since every pod may fail at once."""
    return zlib.compress(wire.encode(evidence))


def unpacked(message: bytes) -> RankEvidence:
    """Raises wire.Unreadable."""
    try:
        return wire.decode(zlib.decompressobj().decompress(message, _MAX_BYTES), RankEvidence, "evidence")
    except zlib.error as error:
        raise wire.Unreadable(f"evidence is unreadable: {error}") from None


def as_log_line(evidence: RankEvidence) -> str:
    return MARK + wire.encode(evidence).decode()


def in_log(log: str) -> list[RankEvidence]:
    """A line that the log's rotation has cut is left out."""
    found = []
    for line in log.splitlines():
        if line.startswith(MARK):
            try:
                found.append(wire.decode(line.removeprefix(MARK), RankEvidence, "evidence"))
            except wire.Unreadable:
                continue
    return found
