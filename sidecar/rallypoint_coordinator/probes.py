"""Tells dead pods from silent ones. If only a pod's sidecar is down, its kernel still answers."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence

from rallypoint_contracts.restarts import Holder

AT_ONCE, _WITNESSES, _PROBE_SECONDS = 64, 3, 3.0


async def _answers(address: str, port: int) -> bool:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            _, writer = await asyncio.open_connection(address, port)
    except ConnectionError:
        return True
    except OSError:
        return False
    writer.close()
    return True


class Prober:
    def __init__(self, answers: Callable[[str, int], Awaitable[bool]] = _answers) -> None:
        self.unreachable: set[str] = set()
        """Slots."""
        self._answers = answers
        self._round = 0
        self._probed_in: dict[str, int] = {}

    async def probe(self, silent: Sequence[Holder], heard: Sequence[str], port: int) -> None:
        """One round, of those that have waited longest. `heard` has the addresses of live pods."""
        if not (silent and heard):
            self.unreachable = set()
            return
        self._round += 1
        due = sorted(silent, key=lambda one: self._probed_in.get(one.slot, 0))[:AT_ONCE]
        self._probed_in |= {one.slot: self._round for one in due}
        addresses = [*(one.address for one in due), *random.sample(heard, min(len(heard), _WITNESSES))]
        answers = await asyncio.gather(*(self._answers(address, port) for address in addresses))
        # If no live pod answers either, a NetworkPolicy drops our probes, or this shard is cut off.
        if not any(answers[len(due) :]):
            self.unreachable = set()
            return
        earlier = (self.unreachable & {one.slot for one in silent}) - {one.slot for one in due}
        self.unreachable = earlier | {one.slot for one, yes in zip(due, answers, strict=False) if not yes}
