"""Reads a pod's annotations as the fields of a DistributedJob, so that the same rules judge both."""

import difflib
import functools
import json
import re
from collections.abc import Callable
from typing import Any

from rallypoint_operator import names
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.injection.placement import Refusal
from rallypoint_operator.names import Json
from rallypoint_operator.spec.gpus import asks_for_gpus, gpu_count
from rallypoint_operator.spec.model import JobSpec
from rallypoint_operator.spec.validation import InvalidJob, parse_job

MAX_ANNOTATION = 8192
_PREFIX = f"{names.GROUP}/"
_CONTAINERS = f"{_PREFIX}containers"
# Where Kubeflow Trainer and PyTorchJob run the ranks.
_CUSTOMARY_CONTAINERS = ("node", "pytorch")
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy")
_NPROC = re.compile(r"(?:--nproc[-_]per[-_]node[= ]+|PET_NPROC_PER_NODE=)(\S+)")


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _mapping(text: str) -> Json:
    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


# Each annotation's path in the spec, its reader and its form. Of two that overlap, the later wins.
_FIELDS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    f"{_PREFIX}store": ("store", _mapping, "a JSON object"),
    f"{_PREFIX}sidecar": ("sidecar", _mapping, "a JSON object"),
    f"{_PREFIX}shards": ("store.shards", int, "a whole number"),
    f"{_PREFIX}rpc-transports": ("rpc.transports", _words, "a list"),
    f"{_PREFIX}rpc-channels": ("rpc.channels", _words, "a list"),
    f"{_PREFIX}rpc-max-concurrent-dials": ("rpc.maxConcurrentDials", int, "a whole number"),
    f"{_PREFIX}stall-timeout-seconds": ("stallTimeoutSeconds", int, "a whole number"),
}


def pod_options(pod: Json) -> JobSpec:
    """Only `store`, `sidecar`, `rpc` and `stallTimeoutSeconds` have a meaning. Raises Refusal."""
    annotations = pod["metadata"].get("annotations", {})
    known = [*_FIELDS, _CONTAINERS]
    for key, text in annotations.items():
        if key.startswith(_PREFIX) and key not in (*known, names.NODE_ANNOTATION):
            guesses = difflib.get_close_matches(key, known, n=1, cutoff=0.9)
            hint = f"did you mean {guesses[0]}?" if guesses else f"there are {', '.join(known)}"
            raise Refusal(f"annotation {key} is unknown ({hint})")
        if key in known and len(text) > MAX_ANNOTATION:
            raise Refusal(f"annotation {key} is longer than {MAX_ANNOTATION} characters")
    return _parse(tuple((key, annotations[key]) for key in _FIELDS if key in annotations))


def shard_count(options: JobSpec) -> int:
    """A pod does not say how large its job is, so the default cannot grow with it."""
    return options.store.shards or 1


@functools.lru_cache(maxsize=256)
def _parse(annotations: tuple[tuple[str, str], ...]) -> JobSpec:
    spec: Json = {"nodes": 2, "template": {"spec": {"containers": [{"name": "any", "image": "any"}]}}}
    for key, text in annotations:
        path, read, form = _FIELDS[key]
        parent, _, field = path.rpartition(".")
        try:
            (spec.setdefault(parent, {}) if parent else spec)[field] = read(text)
        except (ValueError, RecursionError):
            raise Refusal(f"annotation {key} must be {form}, not {plain(text, 60)!r}") from None
    job = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "any"}, "spec": spec}
    try:
        return parse_job(job).spec
    except InvalidJob as error:
        problem = error.problems[0]
        for key, _ in reversed(annotations):
            problem = problem.replace(f"spec.{_FIELDS[key][0]}", f"annotation {key}", 1)
        raise Refusal(problem) from None
    except RecursionError:
        raise Refusal(f"annotation {_PREFIX}store or {_PREFIX}sidecar is nested too deeply") from None


def worker_containers(pod: Json) -> list[Json]:
    """The containers that run ranks. Raises Refusal."""
    containers = {container["name"]: container for container in pod["spec"].get("containers") or ()}
    if not containers:
        raise Refusal("it has no containers")
    if (text := pod["metadata"].get("annotations", {}).get(_CONTAINERS)) is None:
        return [min(containers.values(), key=_unlikeliness)]
    if not _words(text) or not containers.keys() >= set(_words(text)):
        raise Refusal(
            f"annotation {_CONTAINERS} is {plain(text, 60)!r}, but must name some of the pod's containers: "
            f"{', '.join(containers)}"
        )
    return [containers[name] for name in _words(text)]


def _unlikeliness(container: Json) -> tuple[bool, ...]:
    name = container["name"]
    return name not in _CUSTOMARY_CONTAINERS, not asks_for_gpus(container), name in _MESH_PROXIES


def procs_per_node(container: Json) -> int:
    """What torchrun is told, as far as the pod shows it. The diagnosis corrects it once ranks arrive."""
    variables = [f"{entry['name']}={entry.get('value', '')}" for entry in container.get("env", ())]
    told = _NPROC.findall(" ".join([*variables, *container.get("command", ()), *container.get("args", ())]))
    if told and told[-1].strip("\"'") in ("auto", "gpu"):
        return gpu_count(container) or 1
    return int(told[-1]) if told and re.fullmatch(r"[1-9][0-9]{0,2}", told[-1]) else 1
