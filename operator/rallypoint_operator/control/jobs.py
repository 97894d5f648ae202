"""The reconciler's policy for a DistributedJob, which holds its own status and owns its workers."""

import time
from typing import cast

from rallypoint_contracts.status import FINISHED, JobStatus, Phase
from rallypoint_operator import names
from rallypoint_operator.children.workers import store_request, worker_service
from rallypoint_operator.control import stores, workers
from rallypoint_operator.control.api import ApiError
from rallypoint_operator.control.cluster import Cluster
from rallypoint_operator.control.loops import RESYNC_SECONDS
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.control.reconciler import Decision, Gangs
from rallypoint_operator.diagnosis.text import epoch
from rallypoint_operator.gang.plan import Plan, Rejection
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.lifecycle.decide import decide, unreadable_spec
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.names import Gang, Json
from rallypoint_operator.spec.validation import DistributedJob, InvalidJob, parse_job


class JobController:
    def __init__(self, cluster: Cluster, metrics: JobMetrics) -> None:
        self._cluster, self._gangs = cluster, Gangs[JobPolicy](cluster, metrics)

    def notice(self, body: Json, deleted: bool) -> None:
        key = body["metadata"]["namespace"], body["metadata"]["uid"]
        (self._gangs.wake(key) or self._gangs.add(JobPolicy(self._cluster, body))).notice(body, deleted)


class JobPolicy:
    def __init__(self, cluster: Cluster, body: Json) -> None:
        metadata = body["metadata"]
        self.gang = Gang(
            metadata["namespace"], metadata["name"], metadata["uid"], names.owner_reference(body)
        )
        self.is_over = False
        self._cluster, self._body = cluster, body
        self._parsed: tuple[object, DistributedJob] | None = None

    @property
    def status(self) -> JobStatus:
        # The API server has held it to the schema that is made from this type.
        return cast(JobStatus, self._body.get("status", {}))

    def notice(self, body: Json, deleted: bool = False) -> None:
        self.is_over |= deleted or "deletionTimestamp" in body["metadata"]
        if int(body["metadata"]["resourceVersion"]) >= int(self._body["metadata"]["resourceVersion"]):
            body["metadata"].pop("managedFields", None)
            self._body = body

    async def reread(self) -> None:
        body = await self._cluster.api.get(names.KIND, self.gang.namespace, self.gang.name)
        if body is None or body["metadata"]["uid"] != self.gang.id:
            self.is_over = True
        else:
            self.notice(body)

    def needs_lists(self) -> bool:
        return bool(self.status) and not self.is_over and not self._is_at_rest()

    def _is_at_rest(self) -> bool:
        """Long finished or suspended, and without shards. A cluster may keep thousands of these."""
        status, suspend = self.status, self._body["spec"].get("suspend")
        if status.get("phase") not in FINISHED and not (status.get("phase") == Phase.SUSPENDED and suspend):
            return False
        long_ago = "phaseTime" in status and time.time() - epoch(status["phaseTime"]) > RESYNC_SECONDS
        return long_ago and self._cluster.observed(self.gang).shard_set is None

    def _job(self) -> DistributedJob:
        version = self._body["metadata"]["generation"], self._body["metadata"].get("labels")
        if self._parsed is None or self._parsed[0] != version:
            self._parsed = version, parse_job(self._body)
        return self._parsed[1]

    async def decide(self, reports: StoreReports, rejection: Rejection | None) -> Decision:
        status, observed = self.status, self._cluster.observed(self.gang)
        try:
            plan = decide(Facts(self._job(), status, observed, time.time(), reports, rejection))
        except InvalidJob as error:
            plan = unreadable_spec(status, str(error))
        # Events belong to this attempt, even if the plan ends it.
        return Decision(self._body, status, plan, status.get("attempt", 0))

    def lacks_children(self, plan: Plan) -> bool:
        job, cluster = self._job(), self._cluster
        if plan.launch or not cluster.observed(self.gang).has(worker_service(job)):
            return True
        return not stores.store_is_whole(cluster, store_request(job, plan.status["shards"]))

    async def write_status(self, decision: Decision) -> bool:
        try:
            self.notice(
                await self._cluster.api.replace_status(
                    {**(decision.holder or {}), "status": decision.plan.status}
                )
            )
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            return False
        return True

    async def provide(self, plan: Plan) -> None:
        cluster, job, shards = self._cluster, self._job(), plan.status["shards"]
        if plan.store == "provide":
            await stores.provide_store(cluster, store_request(job, shards))
        else:
            await stores.provide_password(cluster, self.gang)
        await workers.provide_service(cluster, job)
        if plan.launch:
            await workers.launch(cluster, job, plan.status)

    async def expire(self, decision: Decision) -> None:
        await self._cluster.api.delete(names.KIND, self.gang.namespace, self.gang.name, self.gang.id)
