"""Writes the evidence of an attempt's first few failures into shard 0's log, which outlives the workers."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rallypoint_contracts import evidence
from rallypoint_contracts.endings import sort_of
from rallypoint_contracts.evidence import RankEvidence
from rallypoint_contracts.roster import Roster
from rallypoint_engines.channels import Channels
from rallypoint_signals.pace import Mishaps

# For each attempt. Word comes in no strict order, so the first failure need not be the first heard.
_QUOTAS = {"failed": 4, "raised before init": 2, "victim": 1, "clean": 2, "awaited": 1}


class EvidenceLog:
    def __init__(self, roster: Callable[[], Roster], write: Callable[[RankEvidence], None]) -> None:
        self._roster, self._write = roster, write
        self._counts: Counter[tuple[int, str]] = Counter()
        self._left: list[RankEvidence] = []

    def hear(self, found: RankEvidence) -> None:
        sort = "awaited" if self._was_awaited(found) else sort_of(found.ending)
        if self._counts[found.attempt, sort] >= _QUOTAS.get(sort, 0):
            return
        self._counts[found.attempt, sort] += 1
        if sort == "clean":
            self._left.append(found)
        else:
            self._write(found)
        # A rank that leaves is of interest only once another has missed it.
        while self._left and self._counts[found.attempt, "victim"]:
            self._write(self._left.pop(0))

    def _was_awaited(self, found: RankEvidence) -> bool:
        if self._counts[found.attempt, "awaited"]:
            return False
        awaited = [one for one in self._roster().get("endings", ()) if one["how"] == "awaited"]
        return any(one["rank"] == found.ending.get("rank") for one in awaited[-2:])


@contextmanager
def logging_evidence(channels: Channels, roster: Callable[[], Roster]) -> Iterator[None]:
    log = EvidenceLog(roster, lambda found: print(evidence.as_log_line(found), file=sys.stderr, flush=True))
    mishaps = Mishaps("the log of evidence")

    def take(message: bytes) -> None:
        if message:
            log.hear(evidence.unpacked(message))

    channels.subscribe(evidence.CHANNEL, lambda message: mishaps.guard(partial(take, message)))
    try:
        yield
    finally:
        channels.unsubscribe(evidence.CHANNEL)
