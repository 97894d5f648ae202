"""Reconciles injected gangs: observe, decide, write the status, provide or release the store."""

import contextlib
import logging
import math
import time
from dataclasses import replace

from rallypoint_contracts.status import FINISHED, Cause
from rallypoint_operator import names
from rallypoint_operator.children.store import StoreRequest
from rallypoint_operator.control import stores
from rallypoint_operator.control.api import ApiError, Resource
from rallypoint_operator.control.cluster import ChildRejected, Cluster
from rallypoint_operator.control.events import Events
from rallypoint_operator.control.loops import RESYNC_SECONDS
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.control.retries import Retries
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.gang.observed import GangKey
from rallypoint_operator.gang.pacing import write_interval
from rallypoint_operator.gang.plan import IDLE_SECONDS, Plan
from rallypoint_operator.injection.decide import decide
from rallypoint_operator.injection.placement import Owner, Refusal, is_labelled, place
from rallypoint_operator.injection.record import record_body, recorded_owner, recorded_status
from rallypoint_operator.injection.scene import Member, Scene, active_pods, store_in_use
from rallypoint_operator.injection.workloads import READERS, Workload
from rallypoint_operator.names import Json

# Owners are read, not watched: their CRDs may come and go, and most Jobs in a cluster are not ours.
OWNER_POLL_SECONDS = 30

logger = logging.getLogger(__name__)


class InjectionController:
    def __init__(self, cluster: Cluster, metrics: JobMetrics) -> None:
        self._cluster, self._metrics = cluster, metrics
        self._gangs: dict[GangKey, _InjectedReconciler] = {}

    def notice_pod(self, pod: Json, deleted: bool) -> None:
        if deleted or not is_labelled(pod):
            return
        metadata = pod["metadata"]
        # A pod that has lost its owner, or whose annotations were spoilt later, stays as it was first seen.
        with contextlib.suppress(Refusal):
            owner = place(pod).owner
            if owner.gang(metadata["namespace"]).id == metadata["labels"].get(names.GANG_LABEL):
                members = self._reconciler(owner, metadata["namespace"]).members
                if metadata["uid"] not in members:
                    members[metadata["uid"]] = Member.of(pod)

    def notice_record(self, record: Json, deleted: bool) -> None:
        if owner := recorded_owner(record):
            self._reconciler(owner, record["metadata"]["namespace"]).notice_record(record, deleted)

    def _reconciler(self, owner: Owner, namespace: str) -> "_InjectedReconciler":
        gang = owner.gang(namespace)
        if gang.key not in self._gangs:
            self._gangs[gang.key] = _InjectedReconciler(self._cluster, owner, namespace)
        self._cluster.loops.start(gang.key, f"{namespace}/{gang.name}", lambda: self._reconcile(gang.key))
        return self._gangs[gang.key]

    async def _reconcile(self, key: GangKey) -> float | None:
        reconciler = self._gangs[key]
        delay = await reconciler.reconcile()
        gang, status = reconciler.gang, reconciler.status
        if delay is None:
            del self._gangs[key]
            self._metrics.forget(gang.namespace, gang.name)
        elif status:
            self._metrics.record(gang.namespace, gang.name, status)
        return delay


class _InjectedReconciler:
    """One gang. What it remembers only saves requests: all that matters is in the cluster."""

    def __init__(self, cluster: Cluster, owner: Owner, namespace: str) -> None:
        self.members: dict[str, Member] = {}
        self.gang = owner.gang(namespace)
        self._cluster, self._owner = cluster, owner
        self._record: Json | None = None
        self._reader = stores.StoreReader(cluster)
        self._workload: Workload | None = None
        self._pods_at_last_read: set[str] = set()
        self._retries, self._events = Retries(), Events(cluster.api)
        self._read_at = self._written_at = self._resync_at = -math.inf

    @property
    def status(self) -> Json:
        return recorded_status(self._record)

    def notice_record(self, record: Json, deleted: bool = False) -> None:
        version = int(record["metadata"]["resourceVersion"])
        if self._record is None or version >= int(self._record["metadata"]["resourceVersion"]):
            record["metadata"].pop("managedFields", None)
            self._record = None if deleted else record
        if deleted or self._is_orphaned():
            self._read_at = -math.inf

    async def reconcile(self) -> float | None:
        cluster = self._cluster
        if self._is_at_rest():
            return IDLE_SECONDS
        if time.monotonic() >= self._resync_at:
            await self._resync()
        reports = await self._reader.read(self.gang)
        # Before the owner is read, so that it already shows why any of these pods is going.
        observed = cluster.observed(self.gang)
        workload = await self._read_owner({pod.uid for pod in active_pods(observed)})
        unused = not store_in_use(observed)
        if workload is None or (workload.retired and unused) or not (self._record or active_pods(observed)):
            return await self._remove()
        if self._record and recorded_owner(self._record) != self._owner:
            await self._remove_now()  # left by an earlier LeaderWorkerSet of this name
            return 0

        for uid in self.members.keys() - {pod.uid for pod in cluster.observed(self.gang).workers}:
            del self.members[uid]
        retries = self._retries
        scene = Scene(workload, self.members, observed, self.status, time.time(), reports, retries.rejection)
        plan = decide(scene)
        try:
            wake_after = await self._report(plan)
            if plan.store == "provide" and retries.due:
                await self._provide(scene)
                retries.clear()
        except ChildRejected as error:
            retries.refused(error)
            rejection = error.rejection
            if rejection.final:
                # A StatefulSet would recreate a pod that the kubelet refuses several times a second.
                await stores.release_store(cluster, self.gang)
            await self._post(plan.status["attempt"], Event("Warning", rejection.reason, rejection.message))
            return 0 if self._record else retries.delay
        if plan.store == "release" and (observed.shard_set or observed.others):
            # A watch can lag, and a pod that it has not shown yet may be using the store.
            await cluster.refresh(self.gang)
            if decide(replace(scene, observed=cluster.observed(self.gang))).store == "release":
                await stores.release_store(cluster, self.gang)
        return wake_after

    def _is_at_rest(self) -> bool:
        """A cluster may keep thousands of finished Jobs, and they must cost no requests."""
        observed = self._cluster.observed(self.gang)
        busy = observed.shard_set or observed.others or store_in_use(observed)
        return self.status.get("phase") in FINISHED and not busy and not self._is_orphaned()

    def _is_orphaned(self) -> bool:
        return self._record is not None and not self._record["metadata"].get("ownerReferences")

    async def _resync(self) -> None:
        self._record = await self._cluster.api.get("ConfigMap", self.gang.namespace, self.gang.status_name)
        await self._cluster.refresh(self.gang)
        self._resync_at = time.monotonic() + RESYNC_SECONDS

    async def _read_owner(self, pods: set[str]) -> Workload | None:
        """None once the owner is gone."""
        owner = self._owner
        if owner.type not in READERS:
            return None if self._is_orphaned() else Workload(opaque=True)
        same_pods = pods and pods == self._pods_at_last_read
        if same_pods and time.monotonic() < self._read_at + OWNER_POLL_SECONDS:
            return self._workload
        plural, read = READERS[owner.type]
        path = Resource(owner.api_version, plural).path(self.gang.namespace, owner.name)
        try:
            body = await self._cluster.api.request("GET", path)
        except ApiError as error:
            if error.code != 404:
                raise
            self._workload = None
        else:
            uid, self._workload = body["metadata"]["uid"], None
            # A LeaderWorkerSet's pods know it only by name.
            if "deletionTimestamp" not in body["metadata"] and (uid == owner.uid or owner.group is not None):
                self._owner = replace(owner, uid=uid)
                self.gang, self._workload = self._owner.gang(self.gang.namespace), read(body, owner)
        self._pods_at_last_read, self._read_at = pods, time.monotonic()
        return self._workload

    async def _remove(self) -> float | None:
        """The garbage collector does this too, except after a deletion that orphans the owner's children."""
        cluster, gang = self._cluster, self.gang
        if active_pods(cluster.observed(gang)):
            logger.info(
                "%s/%s: has pods, but their owner is gone: %s", gang.namespace, gang.name, self._owner
            )
        if not store_in_use(cluster.observed(gang)):
            await cluster.refresh(gang)
        if not store_in_use(cluster.observed(gang)):
            await self._remove_now()
        return OWNER_POLL_SECONDS if store_in_use(cluster.observed(gang)) else None

    async def _remove_now(self) -> None:
        gang = self.gang
        await stores.release_store(self._cluster, gang)
        if record := self._record:
            await self._cluster.api.delete(
                "ConfigMap", gang.namespace, gang.status_name, record["metadata"]["uid"]
            )
        self._record = None

    async def _report(self, plan: Plan) -> float:
        """Writes the status and posts its Events. Returns the longest wait before the next pass."""
        gang, before = self.gang, self.status
        changed = plan.status != before
        wait = self._written_at + write_interval(before, plan.status) - time.monotonic()
        if changed and wait > 0 and plan.store != "release":
            return min(plan.wake_after, wait)
        # First, since the status records them as posted. Posting one twice is harmless.
        for event in plan.events:
            await self._post(plan.status["attempt"], event)
        if changed:
            body = record_body(self._owner, gang.namespace, plan.status)
            if self._record is None:
                await self._cluster.create(gang, body)
            self._record = await self._cluster.api.patch(
                "ConfigMap", gang.namespace, gang.status_name, {"data": body["data"]}
            )
            self._written_at = time.monotonic()
        return plan.wake_after

    async def _post(self, attempt: int, event: Event) -> None:
        if self._owner.group is not None:
            event = replace(event, message=f"group {self._owner.group}: {event.message}")
        await self._events.post(self.gang, attempt, event)

    async def _provide(self, scene: Scene) -> None:
        cluster, gang, first = self._cluster, self.gang, scene.asking[0]
        request = StoreRequest(
            gang,
            first.store,
            first.shards,
            ranks=sum(role.nodes * role.procs_per_node for role in scene.roles),
            pull_secrets=[{"name": name} for name in first.pull_secrets],
            host_network=any(member.host_network for member in scene.asking),
            priority_class=first.priority_class,
            # The operator may delete no Secret, so an orphaned one goes with the record.
            password_co_owner=names.owner_reference(self._record) if self._record else None,
        )
        # An earlier LeaderWorkerSet's password has the same name, and may have been collected late.
        if any(pod.state.obstacle is Cause.CANNOT_START and not pod.gone for pod in scene.observed.shards):
            await stores.provide_password(cluster, gang, request.password_co_owner)
        await stores.provide_store(cluster, request)
