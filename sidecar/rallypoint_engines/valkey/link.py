"""Keeps one shard's pipeline connected, and notices when the shard is away, frozen, or no longer the same."""

import asyncio
import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass

from rallypoint_common.address import Address
from rallypoint_common.errors import BackendError, OutageError, RequestError
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.generation import UnreadableFormat, read_generation
from rallypoint_engines.valkey.pacing import Pacer
from rallypoint_engines.valkey.pipeline import Pipeline
from rallypoint_engines.valkey.resp import RespConnection, ShardRefused, pack
from rallypoint_engines.valkey.timing import (
    FIRST_BACKOFF,
    MAX_BACKOFF,
    Countdown,
    LookUpTurns,
    backoff,
    watch,
)
from rallypoint_engines.valkey.usage import ShardUsage, read_usage

log = logging.getLogger(__name__)

MAX_PATIENCE = 5.0


@dataclass(frozen=True)
class LinkSettings:
    attempt: int
    password: str | None
    outage_timeout: float
    client_name: bytes = b"sidecar"

    @property
    def generation(self) -> int:
        """The store's own name for `attempt`, which has the released spelling of the flag."""
        return self.attempt

    @property
    def patience(self) -> float:
        """How long a shard may stay silent before we ask, and again before we take it for frozen."""
        return min(MAX_PATIENCE, self.outage_timeout / 4)


async def _install(connection: RespConnection) -> None:
    _, *loaded = await connection.transact(layout.INSTALLATION)  # there may be nothing to delete
    for reply in loaded:
        if isinstance(reply, Exception):
            raise ShardRefused(str(reply))


class Link:
    def __init__(
        self,
        address: Address,
        place: bytes,
        settings: LinkSettings,
        pacer: Pacer,
        look_ups: LookUpTurns,
        activity: Activity,
    ) -> None:
        """`place` is "index/count": every sidecar must give a shard the same one."""
        self.pipeline = Pipeline(settings.generation, pacer)
        self.pipeline.on_refused = self._report_need
        self.problem: str | None = f"shard {address} is not connected yet"
        self.obsolete = False  # the shard will never serve this generation again
        self.neighbour: Link | None = None
        self.on_stale: Callable[[], None] = nothing
        self._address, self._place, self._settings, self._activity = address, place, settings, activity
        self._connection: RespConnection | None = None
        self._greeted = asyncio.Event()
        self._epoch = b""
        self._vouched_for = False
        self._was_up = False
        self._missed = False  # a request has failed since the link was last in service
        self._look_ups, self._unresolved = look_ups, False
        self._condemned = False
        self._need_reported = False
        self._logged = ""
        self._outage = Countdown(settings.outage_timeout, self._give_up)
        self.pipeline.on_served = self._outage.stop
        self._subscribers: dict[bytes, Callable[[bytes], None]] = {}

    @property
    def hindrance(self) -> str | None:
        """The problem, unless the link has served before and no client has missed it since."""
        return self.problem if self._missed or not self._was_up else None

    async def usage(self) -> ShardUsage:
        if not self._greeted.is_set() or self._connection is None:
            raise ConnectionError(self.problem)
        return await read_usage(self._connection, f"shard {self._address}")

    async def run(self) -> None:
        """Ends only by raising UnreadableFormat."""
        self._outage.start()
        failures = 0
        try:
            while True:
                before = self.pipeline.acknowledged
                try:
                    reason = await self._hold_connection()
                except OSError as error:
                    reason = str(error) or "it does not answer"
                    self._note_look_up(failed=isinstance(error, socket.gaierror))
                failures = 0 if self.pipeline.acknowledged > before else failures + 1
                self._went_down(reason)
                if self._unresolved:
                    failures = 0
                    await self._look_ups.wait()
                else:
                    await asyncio.sleep(backoff(failures, min(MAX_BACKOFF, self._settings.patience)))
        except UnreadableFormat as error:
            self._condemn(b"unreadable", str(error).encode())
            raise
        finally:
            self._outage.stop()

    def _note_look_up(self, failed: bool) -> None:
        if self._unresolved and not failed:
            self._look_ups.resolved()
        self._unresolved = failed

    async def _hold_connection(self) -> str:
        settings = self._settings
        async with asyncio.timeout(max(1.0, 2 * settings.patience)):
            connection = await RespConnection.open(
                self._address, settings.password, settings.client_name, self._on_message
            )
        self._note_look_up(failed=False)
        watchdog = asyncio.create_task(watch(connection, settings.patience))
        try:
            connection.subscribe(
                layout.NOTICE_CHANNEL,
                layout.MUTABLE_CHANNEL,
                layout.WAKE_CHANNEL + self.pipeline.id,
                *self._subscribers,
            )
            self._connection = connection
            await self._greet(connection)
            self._greeted.set()
            await self._have_epoch_vouched_for(connection)
            if not self._condemned and not connection.closed.done():
                self._came_up(connection)
            return await connection.wait_closed()
        finally:
            self._greeted.clear()
            watchdog.cancel()
            connection.abort("the link is closing")

    async def _greet(self, connection: RespConnection) -> None:
        pipeline, generation = self.pipeline, self._settings.generation
        greeting = (
            b"greet",
            pipeline.links_key,
            pipeline.id,
            generation,
            self._place,
            self._epoch,
            pipeline.acknowledged,
        )
        try:
            verdict, detail, *mutable = await connection.call(*layout.FCALL, *greeting)
        except ShardRefused as refusal:
            if "Function not found" not in str(refusal):
                raise
            await read_generation(connection, f"shard {self._address}")  # loading would change the shard
            await _install(connection)
            verdict, detail, *mutable = await connection.call(*layout.FCALL, *greeting)
        for prefix in mutable:
            pipeline.lease.learn(prefix)
        if verdict == b"ok":
            self._epoch = detail
        elif verdict == b"unreadable":
            raise UnreadableFormat(f"shard {self._address}", detail)
        else:
            self._condemn(verdict, detail)

    async def _have_epoch_vouched_for(self, connection: RespConnection) -> None:
        """We cannot tell an emptied shard from a new one if we never saw it before. Its neighbour can."""
        generation = self._settings.generation
        while self.neighbour and not self._vouched_for and not self._condemned:
            self.problem = f"shard {self._address} waits for shard {self.neighbour._address} to vouch for it"
            await self.neighbour._greeted.wait()
            if self.neighbour._condemned and not self.neighbour.obsolete:
                self._condemn(b"astray", b"")  # a misplaced neighbour knows some other shard's epoch
                return
            assert self.neighbour._connection
            try:
                known = await self.neighbour._connection.call(
                    *layout.FCALL, b"witness", generation, self._epoch
                )
            except OSError:
                await asyncio.sleep(FIRST_BACKOFF)
                continue
            self._vouched_for = True
            if known != self._epoch:
                self._condemn(b"lost", b"")
                await connection.call(*layout.FCALL, b"mark", generation, b"lost")

    def _on_message(self, channel: bytes, message: bytes) -> None:
        if channel.startswith(layout.WAKE_CHANNEL):
            self.pipeline.wake(message)
        elif channel == layout.MUTABLE_CHANNEL:
            self.pipeline.lease.learn(message)
            self.on_stale()
        elif channel != layout.NOTICE_CHANNEL:
            # Until it is in service, the shard may not be the one that the subscriber has read from.
            self._subscribers.get(channel, nothing)(b"" if self.problem else message)
        elif message == b"stale":
            self.on_stale()
        else:
            notice, generation = message.split()
            if notice == b"begun" and int(generation) > self._settings.generation:
                self._condemn(b"superseded", generation)
            elif notice == b"lost" and int(generation) == self._settings.generation:
                self._condemn(b"lost", b"")

    def subscribe(self, channel: bytes, hear: Callable[[bytes], None]) -> None:
        """`hear` gets each message, and an empty one whenever some may have been missed."""
        if channel not in self._subscribers and self._connection:
            self._connection.subscribe(channel)
        self._subscribers[channel] = hear

    def unsubscribe(self, channel: bytes) -> None:
        if self._subscribers.pop(channel, None) and self._connection:
            self._connection.unsubscribe(channel)

    def _report_need(self) -> None:
        """A client's request has failed. If that is for lost data, the shard records it."""
        self._missed = True
        if self._condemned and self._connection and not self._need_reported:
            self._need_reported = True
            self._connection.send(
                [pack((*layout.FCALL, b"mark", self._settings.generation, b"needed"))], 1, nothing
            )

    # Changes of state

    def _came_up(self, connection: RespConnection) -> None:
        self._activity.links_up += 1
        self._activity.reconnects += self._was_up
        if self._logged:
            log.info("shard %s is connected", self._address)
        self.problem, self._logged, self._was_up, self._missed = None, "", True, False
        self.pipeline.resume(connection)
        # A shard can accept us and still serve nothing, so with work queued only a reply ends the outage.
        (self._outage.start if self.pipeline.busy else self._outage.stop)()
        self._alert_subscribers()

    def _leave_service(self, problem: str) -> None:
        if self.problem is None:
            self._activity.links_up -= 1
            self.on_stale()
        self.problem = problem
        self.pipeline.pause()

    def _went_down(self, reason: str) -> None:
        if self._condemned:
            return
        if self.problem is None:
            self._outage.start()
        self._leave_service(f"cannot reach shard {self._address}: {reason}")
        # One line an outage, and one more if it turns out that waiting will not help.
        kind = "password" if reason.startswith(("WRONGPASS", "NOAUTH")) else "outage"
        if self._logged not in (kind, "password"):
            self._logged = kind
            advice = "; check RALLYPOINT_PASSWORD" if kind == "password" else ""
            log.warning("%s%s (retrying)", self.problem, advice)

    def _condemn(self, verdict: bytes, detail: bytes) -> None:
        if self._condemned:
            return
        self._outage.stop()
        self._leave_service(self._explain(verdict, detail.decode()))
        if verdict != b"unreadable":  # that one ends the process, as its last line
            log.error("%s", self.problem)
        self._condemned, self._need_reported = True, verdict != b"lost"
        self.obsolete = verdict in (b"lost", b"superseded")
        self._refuse(BackendError(self.problem))
        self._alert_subscribers()

    def _refuse(self, error: RequestError) -> None:
        # Only a client's request counts, and not a poll or a journal's read.
        errors_before = self._activity.errors[error.kind]
        self.pipeline.refuse(error)
        if self._activity.errors[error.kind] > errors_before:
            self._report_need()

    def _explain(self, verdict: bytes, detail: str) -> str:
        shard, generation = f"shard {self._address}", self._settings.generation
        return {
            b"lost": f"{shard} has lost the data of attempt {generation}: requests that need it will fail",
            b"superseded": f"{shard} now serves attempt {detail}, "
            f"and this sidecar is of attempt {generation}",
            b"astray": f"{shard} has another neighbour for other sidecars: give them all the same --shards",
            b"misplaced": f"{shard} is at place {detail} (index/count) for other sidecars but at "
            f"{self._place.decode()} here: give them all the same --shards",
            b"unreadable": detail,
        }[verdict]

    def _alert_subscribers(self) -> None:
        for hear in list(self._subscribers.values()):
            hear(b"")

    def _give_up(self) -> None:
        problem = self.problem or f"shard {self._address} accepts connections but serves nothing"
        error = OutageError(
            f"{problem}; gave up after {self._settings.outage_timeout:g} s (--outage-timeout)"
        )
        log.error("%s", error)
        self._refuse(error)
