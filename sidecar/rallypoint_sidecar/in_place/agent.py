"""Runs a sidecar anew for each attempt, while its supervisors stay connected.

An attempt is a generation of the store, so it has fresh keys and a fresh roster, as in new pods. The sidecar
joins that roster under the name of its pod's seat. One whose pod has no seat opens no gateway.
"""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from rallypoint_common.errors import SetupError
from rallypoint_common.listeners import bind_socket
from rallypoint_contracts import wire
from rallypoint_contracts.restarts import (
    RESTARTS,
    Directive,
    GangPlan,
    Muster,
    RestartOrder,
    SupervisorReport,
    role_and_index,
)
from rallypoint_engines.channels import Channels
from rallypoint_engines.interface import Engine, nothing
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_sidecar.app import SidecarSettings, run_sidecar
from rallypoint_sidecar.gateway.delivery import deliver, deliver_supervisor
from rallypoint_sidecar.in_place.directives import directive_for, seat_of
from rallypoint_signals.pod import PodSignals
from rallypoint_supervisor import names

log = logging.getLogger(__name__)
_TICK, _IDLE_TICK = 0.05, 0.5


class Agent:
    def __init__(self, plan: GangPlan, settings: SidecarSettings) -> None:
        self._plan, self._settings = plan, settings
        self._reports: dict[str, SupervisorReport] = {}
        self._writers: dict[str, asyncio.StreamWriter] = {}
        self._order: RestartOrder | None = None
        self._generation = plan.first_attempt
        self._serving: tuple[int, str] | None = None
        self._alone = False
        self._hurry: Callable[[], None] = nothing
        self._news = asyncio.Event()

    async def run(self) -> None:
        """Until cancelled."""
        settings = self._settings
        while True:
            generation, seat = wanted = self._wanted()
            self._generation = generation
            turn = replace(settings, links=replace(settings.links, attempt=generation))
            if settings.shards:
                turn = replace(turn, node=seat) if seat else replace(turn, hook_dir=None)
            log.info("attempt %d, as %s", generation, seat or "a pod without ranks")
            await run_sidecar(turn, partial(self._serve, wanted))
            gc.unfreeze()
            gc.collect()

    def _wanted(self) -> tuple[int, str]:
        """The generation to serve, and this pod's seat in it."""
        order, reports = self._order, list(self._reports.values())
        ordered = order.attempt if order and order.step == "run" else 0
        generation = max(self._generation, ordered, *(report.attempt for report in reports))
        # Without shards, one sidecar serves all nodes.
        if not (reports and self._settings.shards):
            return generation, ""
        if generation in (ordered, reports[0].attempt):
            return generation, seat_of(self._plan, order if generation == ordered else None, reports[0])
        return generation, ""

    async def _serve(self, turn: tuple[int, str], engine: Engine, channels: Sequence[Channels]) -> None:
        """Returns when another turn is due."""
        settings = self._settings
        signals = PodSignals(settings.node or "", turn[0], channels, settings.home)
        self._hurry = signals.open(RESTARTS, self._muster, self._obey).hurry
        self._serving, self._alone = turn, False
        try:
            self._direct_all()
            while self._wanted() == turn:
                self._news.clear()
                if isinstance(engine, ShardedEngine) and engine.obsolete:
                    await self._follow_shards(engine)
                changing = self._order is None or self._order.step == "prepare"
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_TICK if changing else _IDLE_TICK):
                        await self._news.wait()
        finally:
            self._serving, self._hurry = None, nothing
            signals.close()

    async def _follow_shards(self, engine: ShardedEngine) -> None:
        """A new pod, or one that missed the order, learns from the shards which attempt they serve."""
        if (shards := await engine.usage()) is None:
            return
        self._generation = max(self._generation, *(shard.record.number or 0 for shard in shards))
        if shards[0].record.lost and not self._alone:
            self._alone = True
            self._direct_all()

    def _muster(self) -> Muster | None:
        plan = None if self._order else self._plan
        return Muster(self._plan.first_attempt, list(self._reports.values()), plan) if self._reports else None

    def _obey(self, order: RestartOrder) -> None:
        if order.first_attempt >= self._plan.first_attempt:
            self._order = order
            self._news.set()
            self._direct_all()

    def _direct_all(self) -> None:
        for slot in self._writers:
            self._direct(slot)

    def _direct(self, slot: str) -> None:
        """A program starts only once its attempt's gateway is open."""
        order, wanted = self._order, self._wanted()
        if self._alone:
            directive = Directive("alone", self._generation)
        elif order and order.attempt >= wanted[0] and (order.step != "run" or self._serving == wanted):
            directive = directive_for(self._plan, order, self._reports[slot])
        else:
            return
        if not self._writers[slot].is_closing():
            self._writers[slot].write(wire.encode(directive) + b"\n")

    async def attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One supervisor's connection."""
        report = None
        try:
            while line := await reader.readline():
                report = wire.decode(line, SupervisorReport, "a supervisor's report")
                role_and_index(report.slot)
                self._take(report)
                if self._writers.get(report.slot) is not writer:
                    self._writers[report.slot] = writer
                    self._direct(report.slot)
        except ValueError as error:
            log.warning("hanging up on a supervisor: %s", error)
            return
        except ConnectionError:
            pass
        finally:
            writer.close()
        if report and self._writers.get(report.slot) is writer:
            del self._writers[report.slot]
            ended_at = time.time() if report.code is None else report.ended_at
            self._take(msgspec.structs.replace(report, activity="gone", ended_at=ended_at))

    def _take(self, report: SupervisorReport) -> None:
        self._reports[report.slot] = report
        self._news.set()
        # That a program runs as ordered is no news, and thousands would say so at once.
        if report.activity != "running" and (report.activity != "stopping" or report.code or report.left_at):
            self._hurry()


@contextlib.asynccontextmanager
async def _listening(agent: Agent, folder: Path) -> AsyncIterator[None]:
    path = folder / names.SOCKET_FILE
    try:
        deliver(folder)
        deliver_supervisor(folder)
        server = await asyncio.start_unix_server(agent.attend, sock=bind_socket(path), backlog=1024)
    except OSError as error:
        raise SetupError(f"cannot serve supervisors in {folder}: {error.strerror or error}") from error
    try:
        yield
    finally:
        server.close()
        path.unlink(missing_ok=True)


async def run_in_place(plan: GangPlan, settings: SidecarSettings, folder: Path) -> None:
    agent = Agent(plan, settings)
    async with _listening(agent, folder):
        await agent.run()
