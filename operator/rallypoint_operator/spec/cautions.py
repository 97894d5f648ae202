"""What is valid in a template, but probably not meant. `render`, the webhook and the operator all ask here.

A caution never refuses anything, and is given only for values that the manifest spells out.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rallypoint_operator.names import Json
from rallypoint_operator.spec.gpus import asks_for_gpus
from rallypoint_operator.spec.launch_line import LaunchLine, Setting
from rallypoint_operator.spec.model import JobSpec, RoleSpec

_THIS_POD = re.compile(r"localhost|127(\.[0-9]+){3}|0\.0\.0\.0|::1?")
_PORT = re.compile(r"(?<!:):[0-9]*$")
_NODE_RANGE = re.compile(r"([0-9]{1,9})(?::([0-9]{1,9}))?")
_MPI_OPERATOR = "training.kubeflow.org/operator-name", "mpi-operator"
_LONGEST_VALUE = 80
_MASTER_ADVICE = "Remove it: the operator sets MASTER_ADDR and PET_MASTER_ADDR"
_ENDPOINT_ADVICE = "Unless it is a Service of yours, use $(MASTER_ADDR), which the operator sets"


@dataclass(frozen=True)
class Caution:
    reason: str
    """That of its Event."""
    message: str


def job_cautions(spec: JobSpec, host_fault: Callable[[str], str]) -> list[Caution]:
    """`host_fault` says what is wrong with a fixed host as the master. Each attempt's pods have new names."""
    found: list[Caution] = []
    for number, role in enumerate(spec.all_roles):
        path = f"spec.roles[{number}]" if spec.roles else "spec"
        found += _idle_gpus(role, path)
        for index, container in enumerate(role.template["spec"]["containers"]):
            if container["name"] in role.worker_names and not (line := LaunchLine.of(container)).standalone:
                cautions = [*_foreign_masters(line, spec, host_fault), *_other_size(line, spec), *_etcd(line)]
                where = f"{path}.template.spec.containers[{index}]"
                found += [Caution(one.reason, f"{where}: {one.message}") for one in cautions]
    return found


def pod_cautions(pod: Json, workers: Sequence[Json]) -> list[Caution]:
    """For an injected pod. Its master and its size are its own controller's business."""
    found = [
        Caution(one.reason, f"container {container['name']}: {one.message}")
        for container in workers
        for one in _etcd(LaunchLine.of(container))
    ]
    owners = [owner.get("kind") for owner in pod["metadata"].get("ownerReferences", ())]
    if "MPIJob" in owners or _MPI_OPERATOR in pod["metadata"].get("labels", {}).items():
        message = (
            "the ranks of an MPIJob start over ssh, without the hook's variables, so they use PyTorch's own "
            "store and are not diagnosed"
        )
        found.append(Caution("StoreBypassed", message))
    return found


def _foreign_masters(line: LaunchLine, spec: JobSpec, host_fault: Callable[[str], str]) -> Iterator[Caution]:
    endpoint = None if _etcd_backend(line) else line.option("rdzv-endpoint")
    # Without the hook, the store is the sidecar's own port on loopback.
    local_is_right = spec.nodes_in_all == 1 or spec.connect == "Environment"
    named = set()
    for setting in filter(None, [line.variable("MASTER_ADDR"), line.option("master-addr"), endpoint]):
        host = _PORT.sub("", setting.value.strip()).strip("[]").lower()
        local = _THIS_POD.fullmatch(host)
        if host and not (local and local_is_right) and host not in named:
            named.add(host)
            fault = "is a different host in each pod" if local else host_fault(host)
            advice = _ENDPOINT_ADVICE if setting is endpoint else _MASTER_ADVICE
            yield Caution("ForeignMaster", f"{_quoted(setting)}, which {fault}. {advice}")


def _other_size(line: LaunchLine, spec: JobSpec) -> Iterator[Caution]:
    setting, nodes = line.option("nnodes"), spec.nodes_in_all
    if setting and (size := _NODE_RANGE.fullmatch(setting.value.strip())):
        least, most = int(size[1]), int(size[2] or size[1])
        if not least <= nodes <= most:
            actual = f"the roles have {nodes} nodes in all" if spec.roles else f"nodes is {nodes}"
            message = f"{_quoted(setting)}, but {actual}. Remove it: the operator sets PET_NNODES"
            yield Caution("NodeCountMismatch", message)


def _etcd_backend(line: LaunchLine) -> Setting | None:
    backend = line.option("rdzv-backend")
    return backend if backend and backend.value in ("etcd", "etcd-v2") else None


def _etcd(line: LaunchLine) -> Iterator[Caution]:
    if (backend := _etcd_backend(line)) and not line.standalone:
        message = (
            f"{_quoted(backend)}, so torchrun meets in etcd, and its workers use PyTorch's own store. "
            "Use c10d or static"
        )
        yield Caution("StoreBypassed", message)


def _idle_gpus(role: RoleSpec, path: str) -> Iterator[Caution]:
    first, *others = role.template["spec"]["containers"]
    with_gpus = [container["name"] for container in others if asks_for_gpus(container)]
    if with_gpus and not role.worker_containers and not asks_for_gpus(first):
        message = (
            f"{path}.workerContainers: the worker is the first container, {first['name']}, but "
            f"{with_gpus[0]} has the GPUs. Name the containers that run ranks"
        )
        yield Caution("WorkerHasNoGpu", message)


def _quoted(setting: Setting) -> str:
    return f"{setting.source} is {setting.value[:_LONGEST_VALUE]!r}"
