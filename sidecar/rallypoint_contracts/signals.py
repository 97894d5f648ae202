"""What travels on the signal tree: states go up from pods by way of shards, and orders come down.

Nothing here is stored or acknowledged. The latest message wins, and each is repeated, so that the tree heals
after any restart. Each topic has channels of its own, so a release that does not know one never hears of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

State = TypeVar("State")
Order = TypeVar("Order")

_PERIODS_FRESH = 3.5


@dataclass(frozen=True)
class Topic(Generic[State, Order]):
    name: str
    state: type[State]
    """Of one pod, and of any number of them."""
    order: type[Order]
    merge: Callable[[Sequence[State]], State]
    """Gets at least one state, in any order and grouping, and no pod twice. It must not change them."""
    period: float = 1.0

    @property
    def freshness(self) -> float:
        """How long a report counts."""
        return _PERIODS_FRESH * self.period


@dataclass(frozen=True)
class TreeView(Generic[State]):
    """All that is known of a topic. Of a pod that is not in `pods`, nothing is: it may well be healthy."""

    state: State | None
    pods: frozenset[str]
    age: float = 0.0
    """Seconds since the oldest of the states was heard."""


@dataclass
class PodSignal:
    pod: str
    since: int
    """When the pod turned to this shard, in nanoseconds. Of two claims to one name, the later holds."""
    state: object
    """None takes the pod's leave."""
    urgent: bool = False


@dataclass
class ShardSignal:
    shard: int
    pods: dict[str, int]
    """Each with its `since`."""
    state: object
    age: float = 0.0
    urgent: bool = False


@dataclass(frozen=True)
class TopicChannels:
    pods: bytes
    """On each shard, from pods to its collector."""
    shards: bytes
    """On shard 0, from collectors to the root."""
    orders: bytes
    """On shard 0, from the root to pods."""


def channels_of(topic: str, generation: int) -> TopicChannels:
    stem = f"rp/{generation}/signals/{topic}/".encode()
    return TopicChannels(stem + b"pods", stem + b"shards", stem + b"orders")
