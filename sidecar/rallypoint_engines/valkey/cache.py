"""The cache of the keys that PyTorch writes only once. No other key is ever cached."""

from collections import deque
from time import monotonic

from rallypoint_engines.valkey.leases import LEASE, RENEW_AFTER, Lease

CACHE_BYTES = 8 * 1024 * 1024
_ENTRY_OVERHEAD = 256


class WriteOnceCache:
    """One budget for all key spaces' tables. Ranks read their peers in order, so the oldest goes first."""

    def __init__(self) -> None:
        self._entries: deque[tuple[dict[bytes, bytes], bytes, int]] = deque()
        self._size = 0
        self._leases: set[Lease] = set()  # of the links that the entries came by
        self.clears = 0
        self.valid_until = 0.0  # before this, there is no need to ask `is_valid`

    def is_valid(self) -> bool:
        """Whether entries may be served now. Asking renews the leases that are nearly over."""
        now = monotonic()
        if now < self.valid_until:
            return True
        oldest = min((lease.since for lease in self._leases), default=now)
        self.valid_until = oldest + RENEW_AFTER
        for lease in self._leases:
            if lease.since + RENEW_AFTER <= now:
                lease.renew()
        return now < oldest + LEASE

    def put(self, table: dict[bytes, bytes], key: bytes, value: bytes, lease: Lease) -> None:
        cost = _ENTRY_OVERHEAD + len(key) + len(value)
        if key in table or cost > CACHE_BYTES // 4:
            return
        if lease not in self._leases:
            self._leases.add(lease)
            self.valid_until = 0.0
        table[key] = value
        self._entries.append((table, key, cost))
        self._size += cost
        while self._size > CACHE_BYTES:
            self._evict()

    def clear(self) -> None:
        self.clears += 1
        self._leases.clear()
        while self._entries:
            self._evict()

    def _evict(self) -> None:
        table, key, cost = self._entries.popleft()
        del table[key]
        self._size -= cost
