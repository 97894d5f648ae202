"""Runs the tree above the pods: in a shard's process, or in a sidecar that has no shards."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from rallypoint_common.address import Address
from rallypoint_common.host import first_to_end
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.signals import Topic
from rallypoint_engines.channels import Channels
from rallypoint_engines.interface import Engine
from rallypoint_engines.valkey.channels import DirectChannels
from rallypoint_signals.collector import Collector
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

    def __init__(self) -> None:
        self.judges: Judges | None = None
        self.documents: dict[str, Callable[[], object]] = {
            path: partial(self._document, path) for path in DOCUMENTS
        }

    async def run(
        self, channels: Channels, engine: Engine, generation: int, roster: Callable[[], Roster]
    ) -> None:
        with (
            collecting(TOPICS, generation, 0, channels, channels),
            closing(TreeRoot(generation, channels)) as root,
        ):
            judges = self.judges = Judges(root, engine, generation, roster)
            try:
                await judges.run()
            finally:
                if self.judges is judges:
                    self.judges = None

    def _document(self, path: str) -> object:
        return self.judges.documents[path]() if self.judges else None
