"""Reconciles DistributedJobs: observe, decide, write the status, act."""

import asyncio
import logging
import random
import time
from dataclasses import replace

from rallypoint_contracts.status import FINISHED, Phase
from rallypoint_operator import names
from rallypoint_operator.children.workers import store_request, worker_service
from rallypoint_operator.control import stores, workers
from rallypoint_operator.control.api import ApiError
from rallypoint_operator.control.cluster import ChildRejected, Cluster
from rallypoint_operator.control.events import Events
from rallypoint_operator.control.loops import RESYNC_SECONDS
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.control.retries import Retries
from rallypoint_operator.diagnosis.text import epoch, plain
from rallypoint_operator.gang.observed import GangKey
from rallypoint_operator.gang.pacing import write_interval
from rallypoint_operator.gang.plan import Plan
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.names import Json
from rallypoint_operator.spec.validation import DistributedJob, InvalidJob, parse_job

logger = logging.getLogger(__name__)


class JobController:
    def __init__(self, cluster: Cluster, metrics: JobMetrics) -> None:
        self._cluster, self._metrics = cluster, metrics
        self._jobs: dict[GangKey, _Reconciler] = {}

    def notice(self, body: Json, deleted: bool) -> None:
        namespace, name, uid = (body["metadata"][field] for field in ("namespace", "name", "uid"))
        key = namespace, uid
        if key not in self._jobs:
            self._jobs[key] = _Reconciler(self._cluster, body)
        self._jobs[key].notice(body, deleted)
        self._cluster.loops.start(key, f"{namespace}/{name}", lambda: self._reconcile(key, name))

    async def _reconcile(self, key: GangKey, name: str) -> float | None:
        reconciler = self._jobs[key]
        delay = await reconciler.reconcile()
        if delay is None:
            del self._jobs[key]
            if not any(
                other.name == name and namespace == key[0] for (namespace, _), other in self._jobs.items()
            ):
                self._metrics.forget(key[0], name)
        elif "phaseTime" in (status := reconciler.status):
            self._metrics.record(key[0], name, status)
        return delay


class _Reconciler:
    """One job. What it remembers only saves requests: all that matters is in the cluster."""

    def __init__(self, cluster: Cluster, body: Json) -> None:
        self.name: str = body["metadata"]["name"]
        self._cluster, self._body, self._deleted = cluster, body, False
        self._parsed: tuple[object, DistributedJob] | None = None
        self._reader = stores.StoreReader(cluster)
        self._retries, self._events = Retries(), Events(cluster.api)
        self._written_at = 0.0
        # The watches may not have listed its children yet, which matters unless it is new or long finished.
        settled = time.time() - epoch(self.status.get("completionTime", "9999-01-01T00:00Z")) > RESYNC_SECONDS
        self._resync_at = time.monotonic() + RESYNC_SECONDS if settled or not self.status else 0.0

    @property
    def status(self) -> Json:
        return dict(self._body.get("status", {}))

    def notice(self, body: Json, deleted: bool = False) -> None:
        self._deleted |= deleted or "deletionTimestamp" in body["metadata"]
        if int(body["metadata"]["resourceVersion"]) >= int(self._body["metadata"]["resourceVersion"]):
            body["metadata"].pop("managedFields", None)
            self._body = body

    async def reconcile(self) -> float | None:
        try:
            return await self._reconcile()
        except InvalidJob as error:
            # The CRD lets in only what this model accepts, unless the two are of different releases.
            problem = {
                "reason": "InvalidSpec",
                "message": plain(f"this operator cannot read the spec: {error}", 1000),
            }
            if not self._deleted and problem.items() - self.status.items():
                await self._write_status(self._body, {"phase": "Pending"} | self.status | problem)
            return None if self._deleted else RESYNC_SECONDS

    async def _reconcile(self) -> float | None:
        # A job without a status has no children, so there is nothing to be wrong about.
        fresh = not self.status
        if time.monotonic() >= self._resync_at:
            fresh = await self._refresh()
        if self._deleted:
            return None
        body, job, plan = await self._plan()
        if not fresh and self._cannot_be_undone(body, job, plan):
            await self._refresh()
            if self._deleted:
                return None
            body, job, plan = await self._plan()

        # Events belong to this attempt, even if the plan ends it.
        attempt = body.get("status", {}).get("attempt", 0)
        wake_after = min(plan.wake_after, self._resync_at - time.monotonic())
        if plan.status != body.get("status"):
            wait = self._written_at + write_interval(body.get("status", {}), plan.status) - time.monotonic()
            if wait > 0:
                wake_after, plan = min(wake_after, wait), replace(plan, events=())
            else:
                # First, since the status ends the step that they belong to. Posting one twice is harmless.
                await self._post_events(job, plan, attempt)
                if not await self._write_status(body, plan.status):
                    return 0
        await self._post_events(job, plan, attempt)
        await self._act(job, plan)
        return min(wake_after, self._retries.delay) if self._retries.rejection else wake_after

    def _job(self) -> DistributedJob:
        version = self._body["metadata"]["generation"], self._body["metadata"].get("labels")
        if self._parsed is None or self._parsed[0] != version:
            self._parsed = version, parse_job(self._body)
        return self._parsed[1]

    async def _refresh(self) -> bool:
        metadata = self._body["metadata"]
        body = await self._cluster.api.get(names.KIND, metadata["namespace"], self.name)
        if body is None or body["metadata"]["uid"] != metadata["uid"]:
            self._deleted = True
            return True
        self.notice(body)
        if not self._is_at_rest():
            await self._cluster.refresh(self._job().gang)
        self._resync_at = time.monotonic() + RESYNC_SECONDS * random.uniform(1, 2)
        return True

    def _is_at_rest(self) -> bool:
        """Long finished or suspended, and without shards. A cluster may keep thousands of these."""
        job, phase = self._job(), self.status.get("phase")
        if phase not in FINISHED and not (phase == Phase.SUSPENDED and job.spec.suspend):
            return False
        long_ago = time.time() - epoch(self.status["phaseTime"]) > RESYNC_SECONDS
        return long_ago and self._cluster.observed(job.gang).shard_set is None

    async def _plan(self) -> tuple[Json, DistributedJob, Plan]:
        gang = self._job().gang
        active = self.status.get("phase") not in FINISHED
        reports = await self._reader.read(gang) if active else StoreReports()
        job, observed = self._job(), self._cluster.observed(gang)
        facts = Facts(job, self.status, observed, time.time(), reports, self._retries.rejection)
        return self._body, job, decide(facts)

    def _cannot_be_undone(self, body: Json, job: DistributedJob, plan: Plan) -> bool:
        """Watches of different kinds run apart, so such a step is first checked against fresh lists."""
        before = body.get("status", {})
        finishes = "completionTime" in plan.status and "completionTime" not in before
        creates = self._retries.due and (
            plan.launch or (plan.store == "provide" and self._lacks_parts(job, plan))
        )
        return finishes or creates or plan.expired or plan.status["attempt"] != before.get("attempt")

    def _lacks_parts(self, job: DistributedJob, plan: Plan) -> bool:
        request = store_request(job, plan.status["shards"])
        has_service = self._cluster.observed(job.gang).has(worker_service(job))
        return not (has_service and stores.store_is_whole(self._cluster, request))

    async def _write_status(self, body: Json, status: Json) -> bool:
        """False if the job has changed since the plan was made."""
        try:
            self.notice(await self._cluster.api.replace_status(body | {"status": status}))
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            self._resync_at = 0
            return False
        self._written_at = time.monotonic()
        if status["phase"] != body.get("status", {}).get("phase"):
            logger.info(
                "%s/%s: %s: %s", body["metadata"]["namespace"], self.name, status["phase"], status["message"]
            )
        return True

    async def _post_events(self, job: DistributedJob, plan: Plan, attempt: int) -> None:
        for event in plan.events:
            await self._events.post(job.gang, attempt, event)

    async def _act(self, job: DistributedJob, plan: Plan) -> None:
        cluster, gang = self._cluster, job.gang
        if plan.expired:
            await cluster.api.delete(names.KIND, gang.namespace, gang.name, gang.id)
        for child in plan.delete:
            await cluster.delete(gang, child)
        await asyncio.gather(*(cluster.patch(gang, child, patch) for child, patch in plan.patch))
        if plan.store == "release":
            await stores.release_store(cluster, gang)
        if not plan.launch and plan.store != "provide":
            self._retries.clear()
        elif self._retries.due:
            try:
                await self._create_children(job, plan)
                self._retries.clear()
            except ChildRejected as error:
                self._retries.refused(error)
                cluster.loops.wake(gang.key)

    async def _create_children(self, job: DistributedJob, plan: Plan) -> None:
        cluster, gang, shards = self._cluster, job.gang, plan.status["shards"]
        if plan.store == "provide":
            await stores.provide_store(cluster, store_request(job, shards))
        else:
            await stores.provide_password(cluster, gang)
        await workers.provide_service(cluster, job)
        if plan.launch:
            await workers.launch(cluster, job, plan.status["attempt"], shards)
