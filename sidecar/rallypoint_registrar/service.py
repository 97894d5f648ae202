"""Runs one generation's registrar on the journals of an engine."""

import asyncio

from rallypoint_contracts import journal, wire
from rallypoint_contracts.roster import Roster
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import Engine
from rallypoint_registrar.registrar import Registrar

_PAUSE_PER_SIDECAR = 0.001
_LONGEST_PAUSE = 0.15
_BEHIND = 500  # this many entries at once mean that more are waiting


class RegistrarService:
    def __init__(self, engine: Engine, generation: int, activity: Activity) -> None:
        self._engine, self._activity = engine, activity
        self._registrar = Registrar(generation)
        self._roster: Roster | None = None

    async def run(self) -> None:
        """Replay the log, then follow it until cancelled. Raises BackendError if the log is lost."""
        async for batch in self._engine.follow(journal.EVENTS):
            self._roster = None
            entries = (journal.read_entry(data, self._activity.record_unreadable) for data in batch)
            for sidecar, verdicts in self._registrar.apply(entries).items():
                self._engine.append(journal.verdict_journal(sidecar), wire.encode(verdicts))
            if len(batch) < _BEHIND:
                # Waking up costs more than an entry does, so in a large job entries get time to gather.
                await asyncio.sleep(min(_PAUSE_PER_SIDECAR * self._registrar.sidecar_count, _LONGEST_PAUSE))

    def roster(self) -> Roster:
        if self._roster is None:
            self._roster = self._registrar.roster()
        return self._roster
