"""Keeps a connection to one shard, and notices when the shard is away, frozen, or no longer the same."""

import asyncio
import socket
from collections.abc import Iterable
from typing import Protocol

from rallypoint_common.address import Address
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.generation import UnreadableFormat, read_generation
from rallypoint_engines.valkey.link import LinkSettings, OutageLog
from rallypoint_engines.valkey.resp import RespConnection, ShardRefused, pack
from rallypoint_engines.valkey.timing import FIRST_BACKOFF, MAX_BACKOFF, LookUpTurns, backoff, watch
from rallypoint_engines.valkey.usage import ShardUsage, read_usage


class Party(Protocol):
    """For whom a dialer works: a sidecar's link, or a relay's trunk."""

    @property
    def id(self) -> bytes: ...

    @property
    def acknowledged(self) -> int: ...

    @property
    def channels(self) -> Iterable[bytes]: ...

    def connected(self, connection: RespConnection) -> None: ...

    def went_down(self, problem: str) -> None: ...

    def condemn(self, verdict: bytes, problem: str) -> None:
        """Nothing follows this but `hear`."""

    def hear(self, channel: bytes, message: bytes) -> None: ...


async def _install(connection: RespConnection) -> None:
    _, *loaded = await connection.transact(layout.INSTALLATION)  # there may be nothing to delete
    for reply in loaded:
        if isinstance(reply, Exception):
            raise ShardRefused(str(reply))


def loss_of(address: Address, generation: int) -> str:
    return f"shard {address} has lost the data of attempt {generation}: requests that need it will fail"


def ring(dialers: "list[Dialer]") -> None:
    """Has each shard vouched for by the one before it."""
    for index, dialer in enumerate(dialers):
        dialer.neighbour = dialers[index - 1] if len(dialers) > 1 else None


class Dialer:
    def __init__(
        self, address: Address, place: bytes, settings: LinkSettings, look_ups: LookUpTurns, party: Party
    ) -> None:
        """`place` is "index/count": every sidecar must give a shard the same one."""
        self.neighbour: Dialer | None = None
        self.epoch = b""
        self._address, self._place, self._settings, self._party = address, place, settings, party
        self._connection: RespConnection | None = None
        self._greeted = asyncio.Event()
        self._vouched_for = False
        self._look_ups, self._unresolved = look_ups, False
        self._verdict = b""
        self._log = OutageLog()

    def expect(self, epoch: bytes) -> None:
        """Before the first greeting, from one who has seen the shard before and so can vouch for it."""
        self.epoch, self._vouched_for = epoch, bool(epoch)

    async def usage(self) -> ShardUsage:
        if not self._greeted.is_set() or self._connection is None:
            raise ConnectionError(f"shard {self._address} is not connected")
        return await read_usage(self._connection, f"shard {self._address}")

    def subscribe(self, channel: bytes) -> None:
        if self._connection:
            self._connection.subscribe(channel)

    def unsubscribe(self, channel: bytes) -> None:
        if self._connection:
            self._connection.unsubscribe(channel)

    def mark(self, mark: bytes) -> None:
        if self._connection:
            command = (*layout.FCALL, b"mark", self._settings.generation, mark)
            self._connection.send([pack(command)], 1, nothing)

    async def run(self) -> None:
        """Ends only by raising UnreadableFormat."""
        failures = 0
        try:
            while True:
                before = self._party.acknowledged
                try:
                    reason = await self._hold_connection()
                except OSError as error:
                    reason = str(error) or "it does not answer"
                    self._note_look_up(failed=isinstance(error, socket.gaierror))
                failures = 0 if self._party.acknowledged > before else failures + 1
                self._went_down(reason)
                if self._unresolved:
                    failures = 0
                    await self._look_ups.wait()
                else:
                    await asyncio.sleep(backoff(failures, min(MAX_BACKOFF, self._settings.patience)))
        except UnreadableFormat as error:
            self._condemn(b"unreadable", str(error).encode())
            raise

    def _note_look_up(self, failed: bool) -> None:
        if self._unresolved and not failed:
            self._look_ups.resolved()
        self._unresolved = failed

    async def _hold_connection(self) -> str:
        settings = self._settings
        async with asyncio.timeout(settings.connect_timeout):
            connection = await RespConnection.open(
                self._address, settings.password, settings.client_name, self._on_message
            )
        self._note_look_up(failed=False)
        watchdog = asyncio.create_task(watch(connection, settings.patience))
        try:
            connection.subscribe(
                layout.NOTICE_CHANNEL,
                layout.MUTABLE_CHANNEL,
                layout.WAKE_CHANNEL + self._party.id,
                *self._party.channels,
            )
            self._connection = connection
            await self._greet(connection)
            self._greeted.set()
            await self._have_epoch_vouched_for(connection)
            if not self._verdict and not connection.closed.done():
                self._log.ended(f"shard {self._address} is connected")
                self._party.connected(connection)
            return await connection.wait_closed()
        finally:
            self._greeted.clear()
            watchdog.cancel()
            connection.abort("the link is closing")

    async def _greet(self, connection: RespConnection) -> None:
        party, generation = self._party, self._settings.generation
        links = layout.links_key(generation)
        greeting = (b"greet", links, party.id, generation, self._place, self.epoch, party.acknowledged)
        try:
            verdict, detail, *mutable = await connection.call(*layout.FCALL, *greeting)
        except ShardRefused as refusal:
            if "Function not found" not in str(refusal):
                raise
            await read_generation(connection, f"shard {self._address}")  # loading would change the shard
            await _install(connection)
            verdict, detail, *mutable = await connection.call(*layout.FCALL, *greeting)
        for prefix in mutable:
            party.hear(layout.MUTABLE_CHANNEL, prefix)
        if verdict == b"ok":
            self.epoch = detail
        elif verdict == b"unreadable":
            raise UnreadableFormat(f"shard {self._address}", detail)
        else:
            self._condemn(verdict, detail)

    async def _have_epoch_vouched_for(self, connection: RespConnection) -> None:
        """We cannot tell an emptied shard from a new one if we never saw it before. Its neighbour can."""
        generation, neighbour = self._settings.generation, self.neighbour
        while neighbour and not self._vouched_for and not self._verdict:
            self._party.went_down(
                f"shard {self._address} waits for shard {neighbour._address} to vouch for it"
            )
            await neighbour._greeted.wait()
            if neighbour._verdict and neighbour._verdict not in layout.OBSOLETE_VERDICTS:
                self._condemn(b"astray", b"")  # a misplaced neighbour knows some other shard's epoch
                return
            assert neighbour._connection
            try:
                known = await neighbour._connection.call(*layout.FCALL, b"witness", generation, self.epoch)
            except OSError:
                await asyncio.sleep(FIRST_BACKOFF)
                continue
            self._vouched_for = True
            if known != self.epoch:
                self._condemn(b"lost", b"")
                await connection.call(*layout.FCALL, b"mark", generation, b"lost")

    def _on_message(self, channel: bytes, message: bytes) -> None:
        if channel != layout.NOTICE_CHANNEL or message == b"stale":
            self._party.hear(channel, message)
            return
        notice, generation = message.split()
        if notice == b"begun" and int(generation) > self._settings.generation:
            self._condemn(b"superseded", generation)
        elif notice == b"lost" and int(generation) == self._settings.generation:
            self._condemn(b"lost", b"")

    def _went_down(self, reason: str) -> None:
        if not self._verdict:
            problem = f"cannot reach shard {self._address}: {reason}"
            self._party.went_down(problem)
            self._log.began(problem, reason)

    def _condemn(self, verdict: bytes, detail: bytes) -> None:
        if not self._verdict:
            self._verdict = verdict
            self._party.condemn(verdict, self._explain(verdict, detail.decode()))

    def _explain(self, verdict: bytes, detail: str) -> str:
        shard, generation = f"shard {self._address}", self._settings.generation
        return {
            b"lost": loss_of(self._address, generation),
            b"superseded": f"{shard} now serves attempt {detail}, "
            f"and this sidecar is of attempt {generation}",
            b"astray": f"{shard} has another neighbour for other sidecars: give them all the same --shards",
            b"misplaced": f"{shard} is at place {detail} (index/count) for other sidecars but at "
            f"{self._place.decode()} here: give them all the same --shards",
            b"unreadable": detail,
        }[verdict]
