"""Asks each running shard of one gang how it is, and shard 0 for the roster and the ranks' progress."""

import asyncio
import logging
import re
import time
from dataclasses import dataclass, replace
from typing import TypeVar

import aiohttp

from rallypoint_common.address import Address
from rallypoint_contracts import stalls, wire
from rallypoint_contracts.restarts import LEDGER_PATH, Ledger
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.shard_status import ShardStatus
from rallypoint_contracts.stalls import ProgressReport
from rallypoint_operator import names
from rallypoint_operator.control.cluster import Cluster
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.names import Gang

MAX_REPORT_BYTES = 16 * 2**20
ROSTER_GRACE_SECONDS = 5
_TIMEOUT = aiohttp.ClientTimeout(total=2)
_DATA_LOST = re.compile(rb"^rallypoint_shard_data_lost ([01])", re.MULTILINE)

T = TypeVar("T")
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scrape:
    generation: int
    data_lost: bool
    stale_at: float


class StoreReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._roster: Roster | None = None
        self._roster_expires = 0.0
        self._ledger: Ledger | None = None
        self.progress: ProgressReport | None = None
        self._progress_expires = 0.0
        self._scrapes: dict[str, _Scrape] = {}
        self._generation: int | None = None
        self._renewed_at: float | None = None
        self._unreadable: dict[tuple[str, str], str] = {}
        """Why, by pod name and path. It stands until that document is read, or its shard stops."""

    async def read(self, gang: Gang) -> StoreReports:
        """A shard that does not answer is left out. The last roster stands in for a few seconds."""
        observed = self._cluster.observed(gang)
        shards = {pod.name: pod for pod in observed.shards if pod.running and pod.address and not pod.gone}
        self._unreadable = {place: why for place, why in self._unreadable.items() if place[0] in shards}
        self._scrapes = {
            pod.uid: self._scrapes[pod.uid] for pod in shards.values() if pod.uid in self._scrapes
        }
        first = f"{gang.store_name}-0"
        # Before the statuses, which then show whether it is the roster of an emptied shard.
        await self._read_roster(gang, shards.get(first))
        unready = [pod for pod in shards.values() if not pod.ready]
        statuses, complaints = await asyncio.gather(
            asyncio.gather(*(self._status(gang, pod) for pod in shards.values())),
            asyncio.gather(*(self._get(pod, "/readyz", 503) for pod in unready)),
        )
        reports = StoreReports(
            {name: status for name, status in zip(shards, statuses, strict=True) if status},
            unreadable=min(self._unreadable.values(), default=""),
            complaints={
                pod.name: plain(text.decode(errors="replace").strip())
                for pod, text in zip(unready, complaints, strict=True)
                if text
            },
        )
        # An empty roster would say that no pod has loaded the hook, and that no rank has joined.
        if first in reports.emptied:
            self._roster = None
        self._follow_generation(reports)
        reports = replace(reports, roster=self._roster, renewed_at=self._renewed_at)
        # After the roster, so that it is of no earlier generation than that.
        is_new = await self._read_progress(gang, shards.get(first))
        # Last, so that it knows of any restart whose effects the others show.
        if observed.shard_set is None or not any(job.supervised for job in observed.jobs):
            self._ledger = None
        elif first in shards:
            self._ledger = await self._document(gang, shards[first], LEDGER_PATH, Ledger) or self._ledger
        return replace(reports, progress=self.progress, progress_is_old=not is_new, ledger=self._ledger)

    async def _read_progress(self, gang: Gang, shard: Pod | None) -> bool:
        joined = self._roster and self._roster["first_arrival_at"]
        if shard and joined and (report := await self._document(gang, shard, stalls.PATH, ProgressReport)):
            self.progress, self._progress_expires = report, time.monotonic() + ROSTER_GRACE_SECONDS
            return True
        if not joined or time.monotonic() > self._progress_expires:
            self.progress = None
        return False

    def _follow_generation(self, reports: StoreReports) -> None:
        served = [status["attempt"] for status in reports.statuses.values() if status["attempt"] is not None]
        if served and self._generation is not None and max(served) > self._generation:
            self._renewed_at = time.time()
        self._generation = max(served, default=self._generation)

    async def _status(self, gang: Gang, shard: Pod) -> ShardStatus | None:
        status = await self._document(gang, shard, "/status", ShardStatus)
        if not status or "data_lost" in status or (generation := status["attempt"]) is None:
            return status
        scrape = self._scrapes.get(shard.uid)
        if scrape is None or scrape.generation != generation or time.monotonic() >= scrape.stale_at:
            scrape = await self._scrape(shard, generation)
        return {**status, "data_lost": scrape.data_lost} if scrape else status

    async def _scrape(self, shard: Pod, generation: int) -> _Scrape | None:
        """A shard of the first release tells of a loss only in its metrics, which cost it a key scan."""
        if not (gauge := _DATA_LOST.search(await self._get(shard, "/metrics") or b"")):
            return None
        # A loss shows soon after the shard has started, when its sidecars come back.
        pause = min((time.time() - (shard.state.started or 0)) / 30, 60)
        self._scrapes[shard.uid] = _Scrape(generation, gauge[1] == b"1", time.monotonic() + pause)
        return self._scrapes[shard.uid]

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

    async def _get(self, shard: Pod, path: str, expected: int = 200) -> bytes | None:
        url = f"http://{Address(shard.address, names.SHARD_METRICS_PORT)}{path}"
        request = self._cluster.http.get(url, timeout=_TIMEOUT, allow_redirects=False, auto_decompress=False)
        try:
            async with request as response:
                if response.status != expected or not 0 < (response.content_length or 0) <= MAX_REPORT_BYTES:
                    return None
                return await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return None
