"""Posts a gang's Kubernetes Events, each once. One that fails is tried again, and holds nothing up."""

import asyncio
import logging
import math
import time

from rallypoint_operator import names
from rallypoint_operator.control.api import REQUEST_ERRORS, Api, ApiError
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import epoch, timestamp
from rallypoint_operator.names import Gang, Json

MAX_MESSAGE = 1024  # the API server's
PATIENCE_SECONDS = 1.0
FIRST_RETRY_SECONDS = 1.0
MAX_RETRY_SECONDS = 120.0
# The API server would have dropped it by then.
KEPT_SECONDS = 3600

logger = logging.getLogger(__name__)


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: set[str] = set()
        self._unposted: list[Json] = []
        self._backoff = self._retry_at = 0.0
        self._posting: asyncio.Task[None] | None = None

    @property
    def delay(self) -> float:
        """Seconds until `flush` has something to do."""
        if self._posting and not self._posting.done():
            return FIRST_RETRY_SECONDS
        return self._retry_at - time.monotonic() if self._unposted else math.inf

    def add(self, gang: Gang, attempt: int, event: Event) -> None:
        """On the gang's owner. The name follows from the news, so not even a new operator repeats it."""
        owner = {key: (gang.owner or {}).get(key) for key in ("apiVersion", "kind", "name", "uid")}
        news = f"{gang.id}/{owner['uid']}/{attempt}/{event.reason}{event.about}"
        name = f"{gang.name}.{names.digest(news)[:16]}"
        if name in self._known:
            return
        now = timestamp(time.time())
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": gang.namespace},
            "involvedObject": owner | {"namespace": gang.namespace},
            "type": event.type,
            "reason": event.reason,
            "message": event.message[:MAX_MESSAGE],
            "source": {"component": "rallypoint"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._known.add(name)
        self._unposted.append(body)

    async def flush(self) -> None:
        """Waits only briefly. A slow API server gets the rest in the background."""
        if self.delay <= 0:
            self._posting = asyncio.create_task(self._post_all())
            await asyncio.wait([self._posting], timeout=PATIENCE_SECONDS)

    async def _post_all(self) -> None:
        """Stops at the first failure. That Event goes to the back, so it cannot keep the others out."""
        while self._unposted:
            body = self._unposted.pop(0)
            if time.time() - epoch(body["firstTimestamp"]) < KEPT_SECONDS and not await self._post(body):
                self._unposted.append(body)
                self._backoff = min(2 * self._backoff or FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
                self._retry_at = time.monotonic() + self._backoff
                return
        self._backoff = 0.0

    async def _post(self, body: Json) -> bool:
        try:
            await self._api.create(body)
        except REQUEST_ERRORS as error:
            if isinstance(error, ApiError) and error.already_exists:
                return True
            metadata = body["metadata"]
            logger.warning(
                "%s/%s: cannot post this Event yet: %r", metadata["namespace"], metadata["name"], error
            )
            return False
        return True
