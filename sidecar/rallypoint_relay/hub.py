"""The relay of one generation: its sidecars, a trunk to each shard, and who listens to what."""

import asyncio
import re
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count

import msgspec

from rallypoint_common.address import Address
from rallypoint_contracts.relay import Heard, Standings, UsageClaim, UsageReport, Welcome, frame
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.dialer import Dialer, ring
from rallypoint_engines.valkey.generation import UnreadableFormat
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_engines.valkey.timing import LookUpTurns
from rallypoint_relay.budget import ByteBudget
from rallypoint_relay.corking import Corking
from rallypoint_relay.gathering import Gathering
from rallypoint_relay.parcel import Customer, Parcel
from rallypoint_relay.trunk import Trunk

# Shards come up one by one, and telling each sidecar of each would cost pods times shards.
_FIRST_NEWS_DELAY = 0.25
_runs_of_one_address = re.compile(
    rb"(.{%d}).{%d}(?:\1.{%d})*" % (layout.ADDRESS_SIZE, *[layout.TOKEN_SIZE - layout.ADDRESS_SIZE] * 2),
    re.DOTALL,
).finditer


class _Guest:
    def __init__(self, customer: Customer) -> None:
        self.customer = customer
        self.channels: set[tuple[int, bytes]] = set()
        self.changed: set[int] = set()  # the shards that may have its tokens or its receipts


class Hub:
    def __init__(self, shards: Sequence[Address], settings: LinkSettings, outgoing: ByteBudget) -> None:
        self.id = secrets.token_hex(layout.LINK_ID_SIZE // 2).encode()
        self.generation, self.outgoing = settings.generation, outgoing
        self.guests: dict[bytes, _Guest] = {}
        self.corking = Corking()
        self._slots = count(1)
        self._trunks = [
            Trunk(index, f"shard {address} is not connected yet", self)
            for index, address in enumerate(shards)
        ]
        look_ups = LookUpTurns()
        self.dialers = [
            Dialer(address, b"%d/%d" % (trunk.shard, len(shards)), settings, look_ups, trunk)
            for address, trunk in zip(shards, self._trunks, strict=True)
        ]
        ring(self.dialers)
        self._listeners: list[dict[bytes, set[Customer]]] = [{} for _ in shards]
        self._claims: dict[bytes, UsageClaim] = {}
        self._claimed: list[bytes] = []
        self._gathering = Gathering(self._dispatch)
        self._standings = b""  # as a frame, while they have not changed
        self._news: dict[Trunk, None] = {}
        self._news_timer: asyncio.TimerHandle | None = None
        self._usage_askers: list[Customer] = []
        self._usage_task: asyncio.Task[None] | None = None
        self._tasks = [asyncio.create_task(self._dial(dialer)) for dialer in self.dialers]

    @staticmethod
    async def _dial(dialer: Dialer) -> None:
        with suppress(UnreadableFormat):  # the sidecars are told, and end
            await dialer.run()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for trunk in self._trunks:
            trunk.condemn(b"closed", "the relay is closing")
        self._spread_news()

    # Sidecars

    def admit(self, customer: Customer) -> None:
        customer.slot = b"%0*x" % (layout.SLOT_SIZE, next(self._slots))
        self.guests[customer.slot] = _Guest(customer)
        self._standings = self._standings or self._frame_of(self._trunks)
        customer.write(frame(Welcome(self.id + customer.slot)) + self._standings)

    def dismiss(self, customer: Customer) -> None:
        guest = self.guests[customer.slot]
        for shard, channel in list(guest.channels):
            self.listen(customer, shard, channel, on=False)
        self.claim(customer, UsageClaim(in_use=False, waiting=False))
        del self.guests[customer.slot]
        for shard in guest.changed:
            self._trunks[shard].receipts.departed(customer.slot)
            self._trunks[shard].fly_soon()

    def evict(self, slots: Iterable[bytes]) -> None:
        for slot in slots:
            if guest := self.guests.get(slot):
                guest.customer.abort()

    def take(self, parcel: Parcel) -> None:
        work, slot = parcel.work, parcel.customer.slot
        self._trunks[work.shard].receipts.confirmed(slot)
        if work.changes:
            self.guests[slot].changed.add(work.shard)
        self._gathering.add(parcel, len(self.guests))

    def _dispatch(self, parcels: Sequence[Parcel]) -> None:
        if len(parcels) > 2:
            self.corking.begin(parcels)
        for parcel in parcels:
            self._trunks[parcel.work.shard].queue(parcel)

    # The shards' standing

    def _frame_of(self, trunks: Iterable[Trunk]) -> bytes:
        return frame(Standings([trunk.standing(self.dialers[trunk.shard].epoch) for trunk in trunks]))

    def announce(self, trunk: Trunk) -> None:
        self._standings, self._news[trunk] = b"", None
        if trunk.has_served or trunk.verdict or not any(one.problem for one in self._trunks):
            self._spread_news()
        elif self._news_timer is None:
            self._news_timer = asyncio.get_running_loop().call_later(_FIRST_NEWS_DELAY, self._spread_news)

    def _spread_news(self) -> None:
        if self._news_timer:
            self._news_timer.cancel()
        news, self._news, self._news_timer = self._frame_of(self._news), {}, None
        for guest in self.guests.values():
            guest.customer.write(news)

    # Channels

    def channels(self, shard: int) -> Iterable[bytes]:
        return [*self._listeners[shard], *self._claimed]

    def listen(self, customer: Customer, shard: int, channel: bytes, on: bool) -> None:
        listeners, own = self._listeners[shard], self.guests[customer.slot].channels
        if on:
            if channel not in listeners:
                self.dialers[shard].subscribe(channel)
            listeners.setdefault(channel, set()).add(customer)
            own.add((shard, channel))
        elif (shard, channel) in own:
            own.remove((shard, channel))
            listeners[channel].remove(customer)
            if not listeners[channel]:
                del listeners[channel]
                self.dialers[shard].unsubscribe(channel)

    def tell(self, shard: int, channel: bytes, message: bytes) -> None:
        if channel.startswith(layout.WAKE_CHANNEL):
            for run in _runs_of_one_address(message):
                if guest := self.guests.get(run[1][layout.LINK_ID_SIZE :]):
                    guest.customer.write(frame(Heard(shard, layout.WAKE_CHANNEL, run[0])))
            return
        customers: Iterable[Customer] = self._listeners[shard].get(channel, ())
        if channel in (layout.MUTABLE_CHANNEL, layout.NOTICE_CHANNEL):
            self._standings = b""
            customers = [guest.customer for guest in self.guests.values()]
        heard = frame(Heard(shard, channel, message))
        for customer in customers:
            customer.write(heard)

    # Who uses the generation

    def claim(self, customer: Customer, claim: UsageClaim) -> None:
        """To the shards the relay is one sidecar, which waits only if all its users do."""
        if claim.in_use:
            self._claims[customer.slot] = claim
        elif not self._claims.pop(customer.slot, None):
            return
        in_use = bool(self._claims)
        waiting = in_use and all(one.waiting for one in self._claims.values())
        for channel, holds in zip(layout.usage_channels(self.generation), (in_use, waiting), strict=True):
            if holds != (channel in self._claimed):
                (self._claimed.append if holds else self._claimed.remove)(channel)
                for dialer in self.dialers:
                    (dialer.subscribe if holds else dialer.unsubscribe)(channel)

    def ask_usage(self, customer: Customer) -> None:
        self._usage_askers.append(customer)
        if self._usage_task is None or self._usage_task.done():
            self._usage_task = asyncio.create_task(self._report_usage())

    async def _report_usage(self) -> None:
        while self._usage_askers:
            askers, self._usage_askers = self._usage_askers, []
            usage = None
            with suppress(OSError, UnreadableFormat):
                usage = [await dialer.usage() for dialer in self.dialers]
            report = frame(UsageReport(msgspec.msgpack.encode(usage)))
            for customer in askers:
                customer.write(report)
