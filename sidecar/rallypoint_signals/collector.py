"""Merges the states of the pods that report to one shard, and passes them on to shard 0."""

import time
from functools import partial
from typing import Generic, NamedTuple

from rallypoint_contracts import wire
from rallypoint_contracts.signals import Order, PodSignal, ShardSignal, State, Topic, channels_of
from rallypoint_engines.channels import Channels
from rallypoint_signals.pace import Mishaps, Pace


class _Latest(NamedTuple, Generic[State]):
    at: float
    since: int
    state: State


class Collector(Generic[State, Order]):
    def __init__(
        self, topic: Topic[State, Order], generation: int, shard: int, own: Channels, top: Channels
    ) -> None:
        self._topic, self._shard, self._own, self._top = topic, shard, own, top
        self._names = channels_of(topic.name, generation)
        self._pods: dict[str, _Latest[State]] = {}
        self._forwarding = False
        mishaps = Mishaps(f"the collector of the topic {topic.name}")
        self._pace = Pace(topic.period, self._forward, mishaps)
        own.subscribe(self._names.pods, lambda message: mishaps.guard(partial(self._hear, message)))

    def close(self) -> None:
        self._pace.stop()
        self._own.unsubscribe(self._names.pods)

    def _hear(self, message: bytes) -> None:
        if not message:  # some were missed, and will be repeated
            return
        signal = wire.decode(message, PodSignal, "a pod's signal")
        if (known := self._pods.get(signal.pod)) and known.since > signal.since:
            return
        if signal.state is None:
            self._pods.pop(signal.pod, None)
        else:
            state = wire.convert(signal.state, self._topic.state, "a pod's state")
            self._pods[signal.pod] = _Latest(time.monotonic(), signal.since, state)
        if signal.urgent:
            self._pace.hurry()

    def _forward(self, urgent: bool) -> None:
        now, freshness = time.monotonic(), self._topic.freshness
        pods = self._pods = {pod: one for pod, one in self._pods.items() if now - one.at < freshness}
        if not (pods or self._forwarding):
            return
        self._forwarding = bool(pods)
        signal = ShardSignal(
            self._shard,
            {pod: one.since for pod, one in pods.items()},
            self._topic.merge([one.state for one in pods.values()]) if pods else None,
            now - min((one.at for one in pods.values()), default=now),
            urgent,
        )
        self._top.publish(self._names.shards, wire.encode(signal))
