"""Runs the tree above the pods: in a shard's process, or in a sidecar that has no shards."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from rallypoint_common.address import Address
from rallypoint_common.host import first_to_end
from rallypoint_contracts.restarts import LEDGER_PATH, RESTARTS
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.signals import Topic
from rallypoint_contracts.stalls import ProgressReport
from rallypoint_coordinator.service import Coordinator
from rallypoint_engines.channels import Channels
from rallypoint_engines.interface import Engine
from rallypoint_engines.valkey.channels import DirectChannels
from rallypoint_signals.collector import Collector
from rallypoint_signals.evidence_log import logging_evidence
from rallypoint_signals.judges import DOCUMENTS, TOPICS, Judges
from rallypoint_signals.root import TreeRoot


def collecting(
    topics: Iterable[Topic[Any, Any]], generation: int, shard: int, own: Channels, top: Channels
) -> ExitStack:
    stack = ExitStack()
    for topic in topics:
        stack.callback(Collector(topic, generation, shard, own, top).close)
    return stack


async def run_branch(generation: int, shard: int, own: Address, top: Address, password: str | None) -> None:
    """The part of any shard but the first."""
    below, above = DirectChannels(own, password), DirectChannels(top, password)
    with collecting(TOPICS, generation, shard, below, above):
        await first_to_end(below.run(), above.run())


class TreeTop:
    """Shard 0's part. It outlives generations, as the HTTP port does."""

    def __init__(self, folder: Path, rules_file: Path | None = None) -> None:
        """Both are for the coordinator."""
        self._folder, self._rules_file = folder, rules_file
        self._coordinator: Coordinator | None = None
        self.judges: Judges | None = None
        self.documents: dict[str, Callable[[], object]] = {
            path: partial(self._document, path) for path in DOCUMENTS
        }
        self.documents[LEDGER_PATH] = self._ledger

    async def run_on_shard(
        self,
        own: Address,
        password: str | None,
        engine: Engine,
        generation: int,
        roster: Callable[[], Roster],
    ) -> None:
        """Not on the registrar's link, which a large message would hold up.

        And not on one connection: Valkey 9.1 garbles a message of over 16 KiB to its own publisher.
        """
        below, above = DirectChannels(own, password), DirectChannels(own, password)

        async def once_connected() -> None:
            await above.first_connected.wait()
            await self.run(above, engine, generation, roster, below)

        await first_to_end(below.run(), above.run(), once_connected())

    async def run(
        self,
        channels: Channels,
        engine: Engine,
        generation: int,
        roster: Callable[[], Roster],
        collectors: Channels | None = None,
    ) -> None:
        below = collectors or channels
        with (
            logging_evidence(channels, roster),
            collecting(TOPICS, generation, 0, below, below),
            closing(TreeRoot(generation, channels)) as root,
        ):
            judges = self.judges = Judges(root, engine, generation, roster)
            try:
                await first_to_end(judges.run(), self._coordinate(root, generation, roster))
            finally:
                if self.judges is judges:
                    self.judges = None

    async def _coordinate(self, root: TreeRoot, generation: int, roster: Callable[[], Roster]) -> None:
        seat = root.open(RESTARTS, lambda view: coordinator.hear(view))
        coordinator: Coordinator = Coordinator(
            self._folder, generation, seat.order, roster, self._progress, self._rules_file
        )
        self._coordinator = coordinator
        await coordinator.run()

    def _progress(self) -> ProgressReport | None:
        return self.judges.progress.report if self.judges else None

    def _ledger(self) -> object:
        return msgspec.to_builtins(self._coordinator.ledger) if self._coordinator else None

    def _document(self, path: str) -> object:
        return self.judges.documents[path]() if self.judges else None
