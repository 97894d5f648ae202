"""A sidecar's end of the tree. It has at most one report under way to each shard, so nothing piles up."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic

from rallypoint_contracts import wire
from rallypoint_contracts.signals import Order, PodSignal, State, Topic, channels_of
from rallypoint_engines.channels import Channels
from rallypoint_signals.pace import Mishaps, Pace

# A shard on which nobody listened is passed over for this many periods, unless that holds for all of them.
_PERIODS_PASSED_OVER = 5


class _Way:
    def __init__(self, channels: Channels) -> None:
        self.channels = channels
        self.sent_at: float | None = None  # while a report is under way
        self.deaf_until = 0.0


class Feed(Generic[State, Order]):
    def __init__(
        self,
        topic: Topic[State, Order],
        signals: "PodSignals",
        read: Callable[[], State | None],
        obey: Callable[[Order], None],
    ) -> None:
        self._topic, self._pod, self._read, self._obey = topic, signals.pod, read, obey
        self._names = channels_of(topic.name, signals.generation)
        shards, home = signals.shards, signals.home
        # Shard 0 comes last: if it does not listen, nobody does.
        self._ways = [_Way(shards[index]) for index in dict.fromkeys((home, (home + 1) % len(shards), 0))]
        self._way: _Way | None = None
        self._since = 0
        self._held_back = False
        self._heard = b""
        self._mishaps = Mishaps(f"this pod's part in the topic {topic.name}")
        self._pace = Pace(topic.period, self._report, self._mishaps)
        self._top = shards[0]
        self._top.subscribe(self._names.orders, self._hear)

    def hurry(self) -> None:
        self._pace.hurry()

    def close(self) -> None:
        self._pace.stop()
        self._top.unsubscribe(self._names.orders)

    def _hear(self, message: bytes) -> None:
        if not message:  # the link to shard 0 is back, and an urgent report brings the order
            self.hurry()
        elif message != self._heard:
            self._heard = message
            self._mishaps.guard(partial(self._take_order, message))

    def _take_order(self, message: bytes) -> None:
        self._obey(wire.convert(wire.parse(message, "an order"), self._topic.order, "an order"))

    def _report(self, urgent: bool) -> None:
        state = self._read()
        way = None if state is None else self._choose()
        if way is not self._way:
            urgent = True
            if self._way and self._way.sent_at is None:
                self._send(self._way, None, urgent)
            self._way, self._since = way, max(time.time_ns(), self._since + 1)
        if way is None:
            return
        if way.sent_at is None:
            self._send(way, state, urgent)
        else:
            # Any other waits for its turn: haste would add to the load that has held the last one up.
            self._held_back |= urgent

    def _choose(self) -> _Way:
        now = time.monotonic()
        for way in self._ways:
            # A shard that is merely slow is kept, since a move costs the root all of that shard's pods.
            if now >= way.deaf_until and (way.sent_at is None or now - way.sent_at < self._topic.freshness):
                return way
        return self._ways[0]

    def _send(self, way: _Way, state: State | None, urgent: bool) -> None:
        message = wire.encode(PodSignal(self._pod, self._since, state, urgent))
        way.sent_at = time.monotonic()
        way.channels.publish(self._names.pods, message, partial(self._sent, way))

    def _sent(self, way: _Way, listeners: int) -> None:
        way.sent_at = None
        way.deaf_until = 0 if listeners else time.monotonic() + _PERIODS_PASSED_OVER * self._topic.period
        if way is self._way and (self._held_back or self._choose() is not way):
            self._held_back = False
            self.hurry()


class PodSignals:
    def __init__(self, pod: str, generation: int, shards: Sequence[Channels], home: int = 0) -> None:
        self.pod, self.generation, self.shards, self.home = pod, generation, shards, home
        self._feeds: list[Feed[Any, Any]] = []

    def open(
        self, topic: Topic[State, Order], read: Callable[[], State | None], obey: Callable[[Order], None]
    ) -> Feed[State, Order]:
        """`read` gives this pod's state, if it has one. `obey` gets each order that differs from the last."""
        feed = Feed(topic, self, read, obey)
        self._feeds.append(feed)
        return feed

    def close(self) -> None:
        while self._feeds:
            self._feeds.pop().close()
