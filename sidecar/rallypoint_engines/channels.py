"""Messages that nobody keeps: whoever listens at that moment gets them."""

import asyncio
from collections.abc import Callable
from typing import Protocol, TypeAlias

from rallypoint_engines.interface import nothing

Hear: TypeAlias = Callable[[bytes], None]
Published: TypeAlias = Callable[[int], None]


class Channels(Protocol):
    """Those of one shard. A channel has one listener in each process."""

    def publish(self, channel: bytes, message: bytes, done: Published = nothing) -> None:
        """`done` gets the number of listeners, which is 0 if the shard is away. It may run at once."""

    def subscribe(self, channel: bytes, hear: Hear) -> None:
        """`hear` may also get empty messages, which mean that some were missed."""

    def unsubscribe(self, channel: bytes) -> None: ...


class MemoryChannels:
    def __init__(self) -> None:
        self._listeners: dict[bytes, Hear] = {}

    def publish(self, channel: bytes, message: bytes, done: Published = nothing) -> None:
        if hear := self._listeners.get(channel):
            asyncio.get_running_loop().call_soon(hear, message)
        done(hear is not None)

    def subscribe(self, channel: bytes, hear: Hear) -> None:
        self._listeners[channel] = hear

    def unsubscribe(self, channel: bytes) -> None:
        self._listeners.pop(channel, None)
