"""Holds rounds back for as long as their wave says."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from time import monotonic

from rallypoint_relay.parcel import Parcel
from rallypoint_relay.waves import Wave

_MAX_WAVES = 256


class _HeldWave(Wave):
    def __init__(self) -> None:
        super().__init__()
        self.held: list[Parcel] = []
        self.timer: asyncio.TimerHandle | None = None


class Gathering:
    def __init__(self, dispatch: Callable[[Sequence[Parcel]], None]) -> None:
        self._dispatch = dispatch
        self._waves: dict[Hashable, _HeldWave] = {}
        self._loop = asyncio.get_running_loop()

    def add(self, parcel: Parcel, pods: int) -> None:
        """`pods` is how many the relay has."""
        if (shape := parcel.shape) is None:
            self._dispatch((parcel,))
            return
        now, wave = monotonic(), self._waves.get(shape)
        if wave is None or wave.is_over(now):
            wave = self._begin(shape)
        wave.arrive(parcel.customer.slot, now)
        wave.held.append(parcel)
        if len(wave.pods) >= pods:
            del self._waves[shape]
            self._release(wave)
        elif wave.timer is None:
            if length := wave.begin_linger(now):
                wave.timer = self._loop.call_later(length, self._end_linger, wave)
            else:
                self._release(wave)

    def _begin(self, shape: Hashable) -> _HeldWave:
        """A wave that is forgotten still ends its linger."""
        self._waves.pop(shape, None)
        if len(self._waves) >= _MAX_WAVES:
            del self._waves[next(iter(self._waves))]
        wave = self._waves[shape] = _HeldWave()
        return wave

    def _end_linger(self, wave: _HeldWave) -> None:
        wave.end_linger()
        self._release(wave)

    def _release(self, wave: _HeldWave) -> None:
        if wave.timer:
            wave.timer.cancel()
        held, wave.held, wave.timer = wave.held, [], None
        self._dispatch(held)
