"""Which gang a pod belongs to and where in it, judged only by what its controller wrote on it."""

import re
from dataclasses import dataclass

from rallypoint_operator import names, worker_env
from rallypoint_operator.names import Gang, Json

JOB = "batch/v1", "Job"
STATEFUL_SET = "apps/v1", "StatefulSet"
JOB_SET = "jobset.x-k8s.io/v1alpha2", "JobSet"
PYTORCH_JOB = "kubeflow.org/v1", "PyTorchJob"
VOLCANO_JOB = "batch.volcano.sh/v1alpha1", "Job"
LEADER_WORKER_SET = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_INDEX = re.compile(r"[0-9]{1,9}")
_MAX_STEM = 40


class Refusal(Exception):
    """A labelled pod cannot be injected. The message says why."""


class InjectedGang(Gang):
    """Its objects' names carry its id, since workloads of different kinds may share a name."""

    @property
    def store_name(self) -> str:
        return f"{self._stem}-store"

    @property
    def status_name(self) -> str:
        return f"{self._stem}-status"

    @property
    def _stem(self) -> str:
        label = self.name.replace(".", "-") if self.name[0].isalpha() else f"x{self.name.replace('.', '-')}"
        return f"{names.shorten(label, _MAX_STEM)}-{self.id[:5]}"


@dataclass(frozen=True)
class Owner:
    """The workload that a gang belongs to."""

    api_version: str
    kind: str
    name: str
    uid: str
    """Empty where pods do not carry it."""
    group: int | None = None
    """Which of a LeaderWorkerSet's groups."""

    def __post_init__(self) -> None:
        if not _OBJECT_NAME.fullmatch(self.name):
            raise Refusal(f"its owner's name, {self.name!r}, is not a DNS subdomain")

    @property
    def type(self) -> tuple[str, str]:
        return self.api_version, self.kind

    def gang(self, namespace: str) -> InjectedGang:
        name = self.name if self.group is None else f"{self.name}-{self.group}"
        identity = self.uid if self.group is None else f"{self.kind}/{name}"
        # Not as their controller, or the workload's own might take these objects for its work.
        reference = {"apiVersion": self.api_version, "kind": self.kind, "name": self.name, "uid": self.uid}
        return InjectedGang(
            namespace, names.shorten(name, names.MAX_LABEL), names.digest(identity)[:32], reference
        )


@dataclass(frozen=True)
class Placement:
    owner: Owner
    role: str
    index: int | None
    """None for pods that their controller does not number."""
    attempt: int | None = None
    """None where the controller does not count its restarts."""

    @property
    def node(self) -> str | None:
        """Its name in the roster, which its replacement will have too."""
        return None if self.index is None else worker_env.node_name(self.role, self.index)


def is_labelled(pod: Json) -> bool:
    """Takes a pod or a pod template."""
    return bool(((pod.get("metadata") or {}).get("labels") or {}).get(names.INJECT_LABEL) == "true")


def job_set_role(replicated_job: str, job_index: int) -> str:
    return f"{replicated_job}-{job_index}"


def place(pod: Json) -> Placement:
    """Raises Refusal."""
    metadata = pod["metadata"]
    marks = metadata.get("annotations", {}) | metadata.get("labels", {})
    controller = next((one for one in metadata.get("ownerReferences", ()) if one.get("controller")), None)
    if controller is None:
        raise Refusal(
            "it has no controller, so nothing says which pods form its job. Put the label on the pod "
            "template of a Job, StatefulSet, JobSet, PyTorchJob, Volcano Job or LeaderWorkerSet"
        )
    owner = Owner(controller["apiVersion"], controller["kind"], controller["name"], controller["uid"])
    if owner.type == JOB:
        return _of_job(owner, marks)
    if owner.type == STATEFUL_SET:
        return _of_stateful_set(owner, marks, metadata.get("name", ""))
    if owner.type == PYTORCH_JOB:
        role = _text(marks, "training.kubeflow.org/replica-type")
        return Placement(owner, role.lower(), _number(marks, "training.kubeflow.org/replica-index"))
    if owner.type == VOLCANO_JOB:
        role = _text(marks, "volcano.sh/task-spec")
        return Placement(owner, role, _number(marks, "volcano.sh/task-index"))
    return Placement(owner, names.WORKER, None)


def _of_job(job: Owner, marks: Json) -> Placement:
    index = _number(marks, _COMPLETION_INDEX) if _COMPLETION_INDEX in marks else None
    if not (name := marks.get("jobset.sigs.k8s.io/jobset-name")):
        return Placement(job, names.WORKER, index)
    uid = _text(marks, "jobset.sigs.k8s.io/jobset-uid", "JobSet sets from version 0.9")
    role = job_set_role(
        _text(marks, "jobset.sigs.k8s.io/replicatedjob-name"), _number(marks, "jobset.sigs.k8s.io/job-index")
    )
    attempt = marks.get("jobset.sigs.k8s.io/restart-attempt", "")
    return Placement(
        Owner(*JOB_SET, name, uid), role, index, int(attempt) if _INDEX.fullmatch(attempt) else None
    )


def _of_stateful_set(stateful_set: Owner, marks: Json, pod_name: str) -> Placement:
    if not _INDEX.fullmatch(ordinal := pod_name.rpartition("-")[2]):
        raise Refusal(f"a StatefulSet's pod has a name that ends in its ordinal, and {pod_name!r} does not")
    if not (name := marks.get("leaderworkerset.sigs.k8s.io/name")):
        return Placement(stateful_set, names.WORKER, int(ordinal))
    # A leader's group and a worker's index are labelled by another webhook, which may run after this one.
    if marks.get("leaderworkerset.sigs.k8s.io/worker-index") == "0":
        group, index = int(ordinal), 0
    else:
        group, index = _number(marks, "leaderworkerset.sigs.k8s.io/group-index"), int(ordinal)
    return Placement(Owner(*LEADER_WORKER_SET, name, "", group), names.WORKER, index)


def _text(marks: Json, key: str, which: str = "its controller should set") -> str:
    if not marks.get(key):
        raise Refusal(f"it lacks {key}, which {which}")
    return str(marks[key])


def _number(marks: Json, key: str) -> int:
    if not _INDEX.fullmatch(text := _text(marks, key)):
        raise Refusal(f"its {key} is {text!r}, which is not an index")
    return int(text)
