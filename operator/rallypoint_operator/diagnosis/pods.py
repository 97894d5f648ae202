"""Reduces a Kubernetes pod to the few hundred bytes that the diagnosis needs."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.text import epoch, plain, without_colours
from rallypoint_operator.diagnosis.workers import DELETED, Exit, Worker
from rallypoint_operator.names import ROLE_LABEL, SIDECAR_CONTAINER

Json: TypeAlias = Mapping[str, Any]

_INDEX = "batch.kubernetes.io/job-completion-index"
_ORDINARY_WAITS = {"ContainerCreating", "PodInitializing"}
_EXCEPTION_LINE = re.compile(r"\b\w*(?:Error|Exception)\b: .*")
_LOST_STORE = re.compile(
    r"Dist(?:Store|Network)Error|Rendezvous\w+Error|Broken pipe|Connection reset by peer"
)
_LAUNCHER_SUMMARY = "ChildFailedError"


def pod_record(pod: Json, role: str | None = None, index: int | None = None) -> Worker:
    """`role` and `index` default to those of a DistributedJob's pod."""
    metadata, status = pod["metadata"], pod.get("status") or {}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    placed = conditions.get("PodScheduled", {})
    failure = _failure(pod, conditions)
    obstacle, detail = _obstacle(pod, conditions)
    programs = status.get("containerStatuses") or ()
    starts = [_started(container) for container in programs]
    restarted = any(c.get("restartCount") for c in programs) and all(_state(c, "running") for c in programs)
    return Worker(
        name=metadata["name"],
        index=int((metadata.get("annotations") or {}).get(_INDEX, 0)) if index is None else index,
        role=(metadata.get("labels") or {}).get(ROLE_LABEL, "") if role is None else role,
        host=pod["spec"].get("nodeName"),
        created=_time(metadata.get("creationTimestamp")),
        scheduled=_time(placed.get("lastTransitionTime")) if placed.get("status") == "True" else None,
        started=max(filter(None, starts), default=None),
        obstacle=obstacle,
        detail=plain(detail),
        failure=failure,
        restarted=restarted and not metadata.get("deletionTimestamp"),
        succeeded=status.get("phase") == "Succeeded",
    )


def _time(stamp: str | None) -> float | None:
    # A container that never started reports the zero time.
    return seconds if stamp and (seconds := epoch(stamp)) > 0 else None


def _state(container: Json, name: str, when: str = "state") -> Json | None:
    state: Json | None = (container.get(when) or {}).get(name)
    return state


def _started(container: Json) -> float | None:
    return _time((_state(container, "running") or _state(container, "terminated") or {}).get("startedAt"))


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status") or {}
    return [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]


def _helpers(pod: Json) -> set[str]:
    """Native sidecars, which the kubelet stops with a signal once the work is over."""
    return {c["name"] for c in pod["spec"].get("initContainers") or () if c.get("restartPolicy") == "Always"}


def _failure(pod: Json, conditions: Mapping[str, Json]) -> Exit | None:
    metadata, status = pod["metadata"], pod.get("status") or {}
    if status.get("phase") == "Succeeded" and "DisruptionTarget" not in conditions:
        return None
    # What took the pod away comes first, so that it wins a tie with the exit that it caused.
    exits = []
    if (disruption := conditions.get("DisruptionTarget", {})).get("status") == "True":
        words = f"{disruption.get('reason', '')}: {disruption.get('message', '')}"
        exits.append(Exit(epoch(disruption["lastTransitionTime"]), None, Cause.DISRUPTED, plain(words)))
    if deadline := _time(metadata.get("deletionTimestamp")):
        deleted = deadline - (metadata.get("deletionGracePeriodSeconds") or 0)
        exits.append(Exit(deleted, None, Cause.DISRUPTED, DELETED))
    helpers = _helpers(pod)
    for container in _containers(pod):
        if container["name"] not in helpers:
            ended = _state(container, "terminated") or _state(container, "terminated", "lastState")
            if ended and (ended.get("exitCode") or ended.get("reason") == "OOMKilled"):
                exits.append(_after_sidecar_crash(pod, _container_exit(ended, metadata)))
    if disruption.get("status") == "True" and disruption.get("reason") == "TerminationByKubelet":
        # The kubelet stops the containers first and sets the condition afterwards.
        exits[0] = replace(exits[0], at=min(exit.at for exit in exits))
    if status.get("phase") == "Failed" and not exits:
        changes = [_time(condition.get("lastTransitionTime")) for condition in conditions.values()]
        at = max(filter(None, changes), default=epoch(metadata["creationTimestamp"]))
        words = f"{status.get('reason', 'Failed')}: {status.get('message', '')}"
        exits.append(Exit(at, None, Cause.DISRUPTED, plain(words)))
    first = min(exits, key=lambda exit: exit.at, default=None)
    # Kubernetes rounds down to the second, which would put a victim's exit before a rank's exact death.
    return first and replace(first, at=first.at + 0.999)


def _container_exit(ended: Json, metadata: Json) -> Exit:
    causes = {"OOMKilled": Cause.OOM_KILLED, "StartError": Cause.CANNOT_START}
    return Exit(
        at=_time(ended.get("finishedAt")) or epoch(metadata["creationTimestamp"]),
        code=ended.get("exitCode"),
        cause=causes.get(ended.get("reason", ""), Cause.CRASHED),
        last_words=last_words(ended.get("message") or ""),
    )


def _after_sidecar_crash(pod: Json, ended: Exit) -> Exit:
    """A rank may outlive its sidecar for hours, and fails only when it next uses the store."""
    sidecar: Json = next((one for one in _containers(pod) if one["name"] == SIDECAR_CONTAINER), {})
    crash = _state(sidecar, "terminated", "lastState") or _state(sidecar, "terminated") or {}
    crashed_at = _time(crash.get("finishedAt")) if crash.get("exitCode") else None
    if crashed_at is None or crashed_at > ended.at or not _LOST_STORE.search(ended.last_words):
        return ended
    words = f"its sidecar had ended with {crash.get('reason', 'Error')}, code {crash['exitCode']}"
    return replace(ended, last_words=words)


def last_words(log_tail: str) -> str:
    """The program's last exception, or else its last line."""
    text = without_colours(log_tail).strip()
    raised = [line for line in _EXCEPTION_LINE.findall(text) if not line.startswith(_LAUNCHER_SUMMARY)]
    return plain(raised[-1] if raised else text.rpartition("\n")[2])


def _obstacle(pod: Json, conditions: Mapping[str, Json]) -> tuple[Cause | None, str]:
    status = pod.get("status") or {}
    if status.get("phase") in ("Succeeded", "Failed"):
        return None, ""
    if not pod["spec"].get("nodeName"):
        placed = conditions.get("PodScheduled", {})
        # The scheduler appends its deliberations on preemption to the reason.
        reason = re.split(r"\.? (?:no new claims to deallocate|preemption:)", placed.get("message", ""))[0]
        return Cause.UNSCHEDULABLE if placed.get("reason") == "Unschedulable" else Cause.NOT_SCHEDULED, reason
    for container in _containers(pod):
        waiting = _state(container, "waiting") or {}
        reason = waiting.get("reason")
        if reason == "CrashLoopBackOff":
            ended = _container_exit(_state(container, "terminated", "lastState") or {}, pod["metadata"])
            return ended.cause, f"container {container['name']}, exit code {ended.code} {ended.last_words}"
        if reason and reason not in _ORDINARY_WAITS:
            cause = Cause.IMAGE_PULL if "Image" in reason else Cause.CANNOT_START
            return cause, waiting.get("message") or f"{reason}: {container.get('image', '')}"
    helpers = _helpers(pod)
    for container in status.get("initContainerStatuses") or ():
        if _state(container, "running") is None:
            continue
        if container["name"] == SIDECAR_CONTAINER and not (container.get("started") and container["ready"]):
            return Cause.STORE_UNREACHABLE, ""
        if container["name"] not in helpers:
            return Cause.STARTING, f"init container {container['name']} is running"
    programs = status.get("containerStatuses") or ()
    if not programs or any(_state(container, "waiting") is not None for container in programs):
        return Cause.STARTING, ""
    return None, ""
