"""Finds the waits that have lasted long, and the first key that each of them lacks."""

import asyncio
import time
from collections.abc import Iterable, Sequence

from rallypoint_contracts.journal import ReportedWait
from rallypoint_contracts.lines import MAX_TEXT
from rallypoint_contracts.roster import LONG_WAIT_SECONDS, MAX_ITEMS
from rallypoint_engines.interface import KeySpace
from rallypoint_sidecar.gateway.tickets import LocalTicket


class LongWaits:
    def __init__(self) -> None:
        # By a wait's space and start: that start on the wall clock, and its lacking key's index.
        self._known: dict[tuple[str, float], tuple[float, int]] = {}

    async def find(self, tickets: Iterable[LocalTicket]) -> list[ReportedWait]:
        now = time.monotonic()
        long = [
            (since, keys, ticket, ticket.port.space)
            for ticket in tickets
            # Launchers wait for each other for as long as any worker runs.
            if ticket.port is not None and not ticket.of_launcher
            for keys, since in ticket.port.waits()
            if keys and now - since >= LONG_WAIT_SECONDS
        ]
        known, self._known = self._known, {}
        lacking: dict[tuple[str, tuple[bytes, ...]], int] = {}
        found: dict[bytes, ReportedWait] = {}
        for since, keys, ticket, space in sorted(long, key=lambda wait: wait[0]):
            started, index = known.get((ticket.space, since), (time.time() - time.monotonic() + since, 0))
            shared = ticket.space, tuple(keys)
            if shared not in lacking:
                lacking[shared] = await _first_lacking(space, keys, index)
            self._known[ticket.space, since] = started, lacking[shared]
            key = keys[lacking[shared]]
            wait = found.setdefault(
                key, ReportedWait(key.decode(errors="replace")[:MAX_TEXT], started, [], [])
            )
            if ticket.rank is not None:
                wait.ranks.append(ticket.rank)
            if ticket.process.node not in wait.nodes:
                wait.nodes.append(ticket.process.node)
        return list(found.values())[:MAX_ITEMS]


async def _first_lacking(space: KeySpace, keys: Sequence[bytes], low: int) -> int:
    """Gloo waits for a key of every rank at once, so try the last known one, then bisect."""
    high, step = len(keys) - 1, 1
    while low < high:
        if await _all_exist(space, keys[low : low + step]):
            low += step
        else:
            high = low + step - 1
        step = max((high - low) // 2, 1)
    return low


async def _all_exist(space: KeySpace, keys: Sequence[bytes]) -> bool:
    answers: asyncio.Queue[object] = asyncio.Queue()
    space.check(keys, answers.put_nowait)
    return await answers.get() is True
