"""What is known of an injected gang at one moment, and the part of it that concerns the present attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from rallypoint_contracts.roster import Roster
from rallypoint_contracts.status import InjectedStatus
from rallypoint_operator import worker_env
from rallypoint_operator.children.store import StoreRequest
from rallypoint_operator.diagnosis.workers import Worker
from rallypoint_operator.gang.observed import Observed, Pod
from rallypoint_operator.gang.plan import Rejection
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.injection import options
from rallypoint_operator.injection.workloads import Workload
from rallypoint_operator.names import Gang, Json
from rallypoint_operator.spec.cautions import Caution, pod_cautions
from rallypoint_operator.spec.model import Store


@dataclass(frozen=True, slots=True)
class Member:
    """What one pod asks of its store."""

    store: Store
    shards: int
    procs_per_node: int = 1
    pull_secrets: tuple[str, ...] = ()
    host_network: bool = False
    priority_class: str | None = None
    cautions: tuple[Caution, ...] = ()
    stall_timeout: int | None = None

    @classmethod
    def of(cls, pod: Json) -> "Member":
        """Raises Refusal."""
        asked, spec = options.pod_options(pod), pod["spec"]
        workers = options.worker_containers(pod)
        return cls(
            asked.store,
            options.shard_count(asked),
            options.procs_per_node(workers[0]),
            tuple(secret["name"] for secret in spec.get("imagePullSecrets", ()) if "name" in secret),
            spec.get("hostNetwork", False),
            spec.get("priorityClassName"),
            tuple(pod_cautions(pod, workers)),
            asked.stall_timeout_seconds,
        )


@dataclass(frozen=True)
class Scene:
    workload: Workload
    members: Mapping[str, Member]
    """By the pod's UID. A pod is missing here until the watch has shown it."""
    observed: Observed
    status: InjectedStatus
    now: float
    reports: StoreReports = field(default_factory=StoreReports)
    rejection: Rejection | None = None

    @cached_property
    def active(self) -> list[Pod]:
        return active_pods(self.observed)

    @property
    def pod_problem(self) -> str | None:
        """Why a pod's own Job or StatefulSet cannot create the others."""
        rejections = self.observed.pod_rejections
        return next((rejections[pod.owner_uid] for pod in self.active if pod.owner_uid in rejections), None)

    @property
    def in_place_attempt(self) -> int | None:
        """The one that all pods have reached, under a JobSet that restarts them in place."""
        numbers = {pod.in_place_attempt for pod in self.active}
        return numbers.pop() if len(numbers) == 1 else None

    @cached_property
    def asking(self) -> list[Member]:
        return [self.members[pod.uid] for pod in self.active if pod.uid in self.members]

    @cached_property
    def roles(self) -> list[worker_env.Role]:
        """A pod that has no number is a role of its own, under its name."""
        pods = self.observed.workers
        procs = {_role(pod): self.members[pod.uid].procs_per_node for pod in pods if pod.uid in self.members}
        usual = max(procs.values(), default=1)
        sizes = dict(self.workload.roles)
        unnumbered = [pod for pod in pods if not pod.state.role and (_is_active(pod) or pod.state.succeeded)]
        sizes |= {pod.name: 1 for pod in unnumbered}
        if self.workload.unnumbered > len(unnumbered):
            sizes["pod"] = self.workload.unnumbered - len(unnumbered)
        return [worker_env.Role(name, size, procs.get(name, usual)) for name, size in sizes.items()]

    def store_request(self, gang: Gang, password_owners: list[Json]) -> StoreRequest:
        """What the oldest pod asks for."""
        first = self.asking[0]
        return StoreRequest(
            gang,
            first.store,
            first.shards,
            ranks=sum(role.nodes * role.procs_per_node for role in self.roles),
            pull_secrets=[{"name": name} for name in first.pull_secrets],
            host_network=any(member.host_network for member in self.asking),
            priority_class=first.priority_class,
            password_owners=password_owners,
        )

    def pods_since(self, began: float) -> list[Pod]:
        """Without those that a smaller size has made redundant."""
        return [
            _as_of(pod, began)
            for pod in self.observed.workers
            if _takes_part(pod, began)
            and (not pod.state.role or pod.state.index < self.workload.roles.get(pod.state.role, 0))
        ]

    def workers_since(self, began: float) -> list[Worker]:
        """A pod that has been replaced keeps its failure on record, but no longer counts as failed."""
        places = {(pod.state.role, pod.state.index) for pod in self.active}
        enough = sum(not pod.state.role for pod in self.active) >= self.workload.unnumbered

        def replaced(pod: Pod) -> bool:
            taken = (pod.state.role, pod.state.index) in places and (enough or bool(pod.state.role))
            return taken and not _is_active(pod)

        return [
            replace(pod.state, role=_role(pod), restarted=pod.state.restarted or replaced(pod))
            for pod in sorted(self.pods_since(began), key=_is_active)
        ]

    def roster_since(self, began: float, attempt: int) -> Roster | None:
        """One store may serve several attempts, and its roster remembers the earlier ones."""
        if (roster := self.reports.roster) is None:
            return None
        workers = reversed(self.workers_since(began))
        started = {worker.roster_name: worker.started for worker in workers if worker.started}
        recent = roster.copy()
        recent["attempt"] = attempt
        recent["joins"] = [one for one in roster["joins"] if (one["sealed_at"] or began) >= began]
        recent["launches"] = [one for one in roster["launches"] if (one["complete_at"] or began) >= began]
        recent["errors"] = [one for one in roster["errors"] if one["at"] >= began]
        recent["deaths"] = [
            one for one in roster["deaths"] if one["at"] >= started.get(one["node"], self.now)
        ]
        if (roster["first_arrival_at"] or began) < began:
            recent["first_arrival_at"] = None
        return recent


def active_pods(observed: Observed) -> list[Pod]:
    """Those that need a store, oldest first."""
    return sorted(filter(_is_active, observed.workers), key=lambda pod: (pod.state.created or 0, pod.name))


def store_in_use(observed: Observed) -> bool:
    """A pod that is being stopped may still save a checkpoint through the store."""
    return any(not (pod.gone or pod.ended) for pod in observed.workers)


def _is_active(pod: Pod) -> bool:
    return not (pod.gone or pod.ended or pod.deleting)


def _takes_part(pod: Pod, began: float) -> bool:
    worker = pod.state
    kept = pod.in_place_attempt is not None and (_is_active(pod) or _as_of(pod, began).state.failure)
    return bool(kept) or (worker.created or 0) >= began or (worker.succeeded and not pod.gone)


def _as_of(pod: Pod, began: float) -> Pod:
    """A pod that was restarted in place still shows how its earlier attempt ended."""
    failure = pod.state.failure
    if failure and pod.in_place_attempt and failure.at < began + 1:
        return replace(pod, state=replace(pod.state, failure=None))
    return pod


def _role(pod: Pod) -> str:
    return pod.state.role or pod.name
