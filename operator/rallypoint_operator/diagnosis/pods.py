"""Reduces a Kubernetes pod to the few hundred bytes that the diagnosis needs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.rules import first_finding
from rallypoint_operator.diagnosis.text import EXCEPTION_LINE, epoch, plain, without_colours
from rallypoint_operator.diagnosis.workers import Exit, SidecarCrash, Worker
from rallypoint_operator.names import ROLE_LABEL, SIDECAR_CONTAINER

Json: TypeAlias = Mapping[str, Any]
Obstacle: TypeAlias = tuple[Cause, str]

_INDEX = "batch.kubernetes.io/job-completion-index"
_ORDINARY_WAITS = {"ContainerCreating", "PodInitializing"}
_LAUNCHER_SUMMARY = "ChildFailedError"
_RAISED = re.compile(rf"{EXCEPTION_LINE.pattern}|(?<=what\(\): ).*")  # in Python, or in C++


def pod_record(pod: Json, role: str | None = None, index: int | None = None) -> Worker:
    """`role` and `index` default to those of a DistributedJob's pod."""
    metadata, placed = pod["metadata"], _condition(pod, "PodScheduled")
    obstacle, detail = _obstacle(pod) or (None, "")
    return Worker(
        name=metadata["name"],
        index=int((metadata.get("annotations") or {}).get(_INDEX, 0)) if index is None else index,
        role=(metadata.get("labels") or {}).get(ROLE_LABEL, "") if role is None else role,
        host=pod["spec"].get("nodeName"),
        created=_time(metadata.get("creationTimestamp")),
        scheduled=_time(placed.get("lastTransitionTime")) if placed.get("status") == "True" else None,
        started=max(filter(None, map(_started, _programs(pod))), default=None),
        obstacle=obstacle,
        detail=plain(detail),
        failure=_failure(pod),
        restarted=_runs_again(pod),
        succeeded=_status(pod).get("phase") == "Succeeded",
    ).after(_sidecar_crash(pod))


def _status(pod: Json) -> Json:
    return pod.get("status") or {}


def _condition(pod: Json, kind: str) -> Json:
    return next((one for one in _status(pod).get("conditions") or () if one["type"] == kind), {})


def _time(stamp: str | None) -> float | None:
    # A container that never started reports the zero time.
    return seconds if stamp and (seconds := epoch(stamp)) > 0 else None


def _state(container: Json, name: str, when: str = "state") -> Json | None:
    state: Json | None = (container.get(when) or {}).get(name)
    return state


def _started(container: Json) -> float | None:
    return _time((_state(container, "running") or _state(container, "terminated") or {}).get("startedAt"))


def _programs(pod: Json) -> list[Json]:
    return _status(pod).get("containerStatuses") or []


def _init_containers(pod: Json) -> list[Json]:
    return _status(pod).get("initContainerStatuses") or []


def _containers(pod: Json) -> list[Json]:
    return [*_init_containers(pod), *_programs(pod)]


def _runs_again(pod: Json) -> bool:
    programs = _programs(pod)
    restarted = any(c.get("restartCount") for c in programs) and all(_state(c, "running") for c in programs)
    return restarted and not pod["metadata"].get("deletionTimestamp")


def _helpers(pod: Json) -> set[str]:
    """Native sidecars, which the kubelet stops with a signal once the work is over."""
    return {c["name"] for c in pod["spec"].get("initContainers") or () if c.get("restartPolicy") == "Always"}


def _failure(pod: Json) -> Exit | None:
    phase, disruption = _status(pod).get("phase"), _condition(pod, "DisruptionTarget")
    if phase == "Succeeded" and not disruption:
        return None
    exits = [*_deletion(pod), *_program_exits(pod)]
    if disruption.get("status") == "True":
        # What took the pod away comes first, so that it wins a tie with the exit that it caused.
        exits.insert(0, _eviction(disruption, exits))
    if not exits and phase != "Failed":
        return None
    first = min(exits or [_failed_as_a_whole(pod)], key=lambda exit: exit.at)
    # Kubernetes rounds down to the second, which would put a victim's exit before a rank's exact death.
    return replace(first, at=first.at + 0.999)


def _deletion(pod: Json) -> Iterator[Exit]:
    if deadline := _time(pod["metadata"].get("deletionTimestamp")):
        at = deadline - (pod["metadata"].get("deletionGracePeriodSeconds") or 0)
        yield Exit(at, None, Cause.DISRUPTED, "deleted", deleted=True)


def _eviction(disruption: Json, exits: list[Exit]) -> Exit:
    at, reason = epoch(disruption["lastTransitionTime"]), disruption.get("reason", "")
    if reason == "TerminationByKubelet":
        # The kubelet stops the containers first and sets the condition afterwards.
        at = min([at, *(exit.at for exit in exits)])
    return Exit(at, None, Cause.DISRUPTED, plain(f"{reason}: {disruption.get('message', '')}"))


def _failed_as_a_whole(pod: Json) -> Exit:
    status = _status(pod)
    changes = [_time(condition.get("lastTransitionTime")) for condition in status.get("conditions") or ()]
    at = max(filter(None, changes), default=epoch(pod["metadata"]["creationTimestamp"]))
    words = f"{status.get('reason', 'Failed')}: {status.get('message', '')}"
    return Exit(at, None, Cause.DISRUPTED, plain(words))


def _program_exits(pod: Json) -> Iterator[Exit]:
    helpers = _helpers(pod)
    for container in _containers(pod):
        ended = _state(container, "terminated") or _state(container, "terminated", "lastState") or {}
        if container["name"] not in helpers and (ended.get("exitCode") or ended.get("reason") == "OOMKilled"):
            yield _container_exit(ended, pod["metadata"])


def _container_exit(ended: Json, metadata: Json) -> Exit:
    causes = {"OOMKilled": Cause.OOM_KILLED, "StartError": Cause.CANNOT_START}
    return Exit(
        at=_time(ended.get("finishedAt")) or epoch(metadata["creationTimestamp"]),
        code=ended.get("exitCode"),
        cause=causes.get(ended.get("reason", ""), Cause.CRASHED),
        last_words=last_words(ended.get("message") or ""),
    )


def _sidecar_crash(pod: Json) -> SidecarCrash | None:
    sidecar: Json = next((one for one in _containers(pod) if one["name"] == SIDECAR_CONTAINER), {})
    crash = _state(sidecar, "terminated", "lastState") or _state(sidecar, "terminated") or {}
    crashed_at = _time(crash.get("finishedAt")) if crash.get("exitCode") else None
    return SidecarCrash(crash.get("reason", "Error"), crash["exitCode"], crashed_at) if crashed_at else None


def last_words(log_tail: str) -> str:
    """The program's last exception, or else its last line."""
    text = without_colours(log_tail).strip()
    raised = [line for line in _RAISED.findall(text) if not line.startswith(_LAUNCHER_SUMMARY)]
    return plain(raised[-1] if raised else text.rpartition("\n")[2].strip("="))  # torchrun ends with a rule


def _unplaced(pod: Json) -> Obstacle | None:
    if pod["spec"].get("nodeName"):
        return None
    placed = _condition(pod, "PodScheduled")
    # The scheduler appends its deliberations on preemption to the reason.
    reason = re.split(r"\.? (?:no new claims to deallocate|preemption:)", placed.get("message", ""))[0]
    return Cause.UNSCHEDULABLE if placed.get("reason") == "Unschedulable" else Cause.NOT_SCHEDULED, reason


def _stuck_container(pod: Json) -> Obstacle | None:
    for container in _containers(pod):
        waiting = _state(container, "waiting") or {}
        reason = waiting.get("reason")
        if reason == "CrashLoopBackOff":
            ended = _container_exit(_state(container, "terminated", "lastState") or {}, pod["metadata"])
            return ended.cause, f"container {container['name']}, exit code {ended.code} {ended.last_words}"
        if reason and reason not in _ORDINARY_WAITS:
            cause = Cause.IMAGE_PULL if "Image" in reason else Cause.CANNOT_START
            return cause, waiting.get("message") or f"{reason}: {container.get('image', '')}"
    return None


def _initialising(pod: Json) -> Obstacle | None:
    helpers = _helpers(pod)
    for container in _init_containers(pod):
        if _state(container, "running") is None:
            continue
        if container["name"] == SIDECAR_CONTAINER and not (container.get("started") and container["ready"]):
            return Cause.STORE_UNREACHABLE, ""
        if container["name"] not in helpers:
            return Cause.STARTING, f"init container {container['name']} is running"
    return None


def _program_to_come(pod: Json) -> Obstacle | None:
    programs = _programs(pod)
    waiting = not programs or any(_state(container, "waiting") is not None for container in programs)
    return (Cause.STARTING, "") if waiting else None


def _obstacle(pod: Json) -> Obstacle | None:
    if _status(pod).get("phase") in ("Succeeded", "Failed"):
        return None
    return first_finding((_unplaced, _stuck_container, _initialising, _program_to_come), pod)
