"""What the operator remembers of a gang's objects: a small record of each, never the object itself."""

from dataclasses import dataclass, field
from typing import TypeAlias

from rallypoint_operator import names
from rallypoint_operator.children import kueue
from rallypoint_operator.diagnosis.pods import pod_record
from rallypoint_operator.diagnosis.text import epoch, plain
from rallypoint_operator.diagnosis.workers import Worker
from rallypoint_operator.names import Json


@dataclass(frozen=True, slots=True, kw_only=True)
class Child:
    kind: str
    name: str
    uid: str
    component: str
    attempt: int
    deleting: bool = False
    gone: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerJob(Child):
    role: str
    pods: int
    held: bool = False
    """Suspended by someone else, such as Kueue."""
    queue: str | None = None
    resumed_at: float = 0
    complete: bool = False
    failure: str = ""
    """Why Kubernetes gave up on it."""
    disrupted: bool = False
    keeps_pods: bool = False
    """Its backoffLimit is lifted, so one pod's failure does not delete the others."""
    stopped: bool = False
    supervised: bool = False
    """Its pods restart in place, so they outlast the attempt that made them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ShardSet(Child):
    replicas: int
    image: str
    tuned: bool
    untuned_because: str = ""
    relays: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod(Child):
    owner_uid: str
    state: Worker
    address: str = ""
    running: bool = False
    ready: bool = False
    ready_changed_at: float = 0
    ended: bool = False
    finished_at: float | None = None
    """When its last container exited, unless the kubelet evicted it."""
    ended_by_itself: bool = False
    """Its containers have exited while its sidecar runs. A kubelet that evicts a pod reports all at once."""
    removed_at: float | None = None
    """When it was deleted, evicted or preempted."""
    disrupted: bool = False
    """Evicted or preempted."""
    stopped: bool = False
    """Told to end at once, and to stay for its logs."""
    sysctl_refusal: str = ""
    restart_rules: str = ""
    gates: tuple[str, ...] = ()
    """Its scheduling gates, if Kueue has set one that is ours to lift."""
    in_place_attempt: int | None = None
    """As JobSet's agent counts them."""

    @property
    def interrupted(self) -> bool:
        """Taken away before it finished. If it then exits with 0, Kubernetes calls that a success."""
        return self.removed_at is not None and (
            self.finished_at is None or self.finished_at >= self.removed_at
        )

    @property
    def done(self) -> bool:
        return self.state.succeeded and not self.interrupted


@dataclass(frozen=True)
class Observed:
    """One gang's objects. Pods that went a short while ago are still here, marked `gone`."""

    jobs: list[WorkerJob] = field(default_factory=list)
    workers: list[Pod] = field(default_factory=list)
    shard_set: ShardSet | None = None
    shards: list[Pod] = field(default_factory=list)
    others: list[Child] = field(default_factory=list)
    pod_rejections: dict[str, str] = field(default_factory=dict)
    """By the UID of a Job or StatefulSet, why the API server last refused one of its pods."""

    def has(self, body: Json) -> bool:
        """Whether the object that a builder describes exists."""
        wanted = body["kind"], body["metadata"]["name"]
        children = [*self.jobs, *self.others, *filter(None, [self.shard_set])]
        return any((child.kind, child.name) == wanted for child in children)


GangKey: TypeAlias = tuple[str, str]
"""A gang's namespace and id."""

STOP_DEADLINE = 1
_IN_PLACE_ATTEMPT = "jobset.sigs.k8s.io/in-place-restart-attempt"


def record(body: Json) -> Child:
    metadata = body["metadata"]
    labels = metadata.get("labels", {})
    attempt = labels.get(names.ATTEMPT_LABEL, "")
    common = {
        "kind": body["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "component": labels.get(names.COMPONENT_LABEL, ""),
        "attempt": int(attempt) if attempt.isdecimal() else 0,
        "deleting": "deletionTimestamp" in metadata,
    }
    match body["kind"]:
        case "Pod":
            return _pod(body, common)
        case "Job":
            return _job(body, common)
        case "StatefulSet":
            return _shard_set(body, common)
    return Child(**common)


def _conditions(body: Json) -> dict[str, Json]:
    return {condition["type"]: condition for condition in body.get("status", {}).get("conditions", ())}


def _job(body: Json, common: Json) -> WorkerJob:
    spec, conditions = body["spec"], _conditions(body)
    true = {kind: condition for kind, condition in conditions.items() if condition["status"] == "True"}
    failed = true.get("Failed") or true.get("FailureTarget") or {}
    suspension = conditions.get("Suspended")
    return WorkerJob(
        **common,
        role=body["metadata"]["labels"].get(names.ROLE_LABEL, ""),
        pods=spec.get("completions", 1),
        held=spec.get("suspend", False) or "Suspended" in true,
        queue=body["metadata"]["labels"].get(names.QUEUE_LABEL),
        resumed_at=epoch(suspension["lastTransitionTime"]) if suspension else 0,
        complete="Complete" in true or "SuccessCriteriaMet" in true,
        failure=plain(failed.get("message", "")) or failed.get("reason", ""),
        disrupted=failed.get("reason") == "PodFailurePolicy",
        supervised=names.IN_PLACE_LABEL in body["metadata"]["labels"],
        keeps_pods=spec.get("backoffLimit", 0) > 0,
        stopped=spec.get("activeDeadlineSeconds") == STOP_DEADLINE,
    )


def _shard_set(body: Json, common: Json) -> ShardSet:
    pod = body["spec"]["template"]["spec"]
    return ShardSet(
        **common,
        replicas=body["spec"]["replicas"],
        image=pod["containers"][0]["image"],
        tuned=bool(pod.get("securityContext", {}).get("sysctls")),
        untuned_because=body["metadata"].get("annotations", {}).get(names.UNTUNED_ANNOTATION, ""),
        relays="--relay-port" in pod["containers"][0].get("args", ()),
    )


def _sidecar_runs(status: Json) -> bool:
    helpers = status.get("initContainerStatuses", ())
    return any(
        one["name"] == names.SIDECAR_CONTAINER and "running" in one.get("state", {}) for one in helpers
    )


def _pod(body: Json, common: Json) -> Pod:
    metadata, status, conditions = body["metadata"], body.get("status", {}), _conditions(body)
    disruption = conditions.get("DisruptionTarget", {})
    removals = [epoch(disruption["lastTransitionTime"])] if disruption.get("status") == "True" else []
    if deadline := metadata.get("deletionTimestamp"):
        removals.append(epoch(deadline) - metadata.get("deletionGracePeriodSeconds", 0))
    states = [container.get("state", {}) for container in status.get("containerStatuses", ())]
    exits = [state.get("terminated", {}).get("finishedAt") for state in states]
    if disruption.get("reason") == "TerminationByKubelet":
        exits = []  # it stopped the containers itself, and says so only afterwards
    # An injected pod's role and index are as the webhook found them.
    role, _, index = metadata.get("annotations", {}).get(names.NODE_ANNOTATION, "").rpartition("-")
    in_place = metadata.get("annotations", {}).get(_IN_PLACE_ATTEMPT, "")
    return Pod(
        **common,
        owner_uid=next(
            (ref["uid"] for ref in metadata.get("ownerReferences", ()) if ref.get("controller")), ""
        ),
        state=pod_record(body, role, int(index)) if index.isdecimal() else pod_record(body),
        address=status.get("podIP", ""),
        running=any("running" in state for state in states),
        ready=conditions.get("Ready", {}).get("status") == "True",
        ready_changed_at=epoch(stamp)
        if (stamp := conditions.get("Ready", {}).get("lastTransitionTime"))
        else 0,
        ended=status.get("phase") in ("Succeeded", "Failed"),
        finished_at=max(map(epoch, exits)) if exits and all(exits) else None,
        ended_by_itself=bool(exits) and all(exits) and _sidecar_runs(status),
        removed_at=min(removals, default=None),
        disrupted=disruption.get("status") == "True",
        stopped=body["spec"].get("activeDeadlineSeconds") == STOP_DEADLINE,
        restart_rules=metadata.get("annotations", {}).get(names.RULES_ANNOTATION, ""),
        in_place_attempt=int(in_place) if in_place.isdecimal() and len(in_place) < 10 else None,
        gates=kueue.gates(body) if kueue.awaits_us(body) else (),
        sysctl_refusal=plain(status.get("message", "")) if status.get("reason") == "SysctlForbidden" else "",
    )
