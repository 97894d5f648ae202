"""Follows the local Valkey: its health, its newest generation, and on shard 0 the registrar of that."""

import asyncio
import logging
from collections.abc import Iterable

from prometheus_client.core import Metric

from rallypoint_common.errors import BackendError, SetupError
from rallypoint_common.host import first_to_end
from rallypoint_contracts import wire
from rallypoint_contracts.shard_status import ShardStatus
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.channels import DIRECT_CHANNEL
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.generation import GenerationRecord, read_generation
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_engines.valkey.resp import RespConnection, ShardRefused
from rallypoint_registrar.deputy.hosting import run_deputy
from rallypoint_registrar.service import RegistrarService
from rallypoint_relay.server import Relay
from rallypoint_shard import exporter
from rallypoint_shard.valkey import ShardSettings
from rallypoint_signals.hosting import TreeTop, run_branch

log = logging.getLogger(__name__)

_RETRY = 0.05
_ANSWER_TIMEOUT = 3.0
_REGISTRAR_OUTAGE_TIMEOUT = 300.0


class Monitor:
    def __init__(self, settings: ShardSettings, relay: Relay) -> None:
        self._settings, self._relay = settings, relay
        self._backlog = exporter.granted_backlog(settings.backlog)
        self._overflows_at_start = exporter.listen_overflows()
        self._connection: RespConnection | None = None
        self._changed = asyncio.Event()
        self._generation = GenerationRecord()
        self._registrar: RegistrarService | None = None
        self._registrar_task: asyncio.Task[None] | None = None
        self._deputy_task: asyncio.Task[None] | None = None
        self._registrar_activity = Activity()
        self.tree_top = TreeTop(settings.folder, settings.restart_rules)
        self._branch_task: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Ends only by an error, such as UnreadableFormat."""
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    try:
                        await self._follow_generations(tasks)
                    except OSError:  # Valkey is still starting, or loading its data
                        await asyncio.sleep(_RETRY)
        except* SetupError as errors:
            raise errors.exceptions[0] from None

    async def _follow_generations(self, tasks: asyncio.TaskGroup) -> None:
        settings = self._settings
        connection = await RespConnection.open(
            settings.local_address, settings.password, b"exporter", lambda *_: self._changed.set()
        )
        connection.closed.add_done_callback(lambda _: self._changed.set())
        try:
            connection.subscribe(layout.NOTICE_CHANNEL, layout.MUTABLE_CHANNEL)
            while True:
                self._changed.clear()
                before = self._generation
                self._generation = await read_generation(connection, str(settings.folder))
                self._connection = connection
                if self._generation.epoch != before.epoch:
                    self._replace_registrar(tasks)
                    self._replace_deputy(tasks)
                    self._replace_branch(tasks)
                await self._changed.wait()
        finally:
            self._connection = None
            connection.abort("the exporter is closing")

    def _replace_registrar(self, tasks: asyncio.TaskGroup) -> None:
        if self._registrar_task:
            self._registrar_task.cancel()
        self._registrar = None
        record = self._generation
        if record.index == 0 and record.number is not None:
            self._registrar_task = tasks.create_task(self._run_registrar(record.number, record.shard_count))

    def _replace_deputy(self, tasks: asyncio.TaskGroup) -> None:
        if self._deputy_task:
            self._deputy_task.cancel()
        record, settings = self._generation, self._settings
        if record.index is not None and record.number is not None and settings.peers:
            links = LinkSettings(record.number, settings.password, _REGISTRAR_OUTAGE_TIMEOUT, b"deputy")
            places = record.index, record.shard_count, settings.local_address, settings.peers[0]
            self._deputy_task = tasks.create_task(run_deputy(*places, links))

    def _replace_branch(self, tasks: asyncio.TaskGroup) -> None:
        if self._branch_task:
            self._branch_task.cancel()
        record, settings = self._generation, self._settings
        if record.index and record.number is not None and settings.peers:
            places = settings.local_address, settings.peers[0]
            branch = run_branch(record.number, record.index, *places, settings.password)
            self._branch_task = tasks.create_task(branch)

    async def _run_registrar(self, generation: int, shard_count: int) -> None:
        links = LinkSettings(generation, self._settings.password, _REGISTRAR_OUTAGE_TIMEOUT, b"registrar")
        self._registrar_activity = Activity()
        engine = ShardedEngine([self._settings.local_address], links, self._registrar_activity, shard_count)
        try:
            self._registrar = RegistrarService(engine, generation, self._registrar_activity)
            own, password = self._settings.local_address, self._settings.password
            judging = self.tree_top.run_on_shard(own, password, engine, generation, self._registrar.roster)
            await first_to_end(engine.run(), self._registrar.run(), judging)
        except BackendError as error:
            log.warning("the registrar of attempt %d stops: %s", generation, error)
        finally:
            await engine.close()

    def roster(self) -> object:
        return self._registrar.roster() if self._registrar else None

    def status(self) -> ShardStatus:
        return {
            "version": wire.VERSION,
            "backlog": self._backlog,
            "attempt": self._generation.number,
            "lost": self._generation.needed,
            "data_lost": self._generation.lost,
        }

    async def unready(self) -> str | None:
        if self._connection is None:
            return "valkey-server is starting"
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                await self._connection.call(b"PING")
        except ShardRefused as error:  # Valkey refuses even this while it cannot write its log
            return f"valkey-server refuses requests, with its data in {self._settings.folder}: {error}"
        except OSError as error:
            return f"valkey-server does not answer: {error or 'timed out'}"
        return None

    async def metrics(self) -> Iterable[Metric]:
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                from_valkey = await self._valkey_metrics(self._connection) if self._connection else []
        except OSError:
            from_valkey = []
        up = bool(from_valkey) and await self.unready() is None
        overflows = exporter.listen_overflows() - self._overflows_at_start
        lost = self._generation.lost
        own = exporter.host_metrics(up, self._backlog, overflows, lost)
        relayed = exporter.relay_metric(self._relay.sidecars)
        return [*own, relayed, *exporter.registrar_metrics(self._registrar_activity), *from_valkey]

    async def _valkey_metrics(self, connection: RespConnection) -> list[Metric]:
        keys = await connection.call(b"EVAL_RO", _COUNT_KEYS, 0, layout.ROOT + b"*/space/*/keys")
        info = exporter.parse_info(await connection.call(b"INFO", b"clients", b"memory", b"stats", b"cpu"))
        _, direct = await connection.call(b"PUBSUB", b"NUMSUB", DIRECT_CHANNEL)
        return list(exporter.valkey_metrics(info, 1 + self._registrar_activity.links_up + direct, keys))


# A queue's name can match the pattern too, hence the pcall.
_COUNT_KEYS = b"""
local total = 0
for _, name in ipairs(redis.call('KEYS', ARGV[1])) do
  total = total + (tonumber(redis.pcall('HLEN', name)) or 0)
end
return total
"""
