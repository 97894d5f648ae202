"""The cache of the keys that PyTorch writes only once. No other key is ever cached."""

from collections import deque

CACHE_BYTES = 8 * 1024 * 1024
_ENTRY_OVERHEAD = 256


class WriteOnceCache:
    """One budget for all key spaces' tables. Ranks read their peers in order, so the oldest goes first."""

    def __init__(self) -> None:
        self._entries: deque[tuple[dict[bytes, bytes], bytes, int]] = deque()
        self._size = 0
        self.clears = 0

    def put(self, table: dict[bytes, bytes], key: bytes, value: bytes) -> None:
        cost = _ENTRY_OVERHEAD + len(key) + len(value)
        if key in table or cost > CACHE_BYTES // 4:
            return
        table[key] = value
        self._entries.append((table, key, cost))
        self._size += cost
        while self._size > CACHE_BYTES:
            self._evict()

    def clear(self) -> None:
        self.clears += 1
        while self._entries:
            self._evict()

    def _evict(self) -> None:
        table, key, cost = self._entries.popleft()
        del table[key]
        self._size -= cost
