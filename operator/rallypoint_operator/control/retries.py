"""When to try again to create what the cluster has refused."""

import time

from rallypoint_operator.control.cluster import ChildRejected
from rallypoint_operator.control.loops import RESYNC_SECONDS
from rallypoint_operator.gang.plan import Rejection

FIRST_RETRY_SECONDS = 0.5
MAX_RETRY_SECONDS = 20


class Retries:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.rejection: Rejection | None = None
        self.delay = self._retry_at = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._retry_at

    def refused(self, error: ChildRejected) -> None:
        again, self.rejection = error.rejection == self.rejection, error.rejection
        self.delay = min(2 * self.delay, MAX_RETRY_SECONDS) if again else FIRST_RETRY_SECONDS
        self._retry_at = time.monotonic() + (RESYNC_SECONDS if error.rejection.final else self.delay)
