"""The policy for an injected gang, whose pods are another's and whose status is in a ConfigMap."""

import contextlib
import logging
import time
from dataclasses import replace

from rallypoint_contracts.status import FINISHED, Cause, InjectedStatus
from rallypoint_operator import names
from rallypoint_operator.children.store import StoreRequest
from rallypoint_operator.control import stores
from rallypoint_operator.control.api import ApiError
from rallypoint_operator.control.cluster import ChildRejected, Cluster
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.control.owners import OwnerReader
from rallypoint_operator.control.reconciler import Decision, Gangs
from rallypoint_operator.gang.observed import Observed, Pod
from rallypoint_operator.gang.plan import Plan, Rejection
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.injection.decide import decide
from rallypoint_operator.injection.placement import InjectedGang, Owner, Refusal, is_labelled, place
from rallypoint_operator.injection.record import record_body, recorded_owner, resumable_status
from rallypoint_operator.injection.scene import Member, Scene, active_pods, store_in_use
from rallypoint_operator.injection.workloads import OWNER_POLL_SECONDS, READERS, Workload
from rallypoint_operator.names import Json

logger = logging.getLogger(__name__)


class InjectionController:
    def __init__(self, cluster: Cluster, metrics: JobMetrics) -> None:
        self._cluster, self._gangs = cluster, Gangs[InjectedPolicy](cluster, metrics)

    def notice_pod(self, pod: Json, deleted: bool) -> None:
        if deleted or not is_labelled(pod):
            return
        metadata = pod["metadata"]
        # A pod that has lost its owner, or whose annotations were spoilt later, stays as it was first seen.
        with contextlib.suppress(Refusal):
            owner, namespace = place(pod).owner, metadata["namespace"]
            if (gang := owner.gang(namespace)).id == metadata["labels"].get(names.GANG_LABEL):
                policy = self._gangs.wake(gang.key) or self._add(owner, namespace, None)
                if metadata["uid"] not in policy.members:
                    policy.members[metadata["uid"]] = Member.of(pod)

    def notice_record(self, record: Json, deleted: bool) -> None:
        metadata, owner = record["metadata"], recorded_owner(record)
        namespace = metadata["namespace"]
        gang_id = owner.gang(namespace).id if owner else metadata["labels"].get(names.GANG_LABEL, "")
        if policy := self._gangs.wake((namespace, gang_id)):
            policy.notice_record(record, deleted)
        elif owner:
            self._add(owner, namespace, None if deleted else record)

    def _add(self, owner: Owner, namespace: str, record: Json | None) -> "InjectedPolicy":
        return self._gangs.add(InjectedPolicy(self._cluster, owner, namespace, record))


class InjectedPolicy:
    def __init__(self, cluster: Cluster, owner: Owner, namespace: str, record: Json | None) -> None:
        self.members: dict[str, Member] = {}
        self._cluster, self._namespace = cluster, namespace
        self._owners = OwnerReader(cluster.api, owner, namespace)
        self._record = record
        self._scene: Scene | None = None
        self._expired = False

    @property
    def gang(self) -> InjectedGang:
        return self._owners.owner.gang(self._namespace)

    @property
    def status(self) -> InjectedStatus:
        return resumable_status(self._record)

    @property
    def is_over(self) -> bool:
        return self._expired and not store_in_use(self._cluster.observed(self.gang))

    def notice_record(self, record: Json, deleted: bool = False) -> None:
        metadata, gang = record["metadata"], self.gang
        is_ours = recorded_owner(record) or metadata.get("labels", {}).get(names.GANG_LABEL) == gang.id
        if metadata["name"] != gang.status_name or not is_ours:
            return
        known = int(self._record["metadata"]["resourceVersion"]) if self._record else 0
        if int(metadata["resourceVersion"]) >= known:
            metadata.pop("managedFields", None)
            self._record = None if deleted else record
        if deleted or self._is_orphaned():
            self._owners.forget()

    async def reread(self) -> None:
        if self.needs_lists():
            record = await self._cluster.api.get("ConfigMap", self._namespace, self.gang.status_name)
            self._record = None
            if record:
                self.notice_record(record)

    def needs_lists(self) -> bool:
        """A cluster may keep thousands of finished Jobs, and they must cost no requests."""
        observed = self._cluster.observed(self.gang)
        busy = observed.shard_set or observed.others or store_in_use(observed)
        return bool(busy) or self.status.get("phase") not in FINISHED or self._is_orphaned()

    def _is_orphaned(self) -> bool:
        return self._record is not None and not self._record["metadata"].get("ownerReferences")

    async def decide(self, reports: StoreReports, rejection: Rejection | None) -> Decision:
        self._expired = False
        if not self.needs_lists():
            return Decision(self._record, self.status, Plan(self.status), 0)
        # Before the owner is read, so that it already shows why any of these pods is going.
        observed = self._cluster.observed(self.gang)
        workload = await self._workload(observed)
        for uid in self.members.keys() - {pod.uid for pod in self._cluster.observed(self.gang).workers}:
            del self.members[uid]
        status = self.status
        if workload is None or self._is_abandoned(workload, observed):
            plan = self._removal(status, observed)
        elif self._record and recorded_owner(self._record) not in (None, self._owners.owner):
            plan = Plan(status, "release", expired=True, wake_after=0)  # an earlier LeaderWorkerSet's
        else:
            self._scene = Scene(workload, self.members, observed, status, time.time(), reports, rejection)
            plan = self._naming_the_group(decide(self._scene))
        # A record whose owner.json is spoilt must be written again, even if its status stands.
        spoilt = self._record and not recorded_owner(self._record) and plan.status is not status
        return Decision(self._record, {} if spoilt else status, plan, plan.status.get("attempt", 0))

    async def _workload(self, observed: Observed) -> Workload | None:
        if self._owners.owner.type not in READERS:
            return None if self._is_orphaned() else Workload(opaque=True)
        return await self._owners.read({pod.uid for pod in active_pods(observed)})

    def _is_abandoned(self, workload: Workload, observed: Observed) -> bool:
        return (workload.retired and not store_in_use(observed)) or not (
            self._record or active_pods(observed)
        )

    def _removal(self, status: InjectedStatus, observed: Observed) -> Plan:
        """The garbage collector does this too, except after a deletion that orphans the owner's children."""
        if active_pods(observed):
            owner = self._owners.owner
            logger.info(
                "%s/%s: has pods, but their owner is gone: %s", self._namespace, self.gang.name, owner
            )
        if store_in_use(observed):
            return Plan(status, wake_after=OWNER_POLL_SECONDS)
        return Plan(status, "release", expired=True, wake_after=OWNER_POLL_SECONDS)

    def _naming_the_group(self, plan: Plan) -> Plan:
        if (group := self._owners.owner.group) is None:
            return plan
        return replace(
            plan, events=[replace(one, message=f"group {group}: {one.message}") for one in plan.events]
        )

    def lacks_children(self, plan: Plan) -> bool:
        return False  # a store that proves needless is released again

    async def write_status(self, decision: Decision) -> bool:
        body = record_body(self._owners.owner, self._namespace, decision.plan.status)
        if decision.holder is None:
            written = await self._cluster.create(self.gang, body)
        else:
            patch = {"metadata": {"resourceVersion": decision.holder["metadata"]["resourceVersion"]}}
            try:
                written = await self._cluster.api.patch(
                    "ConfigMap", self._namespace, self.gang.status_name, patch | {"data": body["data"]}
                )
            except ApiError as error:
                if error.code != 409:
                    raise
                return False
        if written:
            self.notice_record(written)
        return written is not None and body["data"].items() <= written.get("data", {}).items()

    async def provide(self, plan: Plan) -> None:
        if self._scene is None or self._record is None:
            return
        request = self._scene.store_request(self.gang, self._password_owners(self._record))
        try:
            await self._replace_lost_password(request, self._scene.observed)
            await stores.provide_store(self._cluster, request)
        except ChildRejected as error:
            if error.rejection.final:
                # A StatefulSet would recreate a pod that the kubelet refuses several times a second.
                await stores.release_store(self._cluster, self.gang)
            raise

    def _password_owners(self, record: Json) -> list[Json]:
        """The operator may delete no Secret, so it goes with the record. A group's set may live on."""
        workload = [self.gang.owner] if self.gang.owner and self._owners.owner.group is None else []
        return [*workload, names.owner_reference(record)]

    async def _replace_lost_password(self, request: StoreRequest, observed: Observed) -> None:
        """A group's password goes with its record, which a user may delete. An earlier set's may go late."""
        pods = [*observed.shards, *(observed.workers if self._owners.owner.group is not None else ())]
        if observed.shard_set is None or not any(map(_cannot_start, pods)):
            return
        is_new = await stores.provide_password(self._cluster, request.gang, request.password_owners)
        if is_new and any(pod.running and not pod.gone for pod in observed.shards):
            await stores.release_store(self._cluster, request.gang)  # its shards know only the old one

    async def expire(self, decision: Decision) -> None:
        if record := decision.holder:
            uid = record["metadata"]["uid"]
            await self._cluster.api.delete("ConfigMap", self._namespace, self.gang.status_name, uid)
        self._record, self._expired = None, True


def _cannot_start(pod: Pod) -> bool:
    return pod.state.obstacle is Cause.CANNOT_START and not pod.gone
