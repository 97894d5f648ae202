"""Runs the coordinator for one generation: hears the pods, keeps the ledger on disk, and gives the orders."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rallypoint_contracts import wire
from rallypoint_contracts.restarts import Ledger, Muster, RestartOrder, RestartRules, SupervisorReport
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.signals import TreeView
from rallypoint_contracts.stalls import ProgressReport
from rallypoint_coordinator.probes import Prober
from rallypoint_coordinator.sight import Sight

log = logging.getLogger(__name__)

LEDGER_FILE = "restarts.json"
_TICK, _IDLE_TICK = 0.05, 1.0
_REST = 3  # after a step, the pause is at least this many times as long
_BEAT_SECONDS = 10
_PROBE_AFTER_SECONDS = 3.0


class Coordinator:
    def __init__(
        self,
        folder: Path,
        generation: int,
        order: Callable[[RestartOrder], None],
        roster: Callable[[], Roster | None],
        progress: Callable[[], ProgressReport | None] = lambda: None,
        rules_file: Path | None = None,
    ) -> None:
        """The rules in `rules_file`, if it has any, replace the plan's."""
        self._file, self._generation = folder / LEDGER_FILE, generation
        self._order, self._roster, self._progress, self._rules_file = order, roster, progress, rules_file
        stored = read_ledger(folder)
        self.ledger = stored if stored and stored.attempt >= generation else None
        self._reports: dict[str, SupervisorReport] = {}
        self._heard: set[str] = set()
        self._silent: dict[str, float] = {}
        self._prober = Prober()
        self._started = time.time()
        self._alarmed_at: float | None = None
        self._news = asyncio.Event()

    def hear(self, view: TreeView[Muster]) -> None:
        muster, ledger = view.state, self.ledger
        if muster and muster.plan and self._opens(muster):
            from rallypoint_coordinator import machine  # only a job that restarts in place pays for this

            ledger = self.ledger = machine.opened(muster.plan, time.time())
            self._reports.clear()
        if ledger is None:
            return
        reports = muster.reports if muster and muster.first_attempt == ledger.plan.first_attempt else []
        self._heard = {report.slot for report in reports}
        self._reports |= {report.slot: report for report in reports}
        self._news.set()

    def _opens(self, muster: Muster) -> bool:
        """Pods that have run before, and meet no ledger, meet a shard that has lost it."""
        later = self.ledger is None or muster.first_attempt > self.ledger.plan.first_attempt
        fresh = muster.first_attempt == self._generation and all(one.attempt < 0 for one in muster.reports)
        return later and fresh

    async def run(self) -> None:
        """Until cancelled."""
        await self._news.wait()
        probing = asyncio.create_task(self._probe_the_silent())
        try:
            while True:
                self._news.clear()
                began = time.monotonic()
                try:
                    hurried = self._step()
                except Exception:  # the process also serves the store, which running ranks may need
                    log.exception("the coordinator has failed, and tries again")
                    await asyncio.sleep(_BEAT_SECONDS)
                    continue
                await asyncio.sleep(_REST * (time.monotonic() - began))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_TICK if hurried else _IDLE_TICK):
                        await self._news.wait()
        finally:
            probing.cancel()

    def _step(self) -> bool:
        """Whether the next step may differ soon, without any news from the pods."""
        from rallypoint_coordinator import machine

        before = self.ledger
        assert before is not None
        rules = _read_rules(self._rules_file) or before.plan.rules
        ledger = replace(before, plan=replace(before.plan, rules=rules))
        sight = self._sight(ledger)
        troubled = machine.is_in_trouble(ledger, sight)
        self._alarmed_at = (self._alarmed_at or sight.now) if troubled else None
        # Once its first pod has the order, the next generation's coordinator runs the attempt.
        if ledger.step != "run" or ledger.attempt == self._generation:
            alarmed_for = sight.now - (self._alarmed_at or sight.now)
            ledger = machine.advanced(ledger, replace(sight, alarmed_for=alarmed_for))
        if (ledger.attempt, ledger.step) != (before.attempt, before.step):
            _save(self._file, ledger)  # first, so that no order is ever taken back
            log.info("attempt %d: %s", ledger.attempt, ledger.step)
        elif ledger.finished != before.finished:
            _save(self._file, ledger)
        self.ledger = ledger
        self._order(replace(machine.order_of(ledger), beat=int(sight.now // _BEAT_SECONDS)))
        return troubled

    def _sight(self, ledger: Ledger) -> Sight:
        now = time.time()
        known = self._reports.keys() | {holder.slot for holder in ledger.holders.values()}
        self._silent = {slot: self._silent.get(slot, now) for slot in known - self._heard}
        self._prober.unreachable &= self._silent.keys()
        silence = self._silent, self._prober.unreachable
        return Sight(now, self._reports, self._roster, *silence, self._progress(), now - self._started)

    async def _probe_the_silent(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_TICK)
            if self.ledger is None or not (port := self.ledger.plan.probe_port):
                continue
            long_ago = time.time() - _PROBE_AFTER_SECONDS
            holders = self.ledger.holders.values()
            silent = [one for one in holders if one.address and self._silent.get(one.slot, 1e18) < long_ago]
            heard = [address for slot in self._heard if (address := self._reports[slot].address)]
            await self._prober.probe(silent, heard, port)


def _read_rules(file: Path | None) -> RestartRules | None:
    """The file is empty until the user changes a rule."""
    try:
        return wire.decode(file.read_bytes(), RestartRules, str(file)) if file else None
    except (OSError, wire.Unreadable):
        return None


def read_ledger(folder: Path) -> Ledger | None:
    file = folder / LEDGER_FILE
    try:
        return wire.decode(file.read_bytes(), Ledger, str(file))
    except FileNotFoundError:
        return None
    except (OSError, wire.Unreadable) as error:
        log.error("no restart in place is possible: %s", error)
        return None


def _save(file: Path, ledger: Ledger) -> None:
    draft = file.with_suffix(".draft")
    with draft.open("wb") as output:
        output.write(wire.encode(ledger))
        output.flush()
        os.fsync(output.fileno())
    draft.replace(file)
