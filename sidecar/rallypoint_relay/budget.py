"""Bounds the memory that large values take while they pass through."""

from collections.abc import Callable


class ByteBudget:
    """The last hold may overdraw it, so that no value is too large."""

    def __init__(self, limit: int) -> None:
        self._left = limit
        self._waiting: dict[Callable[[], None], None] = {}

    def hold(self, size: int, else_later: Callable[[], None]) -> "ByteHold | None":
        """If there is no room, `else_later` runs once there may be."""
        if self._left <= 0:
            self._waiting[else_later] = None
            return None
        return self.overdraw(size)

    def overdraw(self, size: int) -> "ByteHold":
        """For bytes that are there already."""
        self._left -= size
        return ByteHold(self, size)

    def _give_back(self, size: int) -> None:
        self._left += size
        while self._waiting and self._left > 0:
            first = next(iter(self._waiting))
            del self._waiting[first]
            first()


class ByteHold:
    def __init__(self, budget: ByteBudget, size: int) -> None:
        self._budget, self._size = budget, size

    def resize(self, size: int) -> None:
        before, self._size = self._size, size
        self._budget._give_back(before - size)

    def release(self) -> None:
        self.resize(0)
