"""A sidecar's view of one shard: whether it serves, and what becomes of requests while it does not.

direct.py reaches the shard over a connection of its own, and relayed.py by way of a relay.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rallypoint_common.address import Address
from rallypoint_common.errors import BackendError, OutageError, RequestError
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.pacing import Pacer
from rallypoint_engines.valkey.pipeline import Carrier, Pipeline
from rallypoint_engines.valkey.timing import Countdown

log = logging.getLogger(__name__)

MAX_PATIENCE = 5.0


@dataclass(frozen=True)
class LinkSettings:
    attempt: int
    password: str | None
    outage_timeout: float
    client_name: bytes = b"sidecar"

    @property
    def generation(self) -> int:
        """The store's own name for `attempt`, which has the released spelling of the flag."""
        return self.attempt

    @property
    def patience(self) -> float:
        """How long a shard may stay silent before we ask, and again before we take it for frozen."""
        return min(MAX_PATIENCE, self.outage_timeout / 4)

    @property
    def connect_timeout(self) -> float:
        return max(1.0, 2 * self.patience)


class OutageLog:
    """One line an outage, and one more if it turns out that waiting will not help."""

    def __init__(self) -> None:
        self._logged = ""

    def began(self, problem: str, reason: str = "") -> None:
        kind = "password" if reason.startswith(("WRONGPASS", "NOAUTH")) else "outage"
        if self._logged not in (kind, "password"):
            self._logged = kind
            advice = "; check RALLYPOINT_PASSWORD" if kind == "password" else ""
            log.warning("%s%s (retrying)", problem, advice)

    def ended(self, news: str) -> None:
        if self._logged:
            self._logged = ""
            log.info("%s", news)


class Link(ABC):
    def __init__(self, address: Address, settings: LinkSettings, pacer: Pacer, activity: Activity) -> None:
        self.pipeline = Pipeline(pacer)
        self.pipeline.on_refused = self._report_need
        self.problem: str | None = f"shard {address} is not connected yet"
        self.obsolete = False  # the shard will never serve this generation again
        self.on_stale: Callable[[], None] = nothing
        self.on_heard: Callable[[], None] = nothing  # the shard has served, or refused for good
        self._address, self._settings, self._activity = address, settings, activity
        self._was_up = False
        self._missed = False  # a request has failed since the link was last in service
        self._condemned = False
        self._need_reported = False
        self._outage = Countdown(settings.outage_timeout, self._give_up)
        self._outage.start()
        self.pipeline.on_served = self._outage.stop
        self._subscribers: dict[bytes, Callable[[bytes], None]] = {}

    @abstractmethod
    def _listen(self, channel: bytes, on: bool) -> None: ...

    @abstractmethod
    def _mark(self, mark: bytes) -> None: ...

    @property
    def hindrance(self) -> str | None:
        """The problem, unless the link has served before and no client has missed it since."""
        return self.problem if self._missed or not self._was_up else None

    @property
    def channels(self) -> Iterable[bytes]:
        return self._subscribers

    def subscribe(self, channel: bytes, hear: Callable[[bytes], None]) -> None:
        """`hear` gets each message, and an empty one whenever some may have been missed."""
        if channel not in self._subscribers:
            self._listen(channel, True)
        self._subscribers[channel] = hear

    def unsubscribe(self, channel: bytes) -> None:
        if self._subscribers.pop(channel, None):
            self._listen(channel, False)

    def hear(self, channel: bytes, message: bytes) -> None:
        if channel.startswith(layout.WAKE_CHANNEL):
            self.pipeline.wake(message)
        elif channel == layout.MUTABLE_CHANNEL:
            self.pipeline.lease.learn(message)
            self.on_stale()
        elif channel == layout.NOTICE_CHANNEL:
            self.on_stale()
        else:
            # Until it is in service, the shard may not be the one that the subscriber has read from.
            self._subscribers.get(channel, nothing)(b"" if self.problem else message)

    def close(self) -> None:
        self._condemned = True
        self._outage.stop()

    def _report_need(self) -> None:
        """A client's request has failed. If that is for lost data, the shard records it."""
        self._missed = True
        if self._condemned and not self._need_reported:
            self._need_reported = True
            self._mark(b"needed")

    # Changes of state

    def _came_up(self, carrier: Carrier, address: bytes) -> None:
        self.on_heard()
        self._activity.links_up += 1
        self._activity.reconnects += self._was_up
        self.problem, self._was_up, self._missed = None, True, False
        self.pipeline.resume(carrier, address)
        # A shard can accept us and still serve nothing, so with work queued only a reply ends the outage.
        (self._outage.start if self.pipeline.busy else self._outage.stop)()
        self._alert_subscribers()

    def _leave_service(self, problem: str) -> None:
        if self.problem is None:
            self._activity.links_up -= 1
            self.on_stale()
        self.problem = problem
        self.pipeline.pause()

    def went_down(self, problem: str) -> None:
        if self._condemned:
            return
        if self.problem is None:
            self._outage.start()
        self._leave_service(problem)

    def condemn(self, verdict: bytes, problem: str) -> None:
        if self._condemned:
            return
        self.on_heard()
        self._outage.stop()
        self._leave_service(problem)
        self._condemned, self._need_reported = True, verdict != b"lost"
        if verdict == b"unreadable":  # that ends the process, and no lesser error may come first
            return
        # Every restart supersedes the sidecars of the attempt before.
        log.log(logging.INFO if verdict == b"superseded" else logging.ERROR, "%s", problem)
        self.obsolete = verdict in layout.OBSOLETE_VERDICTS
        self._refuse(BackendError(problem))
        self._alert_subscribers()

    def _refuse(self, error: RequestError) -> None:
        # Only a client's request counts, and not a poll or a journal's read.
        errors_before = self._activity.errors[error.kind]
        self.pipeline.refuse(error)
        if self._activity.errors[error.kind] > errors_before:
            self._report_need()

    def _alert_subscribers(self) -> None:
        for hear in list(self._subscribers.values()):
            hear(b"")

    def _give_up(self) -> None:
        problem = self.problem or f"shard {self._address} accepts connections but serves nothing"
        error = OutageError(
            f"{problem}; gave up after {self._settings.outage_timeout:g} s (--outage-timeout)"
        )
        log.error("%s", error)
        self._refuse(error)
