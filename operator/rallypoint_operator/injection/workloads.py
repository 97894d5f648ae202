"""What each kind of owner says of its gang: which pods to expect, and whether it has stopped."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from rallypoint_contracts.status import Phase
from rallypoint_operator import names
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.injection import placement
from rallypoint_operator.injection.placement import Owner, is_labelled
from rallypoint_operator.names import Json

# How often an owner is read while its pods stay the same.
OWNER_POLL_SECONDS = 30

_ENDINGS = {
    "Complete": Phase.SUCCEEDED,
    "Completed": Phase.SUCCEEDED,
    "Succeeded": Phase.SUCCEEDED,
    "Failed": Phase.FAILED,
    # A Job says so before it removes its other pods.
    "FailureTarget": Phase.FAILED,
}
_VOLCANO_STOPS = {
    "Completing": Phase.SUCCEEDED,
    "Completed": Phase.SUCCEEDED,
    "Failed": Phase.FAILED,
    "Terminating": Phase.FAILED,
    "Terminated": Phase.FAILED,
    "Aborting": Phase.SUSPENDED,
    "Aborted": Phase.SUSPENDED,
}


@dataclass(frozen=True)
class Workload:
    roles: Mapping[str, int] = field(default_factory=dict)
    """How many numbered pods each role has, in the order of their ranks."""
    unnumbered: int = 0
    stopped: Phase | None = None
    why: str = ""
    unlabelled: tuple[str, ...] = ()
    """Pod templates that belong to the job's world but lack the label."""
    retired: bool = False
    """The owner lives on, but has no use for this gang once its pods are gone."""
    opaque: bool = False
    """The operator cannot read this kind of owner, so the pods are all that it knows."""


def _stopping(workload: Workload, body: Json, suspended: object) -> Workload:
    for condition in (body.get("status") or {}).get("conditions") or ():
        if condition["status"] == "True" and (phase := _ENDINGS.get(condition["type"])):
            return replace(workload, stopped=phase, why=plain(condition.get("message", "")))
    return replace(workload, stopped=Phase.SUSPENDED) if suspended else workload


def _job_size(spec: Json, indexed: bool) -> int:
    parallelism: int = spec.get("parallelism", 1)
    completions: int = spec.get("completions", parallelism)
    return completions if indexed else min(completions, parallelism)


def _job(body: Json, owner: Owner) -> Workload:
    spec = body["spec"]
    indexed = spec.get("completionMode") == "Indexed"
    size = _job_size(spec, indexed)
    workload = Workload({names.WORKER: size}) if indexed else Workload(unnumbered=size)
    return _stopping(workload, body, spec.get("suspend"))


def _stateful_set(body: Json, owner: Owner) -> Workload:
    replicas = body["spec"]["replicas"]
    return Workload({names.WORKER: replicas}, stopped=None if replicas else Phase.SUSPENDED)


def _job_set(body: Json, owner: Owner) -> Workload:
    roles, unnumbered = {}, 0
    for replicated in body["spec"]["replicatedJobs"]:
        spec = replicated["template"]["spec"]
        indexed = spec.get("completionMode", "Indexed") == "Indexed"
        for index in range(replicated.get("replicas", 1) if is_labelled(spec["template"]) else 0):
            if indexed:
                roles[placement.job_set_role(replicated["name"], index)] = _job_size(spec, indexed)
            else:
                unnumbered += _job_size(spec, indexed)
    return _stopping(Workload(roles, unnumbered), body, body["spec"].get("suspend"))


def _master_first(specs: Mapping[str, Json]) -> Workload:
    """Both systems make one world of the roles `master` and `worker`, and give the master rank 0."""
    ordered = sorted(specs.items(), key=lambda role: role[0] != "master")
    sizes = {name: spec.get("replicas", 1) for name, spec in ordered}
    unlabelled = [name for name, spec in ordered if sizes[name] and not is_labelled(spec["template"])]
    return Workload(
        roles={name: size for name, size in sizes.items() if name not in unlabelled},
        unlabelled=tuple(name for name in unlabelled if name in ("master", "worker")),
    )


def _pytorch_job(body: Json, owner: Owner) -> Workload:
    spec = body["spec"]
    workload = _master_first({name.lower(): role for name, role in spec["pytorchReplicaSpecs"].items()})
    return _stopping(workload, body, spec.get("runPolicy", {}).get("suspend"))


def _volcano_job(body: Json, owner: Owner) -> Workload:
    workload = _master_first({task["name"]: task for task in body["spec"]["tasks"]})
    state = (body.get("status") or {}).get("state", {})
    return replace(
        workload, stopped=_VOLCANO_STOPS.get(state.get("phase")), why=plain(state.get("message", ""))
    )


def _leader_worker_set(body: Json, owner: Owner) -> Workload:
    group = body["spec"]["leaderWorkerTemplate"]
    size = group.get("size", 1)
    templates = ("leaderTemplate", "workerTemplate") if size > 1 else ()
    return Workload(
        roles={names.WORKER: size},
        unlabelled=tuple(name for name in templates if group.get(name) and not is_labelled(group[name])),
        retired=(owner.group or 0) >= body["spec"].get("replicas", 1),
    )


READERS: Mapping[tuple[str, str], tuple[str, Callable[[Json, Owner], Workload]]] = {
    placement.JOB: ("jobs", _job),
    placement.STATEFUL_SET: ("statefulsets", _stateful_set),
    placement.JOB_SET: ("jobsets", _job_set),
    placement.PYTORCH_JOB: ("pytorchjobs", _pytorch_job),
    placement.VOLCANO_JOB: ("jobs", _volcano_job),
    placement.LEADER_WORKER_SET: ("leaderworkersets", _leader_worker_set),
}
"""For each type of owner, its plural and what reads it."""
