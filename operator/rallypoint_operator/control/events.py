"""Posts a gang's Kubernetes Events, each of them once."""

import logging
import time

from rallypoint_operator import names
from rallypoint_operator.control.api import Api, ApiError
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.diagnosis.text import timestamp
from rallypoint_operator.names import Gang

MAX_MESSAGE = 1024  # the API server's

logger = logging.getLogger(__name__)


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._posted: set[str] = set()

    async def post(self, gang: Gang, attempt: int, event: Event) -> None:
        """On the gang's owner. The name follows from the news, so not even a new operator repeats it."""
        owner = {key: (gang.owner or {}).get(key) for key in ("apiVersion", "kind", "name", "uid")}
        news = f"{gang.id}/{owner['uid']}/{attempt}/{event.reason}"
        name = f"{gang.name}.{names.digest(news)[:16]}"
        if name in self._posted:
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
        try:
            await self._api.create(body)
        except ApiError as error:
            if not error.already_exists:
                logger.warning("%s/%s: cannot post an Event: %s", gang.namespace, gang.name, error)
        self._posted.add(name)
