"""What the sidecar's clients are doing, as plain numbers: the metrics read them, and so does the pacing."""

import logging
from bisect import bisect_left
from dataclasses import dataclass, field

log = logging.getLogger(__name__)

WAIT_BUCKETS = (0.001, 0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 900, float("inf"))
ERROR_KINDS = ("store", "network", "backend", "protocol")


@dataclass(slots=True)
class Activity:
    open_connections: int = 0
    awaiting_engine: int = 0
    parked: int = 0
    connections: int = 0
    reads: int = 0
    requests: list[int] = field(default_factory=lambda: [0] * 256)  # by opcode
    errors: dict[str, int] = field(default_factory=lambda: dict.fromkeys(ERROR_KINDS, 0))
    waits: list[int] = field(default_factory=lambda: [0] * len(WAIT_BUCKETS))
    wait_seconds: float = 0.0
    links_up: int = 0
    reconnects: int = 0
    unreadable_entries: int = 0

    def record_unreadable(self, why: Exception) -> None:
        self.unreadable_entries += 1
        # The 1st, 2nd, 4th and so on: a replay meets each of them again.
        if self.unreadable_entries.bit_count() == 1:
            log.warning("skipped, as number %d: %s", self.unreadable_entries, why)

    def record_wait(self, seconds: float) -> None:
        self.waits[bisect_left(WAIT_BUCKETS, seconds)] += 1
        self.wait_seconds += seconds
