"""What a worker is told: one definition for `rallypoint run`, the operator and the webhook.

A pod learns its index only when it starts, and Kubernetes can substitute but not add. So a variable that is
the index plus an offset is listed in RALLYPOINT_OFFSETS, and is computed by the start script or, in a
container with no `command`, by the hook. Kubernetes never knows it, so the container's own `env` cannot refer
to it.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rallypoint_hook import names

HOOK_DIR = "/rallypoint"
MASTER_PORT = 29500
WITH_INIT = {names.INIT: "1"}
"""Keeps the command from being PID 1, which would ignore SIGTERM."""
POD_INDEX = f"$({names.INDEX})"
POD_INDEX_VARIABLE = {
    "name": names.INDEX,
    "valueFrom": {
        "fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
    },
}
ATTEMPT = "RALLYPOINT_ATTEMPT"
SEAT_VARIABLES = (
    *("RANK", "NODE_RANK", "PET_NODE_RANK", "WORLD_SIZE", "PET_NNODES", "MASTER_ADDR", "PET_MASTER_ADDR"),
    *(names.NODE, names.MASTER_ADDR, ATTEMPT),
)


@dataclass(frozen=True)
class Role:
    name: str
    nodes: int
    procs_per_node: int


@dataclass(frozen=True)
class Rpc:
    transports: Sequence[str] | None = None
    channels: Sequence[str] | None = None
    max_concurrent_dials: int | None = None


@dataclass(frozen=True)
class JobShape:
    """A job's shape. With `connect="Environment"`, each sidecar must listen on 127.0.0.1:`master_port`."""

    roles: Sequence[Role]
    master_addr: str
    master_port: int = MASTER_PORT
    connect: Literal["Hook", "Environment"] = "Hook"
    rpc: Rpc = Rpc()

    @property
    def nodes(self) -> int:
        return sum(role.nodes for role in self.roles)

    @property
    def world_size(self) -> int:
        return sum(role.nodes * role.procs_per_node for role in self.roles)

    def offsets(self, role: Role) -> tuple[int, int]:
        """The node rank and the rank with which a role begins."""
        earlier = self.roles[: self.roles.index(role)]
        return sum(one.nodes for one in earlier), sum(one.nodes * one.procs_per_node for one in earlier)


def node_name(role: str, index: int | str) -> str:
    """A sidecar's --node. It stays the same when the pod is replaced. The index may be POD_INDEX."""
    return f"{role}-{index}"


def hook_variables(rpc: Rpc, hook_dir: str = HOOK_DIR) -> dict[str, str]:
    """All that a pod needs when another controller has set its MASTER_ADDR or its torchrun flags."""
    variables = {
        names.HOOK_DIR: hook_dir,
        names.RPC_TRANSPORTS: ",".join(rpc.transports or ()),
        names.RPC_CHANNELS: ",".join(rpc.channels or ()),
        names.RPC_MAX_CONCURRENT_DIALS: str(rpc.max_concurrent_dials or ""),
    }
    return {name: value for name, value in variables.items() if value}


def worker_variables(
    shape: JobShape, role: Role, index: int | None, hook_dir: str = HOOK_DIR
) -> dict[str, str]:
    """The variables of the role's `index`th node. Without an index they refer to POD_INDEX_VARIABLE."""
    master_addr = shape.master_addr if shape.connect == "Hook" else "127.0.0.1"
    variables = {
        "MASTER_ADDR": master_addr,
        "MASTER_PORT": str(shape.master_port),
        "WORLD_SIZE": str(shape.world_size),
        "PET_MASTER_ADDR": master_addr,
        "PET_MASTER_PORT": str(shape.master_port),
        "PET_NNODES": str(shape.nodes),
        "PET_NPROC_PER_NODE": str(role.procs_per_node),
    }
    first_node, first_rank = shape.offsets(role)
    offsets = {"NODE_RANK": first_node, "PET_NODE_RANK": first_node}
    if role.procs_per_node == 1:
        offsets["RANK"] = first_rank
        variables["LOCAL_RANK"] = "0"
    if index is not None:
        variables |= {name: str(offset + index) for name, offset in offsets.items()}
    elif first_node == 0:
        variables |= dict.fromkeys(offsets, POD_INDEX)
    else:
        variables[names.OFFSETS] = " ".join(f"{name}={offset}" for name, offset in offsets.items())

    if shape.connect == "Environment":
        # Releases up to 2.3 read the restart count whenever the first variable is set.
        return variables | {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RESTART_COUNT": "0"}
    return {
        **variables,
        **hook_variables(shape.rpc, hook_dir),
        names.NODE: node_name(role.name, POD_INDEX if index is None else index),
        names.MASTER_NODE: node_name(shape.roles[0].name, 0),
        names.MASTER_ADDR: shape.master_addr,
    }


def seat_variables(shape: JobShape, role: Role, index: int, attempt: int) -> dict[str, str]:
    """Those that a supervisor sets at each start."""
    variables = worker_variables(shape, role, index) | {ATTEMPT: str(attempt)}
    return {name: value for name, value in variables.items() if name in SEAT_VARIABLES}


def seatless_variables(shape: JobShape, role: Role, hook_dir: str = HOOK_DIR) -> dict[str, str]:
    """The others. Kubernetes must not know a seat's, or it would replace each $(RANK) once and for all."""
    variables = worker_variables(shape, role, 0, hook_dir)
    return {name: value for name, value in variables.items() if name not in SEAT_VARIABLES}


def process_environment(inherited: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """The environment of a worker that is started directly, with no container to wrap."""
    environment = {**inherited, **variables}
    if names.HOOK_DIR in variables:
        paths = [f"{variables[names.HOOK_DIR]}/{names.PYTHON_PATH}", inherited.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    return environment


def wrap_container(container: Mapping[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """A copy of a container that has the variables and loads the hook. The caller mounts HOOK_DIR.

    Our variables come first, so that the container's own can refer to them, and its own win.
    """
    own = list(container.get("env") or ())
    ours: list[dict[str, Any]] = [{"name": name, "value": value} for name, value in variables.items()]
    if names.OFFSETS in variables or POD_INDEX in variables.values():
        ours.insert(0, POD_INDEX_VARIABLE)
    wrapped = dict(container)
    start = [f"{HOOK_DIR}/{names.SHELL}", "sh", f"{HOOK_DIR}/{names.START_SCRIPT}"]
    if command := container.get("command"):
        # A PYTHONPATH set here would hide the image's own. The start script extends that instead.
        if command[: len(start)] != start and variables.keys() & {names.HOOK_DIR, names.OFFSETS, names.INIT}:
            wrapped["command"] = [*start, *command]
    elif names.HOOK_DIR in variables:
        user_base = {"name": "PYTHONUSERBASE", "value": f"{HOOK_DIR}/{names.USER_BASE}"}
        if user_base not in own:
            own = [
                {**entry, "name": names.OWN_USER_BASE} if entry["name"] == "PYTHONUSERBASE" else entry
                for entry in own
            ]
            ours.append(user_base)
    elif not container.get("envFrom"):
        # Elsewhere the start script or the hook does this, and so leaves an image's own value alone.
        ours.append({"name": "PYTHONUNBUFFERED", "value": "1"})
    taken = {entry["name"] for entry in own}
    wrapped["env"] = [entry for entry in ours if entry["name"] not in taken] + own
    return wrapped
