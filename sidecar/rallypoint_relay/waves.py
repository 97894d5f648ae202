"""Decides how long rounds wait for others to merge with. No I/O and no clock.

A wave is many pods doing the same thing, one after the other. A round waits only in a wave that is under way,
and only until the relay's last pod is in it. So a lone request never waits, nor does a barrier's last.
"""

LONGEST_LINGER = 0.25
# uvloop's timers count whole milliseconds and may be one early. A linger that ends at once would look futile.
_SHORTEST_LINGER = 0.002
_OVER_AFTER = 1.0
_FEWEST_PODS = 3
_FIRST_REACH = 4


class Wave:
    def __init__(self) -> None:
        self.pods: set[bytes] = set()
        self._second = self._latest = 0.0  # when those pods came; the first may have been far ahead
        self._reach = _FIRST_REACH  # for how many more pods to wait
        self._fewest = _FEWEST_PODS
        self._before_linger = 0

    def is_over(self, now: float) -> bool:
        return now - self._latest > _OVER_AFTER

    def arrive(self, pod: bytes, now: float) -> None:
        if pod not in self.pods:
            self.pods.add(pod)
            self._latest = now
            if len(self.pods) == 2:
                self._second = now

    def begin_linger(self, now: float) -> float:
        """Its length, which is 0 if rounds should go at once."""
        count = len(self.pods)
        if count < self._fewest:
            return 0
        gap = (self._latest - self._second) / (count - 2)
        length = self._reach * gap
        if gap > LONGEST_LINGER / 2 or now - self._latest > length:  # nobody new would come in time
            return 0
        self._before_linger = count
        return min(max(length, _SHORTEST_LINGER), LONGEST_LINGER)

    def end_linger(self) -> None:
        count = len(self.pods)
        gathered = count - self._before_linger
        self._reach = max(_FIRST_REACH, 3 * gathered)
        if not gathered:  # each pod may be waiting for the one before it
            self._fewest = 2 * count
