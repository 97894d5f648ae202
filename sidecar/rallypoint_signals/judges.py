"""The topics that the tree carries, and their judges, which sit beside one generation's registrar."""

from collections.abc import Callable
from typing import Any

import msgspec

from rallypoint_contracts import stalls
from rallypoint_contracts.motion import MOTION
from rallypoint_contracts.restarts import RESTARTS
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.signals import Topic
from rallypoint_contracts.stacks import STACKS
from rallypoint_engines.interface import Engine
from rallypoint_signals.awaited import record_awaited
from rallypoint_signals.progress.judge import seat_judge
from rallypoint_signals.root import TreeRoot

TOPICS: tuple[Topic[Any, Any], ...] = (MOTION, RESTARTS, STACKS)
# The judges' paths on the HTTP port, which asks for no password.
DOCUMENTS: tuple[str, ...] = (stalls.PATH,)


class Judges:
    def __init__(self, root: TreeRoot, engine: Engine, generation: int, roster: Callable[[], Roster]) -> None:
        self.progress, self._engine = seat_judge(root), engine
        self.documents: dict[str, Callable[[], object]] = {
            stalls.PATH: lambda: msgspec.to_builtins(self.progress.report)
        }

    async def run(self) -> None:
        """Until cancelled."""
        await record_awaited(lambda: self.progress.report, self._engine)
