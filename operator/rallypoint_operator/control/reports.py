"""Asks each running shard of one gang for its status, and shard 0 for the roster."""

import asyncio
import logging
import time
from typing import TypeVar

import aiohttp

from rallypoint_common.address import Address
from rallypoint_contracts import wire
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.shard_status import ShardStatus
from rallypoint_operator import names
from rallypoint_operator.control.cluster import Cluster
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.names import Gang

MAX_REPORT_BYTES = 16 * 2**20
ROSTER_GRACE_SECONDS = 5
_TIMEOUT = aiohttp.ClientTimeout(total=2)

T = TypeVar("T")
logger = logging.getLogger(__name__)


class StoreReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._roster: Roster | None = None
        self._roster_expires = 0.0
        self._unreadable: dict[tuple[str, str], str] = {}
        """Why, by pod name and path. It stands until that document is read, or its shard stops."""

    async def read(self, gang: Gang) -> StoreReports:
        """A shard that does not answer is left out. The last roster stands in for a few seconds."""
        observed = self._cluster.observed(gang)
        shards = {pod.name: pod for pod in observed.shards if pod.running and pod.address and not pod.gone}
        self._unreadable = {place: why for place, why in self._unreadable.items() if place[0] in shards}
        answers, _ = await asyncio.gather(
            asyncio.gather(*(self._document(gang, pod, "/status", ShardStatus) for pod in shards.values())),
            self._read_roster(gang, shards.get(f"{gang.store_name}-0")),
        )
        statuses = {name: status for name, status in zip(shards, answers, strict=True) if status}
        return StoreReports(statuses, self._roster, min(self._unreadable.values(), default=""))

    async def _read_roster(self, gang: Gang, shard: Pod | None) -> None:
        if shard and (roster := await self._document(gang, shard, "/roster", Roster)):
            self._roster, self._roster_expires = roster, time.monotonic() + ROSTER_GRACE_SECONDS
        elif time.monotonic() > self._roster_expires:
            self._roster = None

    async def _document(self, gang: Gang, shard: Pod, path: str, kind: type[T]) -> T | None:
        if (data := await self._get(shard, path)) is None:
            return None
        place = shard.name, path
        try:
            document = wire.decode(data, kind, f"{path} of shard {shard.name}")
        except wire.Unreadable as error:
            if place not in self._unreadable:
                self._unreadable[place] = plain(str(error), 400)
                logger.warning("%s/%s: %s", gang.namespace, gang.name, self._unreadable[place])
            return None
        self._unreadable.pop(place, None)
        return document

    async def _get(self, shard: Pod, path: str) -> bytes | None:
        url = f"http://{Address(shard.address, names.SHARD_METRICS_PORT)}{path}"
        request = self._cluster.http.get(url, timeout=_TIMEOUT, allow_redirects=False, auto_decompress=False)
        try:
            async with request as response:
                if response.status != 200 or not 0 < (response.content_length or 0) <= MAX_REPORT_BYTES:
                    return None
                return await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return None
