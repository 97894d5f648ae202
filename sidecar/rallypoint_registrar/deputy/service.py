"""Runs a deputy between its own shard's journals and those of shard 0.

All that it needs after a restart is in those journals. It forgets entries only once shard 0 has them, and
orders only once they are carried out. So it may repeat both: the registrar goes by the entries' numbers, and
gateways ignore a verdict that they have heard.
"""

import asyncio
import json
import math
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from msgspec.json import encode

from rallypoint_common.errors import BackendError
from rallypoint_common.host import first_to_end
from rallypoint_contracts import bundles, journal, wire
from rallypoint_engines.valkey.journals import ENTRIES_PER_READ, LinkJournals
from rallypoint_registrar.deputy.bundler import Bundler, Haste
from rallypoint_registrar.deputy.pod_watch import PodWatch

# Waking up costs more than an entry does, and a bundle more than a row. So both wait for more.
_SHORTEST_PAUSE, _PAUSE_PER_POD, _LONGEST_PAUSE = 0.02, 0.004, 0.25
_LONGEST_HOLD = 2.0
_SWEEP_SECONDS = 1.0
_ENTRIES_KEPT_PER_POD, _ENTRIES_KEPT = 8, 64
_ORDERS_KEPT = 16
_SUMMONS = wire.encode([journal.Summon()])


def _grants(admits: Sequence[bundles.Admit]) -> list[tuple[str, bytes]]:
    """One entry for each pod and space, however its ranks trickled in."""
    merged: dict[tuple[str, str], list[int]] = defaultdict(list)
    for admit in admits:
        for sender, numbers in zip(admit.senders, json.loads(admit.tickets), strict=True):
            merged[sender, admit.space] += numbers
    return [(sender, encode([journal.Grant(space, numbers)])) for (sender, space), numbers in merged.items()]


class Deputy:
    def __init__(
        self,
        home: int,
        shard_count: int,
        own: LinkJournals,
        reach_registrar: Callable[[], LinkJournals],
        skipped: journal.OnUnreadable,
    ) -> None:
        """`reach_registrar` is called once a pod has written, so a job without relayed pods pays no link."""
        self._home, self._own, self._reach_registrar, self._skipped = home, own, reach_registrar, skipped
        self._bundler, self._watch = Bundler(home, secrets.token_hex(4)), PodWatch(shard_count)
        self._tail = own.follow(journal.HOME_EVENTS)
        self._woken = asyncio.Event()
        self._due_at = math.inf

    async def run(self) -> None:
        """Until cancelled. Raises BackendError if its own shard's data is lost."""
        while not (entries := await self._read(then_wake=True)):
            await self._woken.wait()
        if checkpoint := bundles.read_checkpoint(entries[0]):
            self._bundler.next, entries = checkpoint.next, entries[1:]
            self._watch.remember(checkpoint.sidecars)
        top = self._reach_registrar()
        while entries:  # after a restart they may be of any age
            self._take(entries, -math.inf)
            entries = await self._tail.read() if len(entries) >= ENTRIES_PER_READ - 1 else []
        try:
            await first_to_end(self._forward(top), self._obey(top), self._sweep())
        except BackendError as error:
            await self._turn_away(journal.store_lost(error))

    async def _read(self, then_wake: bool) -> list[bytes]:
        self._woken.clear()
        if then_wake:
            self._tail.on_next_entry(self._woken.set)
        return await self._tail.read()

    def _take(self, entries: Sequence[bytes], at: float) -> None:
        for data in entries:
            sender, _ = entry = self._bundler.add(data)
            if sender in self._watch.heard or (sender.isascii() and journal.home_in(sender) == self._home):
                self._watch.hear(entry, at)
        if entries:
            self._due_at = min(self._due_at, time.monotonic() + _LONGEST_HOLD)

    async def _forward(self, top: LinkJournals) -> None:
        bundler, watch, listening = self._bundler, self._watch, False
        while True:
            read_at = time.monotonic()
            entries = await self._read(then_wake=listening)
            self._take(entries, read_at)
            behind = len(entries) == ENTRIES_PER_READ
            unlinked, answers = watch.take_unlinked(), {} if behind else watch.take_answers(read_at)
            if unlinked or answers or behind or self._is_due(quiet=not entries):
                top.append(journal.EVENTS, bundles.encode_bundle(bundler.take(unlinked, answers)))
                self._due_at = math.inf
                await self._trim(top)
            if listening and not (entries or watch.checks):
                await self._sleep(self._due_at - time.monotonic() if bundler.waiting else None)
            elif not behind:
                await self._sleep(self._pause())
            # While entries keep coming, it looks for them at its own pace.
            listening = not (watch.checks or bundler.haste or entries)

    def _is_due(self, quiet: bool) -> bool:
        haste = self._bundler.haste
        return (
            haste is Haste.NOW
            or (haste is Haste.WHEN_QUIET and (quiet or self._watch.has_all_joins))
            or time.monotonic() >= self._due_at
        )

    def _pause(self) -> float:
        if checks := self._watch.checks:
            return min(max(_SHORTEST_PAUSE, (time.monotonic() - checks[-1].began) / 2), _LONGEST_PAUSE)
        return min(_SHORTEST_PAUSE + _PAUSE_PER_POD * len(self._watch.heard), _LONGEST_PAUSE)

    async def _sleep(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()

    async def _trim(self, top: LinkJournals) -> None:
        if self._tail.seen > _ENTRIES_KEPT + _ENTRIES_KEPT_PER_POD * len(self._watch.heard):
            checkpoint = encode(bundles.Checkpoint(self._bundler.next, list(self._watch.heard)))
            await top.landed()
            self._tail.trim(checkpoint)

    async def _obey(self, top: LinkJournals) -> None:
        tail = top.follow(bundles.orders_journal(self._home))
        async for batch in tail:
            for data in batch:
                await self._carry_out(bundles.read_orders(data, self._skipped))
            if tail.seen > _ORDERS_KEPT and not self._watch.checks:
                await self._own.landed()
                tail.trim()  # behind the answers to its checks, on the same link

    async def _carry_out(self, orders: bundles.Orders) -> None:
        if orders.admits:
            self._watch.world_sealed()
        self._tell(
            [*_grants(orders.admits), *((one, text.encode()) for one, text in orders.verdicts.items())]
        )
        for check in orders.checks:
            linked = await self._linked(check.sidecars)
            summoned = self._watch.begin(check, linked, time.monotonic())
            self._bundler.keep_answers_of(summoned)
            self._tell([(sidecar, _SUMMONS) for sidecar in summoned])
            self._woken.set()

    def _tell(self, entries: Sequence[tuple[str, bytes]]) -> None:
        self._own.append_each([(journal.verdict_journal(sidecar), entry) for sidecar, entry in entries])

    async def _linked(self, sidecars: Collection[str]) -> set[str]:
        ids = {journal.verdict_journal(sidecar): sidecar for sidecar in sidecars}
        return {ids[name] for name in await self._own.followed(list(ids))}

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            if (asked := list(self._watch.heard)) and self._watch.sweep(asked, await self._linked(asked)):
                self._woken.set()

    async def _turn_away(self, message: str) -> None:
        """A direct pod learns of shard 0's loss from its verdict journal there. These have none."""
        dismissal, senders = wire.encode([journal.Dismiss(message)]), set(self._watch.heard)
        self._tell([(sender, dismissal) for sender in senders])
        async for batch in self._own.follow(journal.HOME_EVENTS):
            late = {journal.read_entry(data, lambda _: None)[0] for data in batch} - senders
            self._tell([(sender, dismissal) for sender in late])
            senders |= late
