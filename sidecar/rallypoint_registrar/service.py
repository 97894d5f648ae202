"""Runs one generation's registrar on the journals of an engine."""

import asyncio
import json
from typing import Any

from rallypoint_contracts import journal as messages
from rallypoint_engines.interface import Engine
from rallypoint_registrar.registrar import Registrar

_PAUSE_PER_SIDECAR = 0.001
_LONGEST_PAUSE = 0.15
_BEHIND = 500  # this many entries at once mean that more are waiting


class RegistrarService:
    def __init__(self, engine: Engine, generation: int) -> None:
        self._engine = engine
        self._registrar = Registrar(generation)
        self._roster: dict[str, Any] | None = None

    async def run(self) -> None:
        """Replay the log, then follow it until cancelled. Raises BackendError if the log is lost."""
        async for entries in self._engine.follow(messages.EVENTS):
            self._roster = None
            for sidecar, verdicts in self._registrar.apply(map(json.loads, entries)).items():
                self._engine.append(messages.verdict_journal(sidecar), messages.encode(verdicts))
            if len(entries) < _BEHIND:
                # Waking up costs more than an entry does, so in a large job entries get time to gather.
                await asyncio.sleep(min(_PAUSE_PER_SIDECAR * self._registrar.sidecar_count, _LONGEST_PAUSE))

    def roster(self) -> dict[str, Any]:
        """A `roster.Roster`."""
        if self._roster is None:
            self._roster = dict(self._registrar.roster())
        return self._roster
