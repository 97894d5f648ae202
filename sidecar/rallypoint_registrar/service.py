"""Runs one generation's registrar on the journals of an engine, and tells it whose links are gone."""

import asyncio
import time
from collections.abc import Collection, Sequence

from rallypoint_common.errors import SetupError
from rallypoint_common.host import first_to_end
from rallypoint_contracts import bundles, journal, wire
from rallypoint_contracts.roster import Roster
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import Engine, JournalTail
from rallypoint_registrar import snapshots
from rallypoint_registrar.deputies import Deputies, by_home
from rallypoint_registrar.link_watch import FRESH_SECONDS, MOST_ASKED, LinkWatch
from rallypoint_registrar.registrar import Registrar
from rallypoint_registrar.state import Sidecar

# Waking up costs more than an entry does, so in a large job entries get time to gather.
_PAUSE_PER_SIDECAR = 0.001
_LONGEST_PAUSE, _LONGEST_PAUSE_BEFORE_SEAL = 0.15, 0.03
_BEHIND = 500  # this many entries at once mean that more are waiting
_SIDECARS_SWEPT_PER_SECOND = 2000
_PROMPT_SECONDS = 2.0  # a deputy that takes longer to answer a sweep may have been away
_MOST_ROUNDS = 3  # of one check, while some deputy's answer comes long after the others'
# A snapshot costs about what an init does, so the journal may first grow by what several of them write.
_BYTES_KEPT, _BYTES_KEPT_PER_RANK, _SNAPSHOTS_KEPT = 256 << 10, 512, 2


class RegistrarService:
    def __init__(self, engine: Engine, generation: int, activity: Activity) -> None:
        self._engine, self._activity = engine, activity
        self._registrar, self._watch = Registrar(generation, activity.record_unreadable), LinkWatch()
        self._deputies = Deputies(engine)
        self._roster: Roster | None = None
        self._unchecked_since = 0
        self._seal_checks: set[asyncio.Task[None]] = set()
        self._sweep_checks: dict[int, asyncio.Future[list[str]]] = {}
        self._snapshot_bytes = self._later_bytes = 0

    async def run(self) -> None:
        """Replay the log, then follow it until cancelled. Raises BackendError if the log is lost."""
        self._record([journal.RollCall(0, [], seals=True)])
        try:
            await first_to_end(self._follow(), self._sweep())
        finally:
            for task in self._seal_checks:
                task.cancel()

    def roster(self) -> Roster:
        if self._roster is None:
            self._roster = self._registrar.roster()
        return self._roster

    async def _follow(self) -> None:
        registrar, tail = self._registrar, self._engine.follow(journal.EVENTS)
        async for batch in tail:
            self._apply(self._restore(batch) if tail.seen == len(batch) else batch)
            self._trim(tail)
            since, self._unchecked_since = self._unchecked_since, registrar.position
            if seated := registrar.take_unchecked():
                await self._check_before_seal(since, seated)
            elif len(batch) < _BEHIND:
                longest = _LONGEST_PAUSE_BEFORE_SEAL if self._seal_checks else _LONGEST_PAUSE
                await asyncio.sleep(min(_PAUSE_PER_SIDECAR * registrar.sidecar_count, longest))

    def _restore(self, batch: Sequence[bytes]) -> Sequence[bytes]:
        """The entries that follow the snapshot, if the journal begins with one."""
        if not snapshots.is_snapshot(batch[0]):
            return batch
        try:
            self._registrar.restore(batch[0])
        except wire.Unreadable as error:
            raise SetupError(str(error)) from None
        self._snapshot_bytes = len(batch[0])
        return batch[1:]

    def _apply(self, batch: Sequence[bytes]) -> None:
        self._roster, now, skipped = None, time.monotonic(), self._activity.record_unreadable
        entries = [bundles.read_bundle(data) or journal.read_entry(data, skipped) for data in batch]
        for entry in entries:
            if isinstance(entry, bundles.Bundle):
                self._deputies.heard(entry)
            else:
                self._watch.heard(entry[0], now)
        verdicts = self._registrar.apply(entries)
        self._deputies.deliver(self._registrar.take_admits(), verdicts)
        self._later_bytes += sum(map(len, batch))

    def _trim(self, tail: JournalTail) -> None:
        """It follows the verdicts on their link, so none is lost with the entries that brought it."""
        beyond = self._later_bytes - _BYTES_KEPT
        if (
            beyond > _SNAPSHOTS_KEPT * self._snapshot_bytes
            and beyond > _BYTES_KEPT_PER_RANK * self._registrar.size
        ):
            tail.trim(snapshot := self._registrar.snapshot())
            self._snapshot_bytes, self._later_bytes = len(snapshot), 0

    async def _check_before_seal(self, since: int, seated: Collection[Sidecar]) -> None:
        position, (direct, relayed) = self._registrar.position, by_home(seated)
        if relayed:
            task = asyncio.create_task(self._check_through_deputies(since, position, direct, relayed))
            self._seal_checks.add(task)
            task.add_done_callback(self._seal_checks.discard)
            return
        doubted = self._watch.before_seal(direct, await self._linked(direct), time.monotonic())
        if self._seal_checks:
            self._record([journal.Vouched(since, position, doubted)])
        else:
            self._record([journal.RollCall(position, doubted, seals=True)])

    async def _check_through_deputies(
        self, since: int, position: int, direct: list[Sidecar], relayed: dict[int, list[Sidecar]]
    ) -> None:
        for _ in range(_MOST_ROUNDS):
            answers = [self._deputies.check(home, some, seals=True) for home, some in relayed.items()]
            _, late = await asyncio.wait(answers, timeout=2 * FRESH_SECONDS)
            doubted = [sidecar for some in await asyncio.gather(*answers) for sidecar in some]
            if not late:
                break
        doubted += self._watch.before_seal(direct, await self._linked(direct), time.monotonic())
        self._record([journal.Vouched(since, position, doubted)])

    async def _sweep(self) -> None:
        registrar, swept = self._registrar, 0
        while True:
            await asyncio.sleep(max(1, swept / _SIDECARS_SWEPT_PER_SECOND))
            position = registrar.position
            watched, summoned = by_home(registrar.watched())
            linked: set[str] = set()
            for home, doubted in (await self._ask_deputies(summoned)).items():
                watched += summoned[home]
                linked |= {one.id for one in summoned[home]}.difference(doubted)
            linked |= await self._linked([one for one in watched if not one.post])
            swept = len(watched)
            self._record(self._watch.sweep(position, watched, linked, time.monotonic()))
            awaited = registrar.awaited(MOST_ASKED + 1)
            self._record(self._watch.while_held_up(registrar.position, awaited, time.monotonic()))

    async def _ask_deputies(self, summoned: dict[int, list[Sidecar]]) -> dict[int, list[str]]:
        """The prompt answers. The clock of a summons starts again for the pods of any other deputy."""
        checks = self._sweep_checks
        asked = [home for home in summoned if home not in checks or checks[home].done()]
        checks |= {home: self._deputies.check(home, summoned[home], seals=False) for home in asked}
        if asked:
            await asyncio.wait([checks[home] for home in asked], timeout=_PROMPT_SECONDS)
        return {home: checks[home].result() for home in asked if checks[home].done()}

    async def _linked(self, sidecars: Collection[Sidecar]) -> set[str]:
        """Each gateway follows its own verdicts, so whether it does shows whether its link is there."""
        ids = {journal.verdict_journal(one.id): one.id for one in sidecars}
        return {ids[name] for name in await self._engine.followed(list(ids))} if ids else set()

    def _record(self, events: list[journal.JournalEvent]) -> None:
        if events:
            self._engine.append(journal.EVENTS, journal.encode_entry(journal.REGISTRAR, events))
