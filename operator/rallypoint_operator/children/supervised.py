"""What a worker Job gets for restarts in place: a supervisor around the command, spares, and the plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rallypoint_contracts import wire
from rallypoint_contracts.restart_policy import Tally
from rallypoint_contracts.restarts import GangPlan, RestartRules
from rallypoint_hook import names as hook_names
from rallypoint_operator import names, worker_env
from rallypoint_operator.names import Json
from rallypoint_operator.spec.model import MAX_INT32, JobSpec, RoleSpec
from rallypoint_operator.worker_env import HOOK_DIR
from rallypoint_supervisor import names as supervisor

_DEFAULT_GRACE = 30
_SHELL = [f"{HOOK_DIR}/{hook_names.SHELL}", "sh"]
_FROM_THE_POD = {
    supervisor.POD: "metadata.name",
    supervisor.HOST: "spec.nodeName",
    supervisor.ADDRESS: "status.podIP",
}


@dataclass(frozen=True)
class Inheritance:
    """What new pods take over from the attempts before them."""

    tally: Tally = field(default_factory=Tally)
    avoided: Sequence[str] = ()
    has_python: bool = True


def obstacle(spec: JobSpec) -> tuple[str, str] | None:
    """A reason and a sentence, if the spec shows that a command cannot be wrapped."""
    for role in spec.all_roles:
        if len(role.worker_names) > 1:
            return "SeveralWorkerContainers", f"role {role.name} has more than one worker container"
        if not (container := _worker_in(role.template["spec"], role)).get("command"):
            return "NoCommand", f"container {container['name']} has no command for the supervisor to start"
    return None


def is_supervised(spec: JobSpec, inheritance: Inheritance) -> bool:
    return spec.restart_strategy == "InPlace" and inheritance.has_python and obstacle(spec) is None


def rules_of(spec: JobSpec) -> RestartRules:
    return RestartRules(spec.restart_policy, spec.stall_timeout_seconds)


def plan_of(spec: JobSpec, attempt: int, inheritance: Inheritance, master: str, probe_port: int) -> GangPlan:
    return GangPlan(
        roles=tuple((role.name, role.nodes, role.procs_per_node) for role in spec.all_roles),
        master=master,
        rules=rules_of(spec),
        first_attempt=attempt,
        tally=inheritance.tally,
        min_nodes=spec.min_nodes,
        grace=max(_grace(role.template["spec"]) for role in spec.all_roles),
        connect=spec.connect,
        avoided=tuple(inheritance.avoided),
        probe_port=probe_port,
    )


def supervise(job: Json, spec: JobSpec, role: RoleSpec, plan: GangPlan) -> None:
    """Changes an Indexed Job that was built for Recreate."""
    job["metadata"]["labels"][names.IN_PLACE_LABEL] = "true"
    del job["spec"]["podFailurePolicy"]
    job["spec"] |= {
        "completions": role.nodes + spec.spares,
        "parallelism": role.nodes + spec.spares,
        "backoffLimit": MAX_INT32,
        # With this, one index's failures do not delay another's replacement.
        "backoffLimitPerIndex": MAX_INT32,
        # The coordinator takes a new pod as proof that the last one of its index has ended.
        "podReplacementPolicy": "Failed",
    }
    pod = job["spec"]["template"]["spec"]
    sidecar = next(one for one in pod["initContainers"] if one["name"] == names.SIDECAR_CONTAINER)
    sidecar["args"] += ["--in-place", wire.encode(plan).decode()]
    _wrap(_worker_in(pod, role), _worker_in(role.template["spec"], role), role, _grace(pod))
    if plan.avoided:
        _avoid(pod, plan.avoided)


def _worker_in(pod: Json, role: RoleSpec) -> Json:
    containers: list[Json] = pod["containers"]
    return next(one for one in containers if one["name"] == role.worker_names[0])


def _grace(pod: Json) -> int:
    return int(pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE))


def _wrap(container: Json, original: Json, role: RoleSpec, grace: int) -> None:
    """Kubernetes must not know a seat's variables, or it would replace each $(RANK) once and for all."""
    own = {entry["name"] for entry in original.get("env") or ()}
    dropped = {*worker_env.SEAT_VARIABLES, hook_names.OFFSETS, hook_names.INDEX, hook_names.INIT} - own
    told = {
        supervisor.SOCKET: f"{HOOK_DIR}/{supervisor.SOCKET_FILE}",
        supervisor.SLOT: worker_env.node_name(role.name, worker_env.POD_INDEX),
        supervisor.GRACE: str(grace),
        supervisor.KEPT: " ".join(sorted(own.intersection(worker_env.SEAT_VARIABLES))),
    }
    container["command"] = [*_SHELL, f"{HOOK_DIR}/{supervisor.SCRIPT}", *original["command"]]
    container["env"] = [
        worker_env.POD_INDEX_VARIABLE,
        *({"name": name, "value": value} for name, value in told.items() if value),
        *({"name": name, "valueFrom": {"fieldRef": {"fieldPath": at}}} for name, at in _FROM_THE_POD.items()),
        *(entry for entry in container["env"] if entry["name"] not in dropped),
    ]


def _avoid(pod: Json, hosts: Sequence[str]) -> None:
    """A preference, since a bug in the program can get a sound node blamed, and there may be no other."""
    elsewhere = [{"key": "metadata.name", "operator": "NotIn", "values": [host]} for host in hosts]
    affinity = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    preferences = affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 100, "preference": {"matchFields": elsewhere}})
