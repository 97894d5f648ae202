"""Why a cached value is never stale, even if a program does change a key that PyTorch writes once.

A reply proves that the link has had every notice that the shard sent before the request. For LEASE seconds
from that request, the sidecar may serve what it cached. A shard refuses the first change to a cached kind of
key, and instead announces the key's prefix as mutable. The writer tries again one lease later, when each
sidecar has either heard and stopped caching that prefix, or has no lease. No two clocks are compared.
"""

from collections.abc import Callable
from time import monotonic

# A longer lease costs fewer renewals while ranks read, and a longer pause when a program changes a key.
LEASE = 4.0
RENEW_AFTER = LEASE - 0.75
_SETTLED_AFTER = LEASE + 0.1  # clocks run at slightly different rates
RETRY_AFTER = LEASE + 0.2


class Lease:
    """One link's."""

    def __init__(self, renew: Callable[[], None]) -> None:
        self.renew = renew
        self.since = float("-inf")
        self.mutable: tuple[bytes, ...] = ()  # prefixes of a key space's name followed by a key
        self._heard_at: dict[bytes, float] = {}

    def learn(self, prefix: bytes) -> None:
        self._heard_at.setdefault(prefix, monotonic())
        self.mutable = tuple(self._heard_at)

    def may_change(self, name: bytes) -> bool:
        """Whether no sidecar can still serve this key from its cache."""
        settled = monotonic() - _SETTLED_AFTER
        return any(at <= settled and name.startswith(prefix) for prefix, at in self._heard_at.items())
