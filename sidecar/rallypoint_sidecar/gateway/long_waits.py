"""Finds the waits that have lasted long, and the first key that each of them lacks."""

import asyncio
import time
from collections.abc import Iterable, Sequence

from rallypoint_contracts.journal import ReportedWait
from rallypoint_contracts.lines import MAX_TEXT
from rallypoint_contracts.roster import LONG_WAIT_SECONDS, MAX_ITEMS
from rallypoint_engines.interface import Engine, KeySpace
from rallypoint_sidecar.gateway.tickets import LocalTicket


class LongWaits:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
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
        lacking: dict[tuple[str, tuple[bytes, ...]], int | None] = {}
        found: dict[bytes, ReportedWait] = {}
        for since, keys, ticket, space in sorted(long, key=lambda wait: wait[0]):
            started, index = known.get((ticket.space, since), (time.time() - time.monotonic() + since, 0))
            shared = ticket.space, tuple(keys)
            if shared not in lacking:
                lacking[shared] = await _first_lacking(self._engine, space, keys, index)
            if (first := lacking[shared]) is None:
                continue
            self._known[ticket.space, since], key = (started, first), keys[first]
            wait = found.setdefault(
                key, ReportedWait(key.decode(errors="replace")[:MAX_TEXT], started, [], [])
            )
            if ticket.rank is not None:
                wait.ranks.append(ticket.rank)
            if ticket.process.node not in wait.nodes:
                wait.nodes.append(ticket.process.node)
        return list(found.values())[:MAX_ITEMS]


async def _first_lacking(engine: Engine, space: KeySpace, keys: Sequence[bytes], low: int) -> int | None:
    """Gloo waits for a key of every rank at once, so try the last known one, then bisect.

    None while a shard is in trouble. Asking it would count as a rank's need of it.
    """
    high, step = len(keys) - 1, 1
    while low < high:
        exist = None if engine.unready else await _check(space, keys[low : low + step])
        if not isinstance(exist, bool):
            return None
        if exist:
            low += step
        else:
            high = low + step - 1
        step = max((high - low) // 2, 1)
    return low


async def _check(space: KeySpace, keys: Sequence[bytes]) -> object:
    answers: asyncio.Queue[object] = asyncio.Queue()
    space.check(keys, answers.put_nowait)
    return await answers.get()
