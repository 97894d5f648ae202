"""The top of the tree: shows each topic's judge the whole, and repeats its order to every pod."""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Generic, NamedTuple

from rallypoint_contracts import wire
from rallypoint_contracts.signals import Order, ShardSignal, State, Topic, TreeView, channels_of
from rallypoint_engines.channels import Channels
from rallypoint_signals.pace import Mishaps, Pace

# An urgent report may be a newcomer's, so it brings the order again, but no more often than this.
_REPEAT_GAP = 0.25


class _Branch(NamedTuple, Generic[State]):
    at: float
    age: float
    pods: dict[str, int]
    state: State


def _disjoint(branches: Collection[_Branch[State]]) -> list[_Branch[State]]:
    """A merged state cannot be taken apart, so one that holds a pod that has moved on is left out whole."""
    latest: dict[str, tuple[int, int]] = {}
    for number, branch in enumerate(branches):
        for pod, since in branch.pods.items():
            latest[pod] = max(latest.get(pod, (since, number)), (since, number))
    return [
        branch
        for number, branch in enumerate(branches)
        if all(latest[pod][1] == number for pod in branch.pods)
    ]


class JudgeSeat(Generic[State, Order]):
    def __init__(
        self,
        topic: Topic[State, Order],
        generation: int,
        channels: Channels,
        judge: Callable[[TreeView[State]], None],
    ) -> None:
        self._topic, self._channels, self._judge = topic, channels, judge
        self._names = channels_of(topic.name, generation)
        self._branches: dict[int, _Branch[State]] = {}
        self._order: bytes | None = None
        mishaps = Mishaps(f"the judge of the topic {topic.name}")
        self._judging = Pace(topic.period, lambda _: self._judge(self.view()), mishaps)
        self._repeating = Pace(topic.period, lambda _: self._publish(), mishaps, _REPEAT_GAP)
        channels.subscribe(self._names.shards, lambda message: mishaps.guard(partial(self._hear, message)))

    def order(self, order: Order | None) -> None:
        """None ends the repeats, and pods do not hear of that."""
        before, self._order = self._order, None if order is None else wire.encode(order)
        if self._order != before:
            self._publish()

    def view(self) -> TreeView[State]:
        now, freshness = time.monotonic(), self._topic.freshness
        self._branches = {shard: one for shard, one in self._branches.items() if now - one.at < freshness}
        branches = list(self._branches.values())
        pods = frozenset[str]().union(*(branch.pods for branch in branches))
        if len(pods) < sum(len(branch.pods) for branch in branches):
            branches = _disjoint(branches)
            pods = frozenset[str]().union(*(branch.pods for branch in branches))
        if not branches:
            return TreeView(None, pods)
        state = self._topic.merge([branch.state for branch in branches])
        return TreeView(state, pods, max(now - branch.at + branch.age for branch in branches))

    def close(self) -> None:
        self._judging.stop()
        self._repeating.stop()
        self._channels.unsubscribe(self._names.shards)

    def _hear(self, message: bytes) -> None:
        if not message:  # some were missed, and will be repeated
            return
        signal = wire.decode(message, ShardSignal, "a shard's signal")
        if signal.state is None:
            self._branches.pop(signal.shard, None)
        else:
            state = wire.convert(signal.state, self._topic.state, "a shard's state")
            self._branches[signal.shard] = _Branch(time.monotonic(), signal.age, signal.pods, state)
        if signal.urgent:
            self._judging.hurry()
            self._repeating.hurry()

    def _publish(self) -> None:
        if self._order is not None:
            self._channels.publish(self._names.orders, self._order)


class TreeRoot:
    def __init__(self, generation: int, channels: Channels) -> None:
        self._generation, self._channels = generation, channels
        self._seats: list[JudgeSeat[Any, Any]] = []

    def open(
        self, topic: Topic[State, Order], judge: Callable[[TreeView[State]], None]
    ) -> JudgeSeat[State, Order]:
        """`judge` runs each period, whether or not anything was heard, and soon after an urgent report."""
        seat = JudgeSeat(topic, self._generation, self._channels, judge)
        self._seats.append(seat)
        return seat

    def close(self) -> None:
        while self._seats:
            self._seats.pop().close()
