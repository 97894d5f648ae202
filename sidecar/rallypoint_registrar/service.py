"""Runs one generation's registrar on the journals of an engine, and tells it whose links are gone."""

import asyncio
import time
from collections.abc import Callable, Collection, Container, Sequence

from rallypoint_contracts import journal, wire
from rallypoint_contracts.roster import Roster
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import Engine
from rallypoint_registrar.link_watch import LinkWatch
from rallypoint_registrar.registrar import Registrar
from rallypoint_registrar.state import Sidecar

_PAUSE_PER_SIDECAR = 0.001
_LONGEST_PAUSE = 0.15
_BEHIND = 500  # this many entries at once mean that more are waiting
_SIDECARS_SWEPT_PER_SECOND = 2000

Judge = Callable[[int, Collection[Sidecar], Container[str], float], list[journal.JournalEvent]]


class RegistrarService:
    def __init__(self, engine: Engine, generation: int, activity: Activity) -> None:
        self._engine, self._activity = engine, activity
        self._registrar, self._watch = Registrar(generation), LinkWatch()
        self._roster: Roster | None = None

    async def run(self) -> None:
        """Replay the log, then follow it until cancelled. Raises BackendError if the log is lost."""
        self._record([journal.RollCall(0, [], seals=True)])
        sweeping = asyncio.create_task(self._sweep())
        try:
            async for batch in self._engine.follow(journal.EVENTS):
                self._apply(batch)
                if seated := self._registrar.take_unchecked():
                    await self._check_links(seated, self._watch.before_seal)
                elif len(batch) < _BEHIND:
                    # Waking up costs more than an entry does, so in a large job entries get time to gather.
                    await asyncio.sleep(
                        min(_PAUSE_PER_SIDECAR * self._registrar.sidecar_count, _LONGEST_PAUSE)
                    )
        finally:
            sweeping.cancel()

    def roster(self) -> Roster:
        if self._roster is None:
            self._roster = self._registrar.roster()
        return self._roster

    def _apply(self, batch: Sequence[bytes]) -> None:
        self._roster, now = None, time.monotonic()
        entries = [journal.read_entry(data, self._activity.record_unreadable) for data in batch]
        for sender, _ in entries:
            self._watch.heard(sender, now)
        for sidecar, verdicts in self._registrar.apply(entries).items():
            self._engine.append(journal.verdict_journal(sidecar), wire.encode(verdicts))

    async def _sweep(self) -> None:
        registrar = self._registrar
        while True:
            await asyncio.sleep(max(1, registrar.sidecar_count / _SIDECARS_SWEPT_PER_SECOND))
            if everyone := registrar.not_absent():
                await self._check_links(everyone, self._watch.sweep)
            self._record(self._watch.while_held_up(registrar.position, registrar.awaited(), time.monotonic()))

    async def _check_links(self, sidecars: Collection[Sidecar], judge: Judge) -> None:
        """Each gateway follows its own verdicts, so whether it does shows whether its link is there."""
        position, ids = (
            self._registrar.position,
            {journal.verdict_journal(one.id): one.id for one in sidecars},
        )
        linked = {ids[name] for name in await self._engine.followed(list(ids))}
        self._record(judge(position, sidecars, linked, time.monotonic()))

    def _record(self, events: list[journal.JournalEvent]) -> None:
        if events:
            self._engine.append(journal.EVENTS, journal.encode_entry(journal.REGISTRAR, events))
