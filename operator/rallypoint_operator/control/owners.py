"""Reads an injected gang's owner. Owners are not watched: their CRDs come and go, and most are not ours."""

import math
import time
from dataclasses import replace

from rallypoint_operator.control.api import Api, Resource
from rallypoint_operator.injection.placement import Owner
from rallypoint_operator.injection.workloads import OWNER_POLL_SECONDS, READERS, Workload


class OwnerReader:
    def __init__(self, api: Api, owner: Owner, namespace: str) -> None:
        self.owner = owner
        """With the UID that it was last seen to have."""
        self._api, self._namespace = api, namespace
        self._workload: Workload | None = None
        self._pods: set[str] = set()
        self._read_at = -math.inf

    def forget(self) -> None:
        self._read_at = -math.inf

    async def read(self, pods: set[str]) -> Workload | None:
        """None once the owner is gone. While the same `pods` are active, an answer serves for a while."""
        if not pods or pods != self._pods or time.monotonic() >= self._read_at + OWNER_POLL_SECONDS:
            self._workload = await self._fetch()
            self._pods, self._read_at = pods, time.monotonic()
        return self._workload

    async def _fetch(self) -> Workload | None:
        owner = self.owner
        plural, read = READERS[owner.type]
        body = await self._api.get_at(Resource(owner.api_version, plural).path(self._namespace, owner.name))
        if body is None or "deletionTimestamp" in body["metadata"]:
            return None
        # A LeaderWorkerSet's pods know it only by name.
        if body["metadata"]["uid"] != owner.uid and owner.group is None:
            return None
        self.owner = replace(owner, uid=body["metadata"]["uid"])
        return read(body, owner)
