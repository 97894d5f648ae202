"""One sidecar's connection to the relay."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol, cast

import msgspec

from rallypoint_contracts import relay
from rallypoint_relay.budget import ByteBudget, ByteHold
from rallypoint_relay.hub import Hub
from rallypoint_relay.parcel import Parcel

log = logging.getLogger(__name__)

MAX_FRAME = 64 * 1024 * 1024
# How long a sidecar may take to introduce itself, or keep a large value from moving. Valkey allows as long.
PATIENCE = 10.0
_SIGN_OF_LIFE_EVERY = 0.5


class Host(Protocol):
    incoming: ByteBudget

    def hub_for(self, introduction: relay.Introduction) -> Hub | str:
        """Or why there is none."""

    def vacated(self, hub: Hub) -> None: ...


class RelaySession(asyncio.Protocol):
    def __init__(self, host: Host) -> None:
        self.slot = b""
        self.open = True
        self._host = host
        self._hub: Hub | None = None
        self._frames = relay.FrameSplitter()
        self._hold: ByteHold | None = None  # for the large frame that is arriving
        self._held_back = False  # while there is no room for it
        self._congested = self._received = self._drained = False
        self._corked: list[bytes] | None = None
        self._on_sent: list[Callable[[], None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self.open = False
        if self._timer:
            self._timer.cancel()
        if self._hold:
            self._hold.release()
        self.resume_writing()
        if self._hub:
            self._hub.dismiss(self)
            self._host.vacated(self._hub)

    def abort(self) -> None:
        self.open = False
        self._transport.abort()

    # Reading

    def data_received(self, data: bytes) -> None:
        self._received = True
        try:
            for body in self._frames.feed(data):
                if self.open:
                    hold, self._hold = self._hold, None
                    self._handle(relay.SIDECAR_FRAMES.decode(body), len(body), hold)
        except (msgspec.DecodeError, LookupError) as error:
            if self._hub:
                log.warning("closing a connection that does not speak a sidecar's protocol: %r", error)
            self.abort()
        if self._frames.awaited > relay.LARGE and not (self._hold or self._held_back):
            self._make_room()

    def _make_room(self) -> None:
        if self._hub is None or self._frames.awaited > MAX_FRAME:
            self.abort()
        if not self.open:
            return
        self._hold = self._host.incoming.hold(self._frames.awaited, self._make_room)
        if self._hold:
            self._held_back, self._received = False, True
            self._transport.resume_reading()
            self._watch()
        elif not self._held_back:
            self._held_back = True
            self._transport.pause_reading()
            self._show_life()

    def _show_life(self) -> None:
        """The sidecar's echo is not read either, and it must not take the relay for frozen."""
        if self._held_back and self.open:
            self.write(relay.frame(relay.Standings([])))
            asyncio.get_running_loop().call_later(_SIGN_OF_LIFE_EVERY, self._show_life)

    def _handle(self, message: relay.FromSidecar, size: int, hold: ByteHold | None) -> None:
        hub = self._hub
        if hub is None:
            self._introduce(message)
        elif type(message) is relay.Work:
            hub.take(Parcel(self, message, size, hold))
        elif type(message) is relay.Listen:
            hub.listen(self, message.shard, message.channel, message.on)
        elif type(message) is relay.Echo:
            self.write(relay.frame(message))
        elif type(message) is relay.UsageClaim:
            hub.claim(self, message)
        elif type(message) is relay.Mark:
            hub.dialers[message.shard].mark(message.mark)
        elif type(message) is relay.AskUsage:
            hub.ask_usage(self)

    def _introduce(self, message: relay.FromSidecar) -> None:
        hub = self._host.hub_for(message) if type(message) is relay.Introduction else "no introduction"
        if isinstance(hub, str):
            self.write(relay.frame(relay.Unwelcome(hub)))
            self.open = False
            self._transport.close()
            return
        self._hub = hub
        if self._timer:
            self._timer.cancel()
            self._timer = None
        hub.admit(self)

    # Writing

    def write(self, frame: bytes) -> None:
        if self._corked is not None:
            self._corked.append(frame)
        elif self.open and not self._transport.is_closing():
            self._transport.write(frame)

    def cork(self) -> None:
        self._corked = self._corked or []

    def uncork(self) -> None:
        frames, self._corked = self._corked, None
        if frames:
            self.write(b"".join(frames))

    def write_large(self, pieces: list[bytes], on_sent: Callable[[], None]) -> None:
        self.uncork()
        if self.open and not self._transport.is_closing():
            self._transport.writelines(pieces)
        if self._congested:
            self._on_sent.append(on_sent)
        else:
            on_sent()

    def pause_writing(self) -> None:
        self._congested = True
        self._watch()

    def resume_writing(self) -> None:
        self._congested, self._drained = False, True
        while self._on_sent:
            self._on_sent.pop()()

    # A sidecar that is frozen or cut off must not keep memory from the others

    def _watch(self) -> None:
        if self._timer is None:
            self._received = self._drained = False
            unsent = self._transport.get_write_buffer_size()
            self._timer = asyncio.get_running_loop().call_later(PATIENCE, self._check, unsent)

    def _check(self, unsent_before: int) -> None:
        self._timer = None
        unsent = self._transport.get_write_buffer_size()
        unread = self._congested and not self._drained and 0 < unsent_before <= unsent
        if self._hub is None or unread or (self._hold and not self._received):
            self.abort()
        elif self._congested or self._hold:
            self._watch()
