"""The next status of an injected gang, and what to do with its store.

The pods belong to another controller. So this only follows their attempts, and ends only one whose stall
has lasted longer than its pods allow.
"""

from collections.abc import Iterator
from dataclasses import replace

from rallypoint_contracts.status import STOPPED, Cause, FirstFailure, InjectedStatus, Phase, RestartCause
from rallypoint_operator.diagnosis import Event, Observation
from rallypoint_operator.diagnosis.failures import LOST_PEER
from rallypoint_operator.diagnosis.text import counted, epoch, timestamp
from rallypoint_operator.gang.conditions import Condition, find
from rallypoint_operator.gang.history import with_ended_attempt, with_time_accounted
from rallypoint_operator.gang.losses import (
    DATA_NEEDED,
    RENEWED,
    STORE_INTACT,
    cause_of_loss,
    needed_data_lost,
)
from rallypoint_operator.gang.plan import IDLE_SECONDS, Plan
from rallypoint_operator.gang.progress import Snapshot, followed, unstarted
from rallypoint_operator.gang.statuses import changed, status_in
from rallypoint_operator.gang.store_state import store_ready
from rallypoint_operator.injection.scene import Scene, store_in_use
from rallypoint_operator.injection.stall_timeout import stall_timeout, stops_for_a_stall
from rallypoint_operator.names import INJECT_LABEL

# How long a store outlasts the last pod of a workload that has not stopped, and so may make more.
LINGER_SECONDS = 30
_NO_PODS = "the workload has no pods"
_WARNINGS = ("Rejected", "SysctlForbidden", "InvalidSpec", "StoreLost", "ShardCountMismatch")


def decide(scene: Scene) -> Plan:
    status, events = _in_present_attempt(scene), list[Event]()
    stopped, was_stopped = _stop_shown(scene, status), status["phase"] in STOPPED
    # Pods that go because of a suspension would look disrupted.
    if "launchTime" in status and stopped is not Phase.SUSPENDED and (not was_stopped or scene.active):
        status, events = _diagnosed(scene, status)
    if stopped and not (was_stopped and scene.status["phase"] == stopped):
        status = _stop(scene, status, stopped)
    elif stopped:
        status, events = scene.status, []
    if rejection := scene.rejection:
        events.append(Event("Warning", rejection.reason, rejection.message))
    plan_store = _store_in_use if store_in_use(scene.observed) else _store_idle
    plan = plan_store(scene, with_time_accounted(status, scene.now), stopped)
    return replace(plan, events=events, patch=stops_for_a_stall(scene))


def _store_in_use(scene: Scene, status: InjectedStatus, stopped: Phase | None) -> Plan:
    status = changed(status, "idleTime")
    if _is_outgrown(scene):
        return Plan(status, "release", wake_after=1)
    wake_after = 2 if status["phase"] == Phase.RUNNING or stopped else 1
    return Plan(status, "provide" if scene.asking and not stopped else "leave", wake_after=wake_after)


def _store_idle(scene: Scene, status: InjectedStatus, stopped: Phase | None) -> Plan:
    status = changed(status, idleTime=status.get("idleTime") or timestamp(scene.now))
    if not (stopped or _is_long_idle(scene, status) or scene.reports.emptied):
        return Plan(status, wake_after=1)
    return Plan(status, "release", wake_after=IDLE_SECONDS if stopped else LINGER_SECONDS)


def _is_long_idle(scene: Scene, status: InjectedStatus) -> bool:
    if store_in_use(scene.observed) or "idleTime" not in status:
        return False
    return scene.now - epoch(status["idleTime"]) >= LINGER_SECONDS


def _failure(status: InjectedStatus) -> FirstFailure | None:
    """The present attempt's."""
    first = status.get("firstFailure")
    return first if first and first["attempt"] == status["attempt"] else None


def _in_present_attempt(scene: Scene) -> InjectedStatus:
    status = scene.status or status_in(
        scene.status, scene.now, Phase.PENDING, "NoPods", attempt=0, message=_NO_PODS
    )
    if not scene.active or scene.workload.stopped:
        return status
    return _after_restarts_in_place(scene, _after_replacement(scene, status))


def _after_replacement(scene: Scene, status: InjectedStatus) -> InjectedStatus:
    """A new attempt has begun once all pods are younger than the last one's rendezvous, failure or stop."""
    oldest = scene.active[0].state.created or scene.now
    if "launchTime" not in status:
        return changed(status, launchTime=timestamp(oldest))
    turned = status["phase"] in STOPPED or any(turn <= oldest for turn in _turning_points(status))
    if oldest <= epoch(status["launchTime"]) or not turned:
        return status
    return _next_attempt(changed(status, "inPlaceAttempt"), oldest, scene.now)


def _after_restarts_in_place(scene: Scene, status: InjectedStatus) -> InjectedStatus:
    if (number := scene.in_place_attempt) is None:
        return status
    if (restarts := number - status.get("inPlaceAttempt", number)) > 0:
        # No rank can have met the others before the last container was up again.
        turn = min(_turning_points(status), default=epoch(status["launchTime"]))
        starts = [pod.state.started or 0 for pod in scene.active]
        status = _next_attempt(status, max(starts) if min(starts) > turn else scene.now, scene.now, restarts)
    return changed(status, inPlaceAttempt=number)


def _next_attempt(status: InjectedStatus, began: float, now: float, restarts: int = 1) -> InjectedStatus:
    if status["phase"] not in STOPPED:
        cause, causes = _restart_cause(status).value, status.get("restartsByCause", {})
        unseen = FirstFailure(attempt=status["attempt"], time=timestamp(began), reason=cause, message="")
        status = with_ended_attempt(status, cause, _failure(status) or unseen, now)
        status = changed(status, restartsByCause=causes | {cause: causes.get(cause, 0) + restarts})
    status = changed(status, "ranks", attempt=status["attempt"] + restarts, launchTime=timestamp(began))
    return status_in(status, now, Phase.PENDING, "Starting", unstarted(status))


def _turning_points(status: InjectedStatus) -> Iterator[float]:
    if failure := _failure(status):
        yield epoch(failure["time"])
    for entry in status.get("timeline", ()):
        if entry["attempt"] == status["attempt"]:
            yield from (epoch(stage["time"]) for stage in entry["stages"] if stage["name"] == "Complete")


def _restart_cause(status: InjectedStatus) -> RestartCause:
    failure, intact = _failure(status), find(status, STORE_INTACT)
    if failure is None:
        return RestartCause.WORKER_FAILED if "inPlaceAttempt" in status else RestartCause.POD_LOST
    if failure["reason"] == Cause.DISRUPTED:
        return RestartCause.POD_LOST
    if failure["reason"] in (RestartCause.STORE_LOST, RestartCause.DISRUPTION, RestartCause.STALLED):
        return RestartCause(failure["reason"])
    if intact is None:
        return RestartCause.WORKER_FAILED
    # The sidecars renew the store as soon as their ranks have failed, which is before any pod is replaced.
    renewed_since = (
        intact.get("reason") == RENEWED and intact.get("lastTransitionTime", "") >= failure["time"]
    )
    if intact.get("reason") == DATA_NEEDED or (renewed_since and failure["reason"] == LOST_PEER):
        return cause_of_loss(status)
    return RestartCause.WORKER_FAILED


def _sparing_victims_of_a_loss(
    status: InjectedStatus, events: list[Event]
) -> tuple[InjectedStatus, list[Event]]:
    """The first rank to fail is not the cause if it only found the store's data gone."""
    failure, cause = _failure(status), _restart_cause(status)
    if failure is None or failure["reason"] != LOST_PEER or cause is RestartCause.WORKER_FAILED:
        return status, events
    message = needed_data_lost([])
    loss = FirstFailure(attempt=failure["attempt"], time=failure["time"], reason=cause.value, message=message)
    *earlier, entry = status["timeline"]
    status = changed(
        status, firstFailure=loss, message=message, timeline=[*earlier, entry | {"failure": message}]
    )
    return status, [replace(one, message=message) if one.reason == "FirstFailure" else one for one in events]


def _diagnosed(scene: Scene, status: InjectedStatus) -> tuple[InjectedStatus, list[Event]]:
    began, attempt, ready = epoch(status["launchTime"]), status["attempt"], _store_condition(scene)
    observation = Observation(
        roles=scene.roles,
        workers=scene.workers_since(began),
        roster=scene.roster_since(began, attempt),
        attempt=attempt,
        began=began,
        store_problem=None if ready.holds or not store_in_use(scene.observed) else ready.message,
        pod_problem=scene.pod_problem,
    )
    if not scene.roles:
        return status_in(status, scene.now, Phase.PENDING, "NoPods", [ready], message=_NO_PODS), []
    options = scene.asking[0].store if scene.asking else None
    snapshot = Snapshot(observation, scene.observed, scene.reports, ready, options, scene.now)
    status, diagnosis = followed(status, replace(snapshot, stall_timeout=stall_timeout(scene)))
    status, events = _sparing_victims_of_a_loss(status, list(diagnosis.events))
    if ready.reason in _WARNINGS:
        events = [event for event in events if event.reason != ready.reason]
        events.append(Event("Warning", ready.reason, ready.message))
    # Admission's warnings reach only the pods' controller.
    cautions = dict.fromkeys(one for member in scene.asking for one in member.cautions)
    events += [Event("Warning", one.reason, one.message) for one in cautions]
    if unlabelled := scene.workload.unlabelled:
        problem = (
            f'the pod template of {" and ".join(unlabelled)} lacks the label {INJECT_LABEL}: "true", '
            "so its ranks can never meet the others"
        )
        status["message"] = f"{problem}; {status['message']}"
        events.append(Event("Warning", "PartlyLabelled", problem))
    return status, events


def _stop_shown(scene: Scene, status: InjectedStatus) -> Phase | None:
    """By the owner, or where that cannot be read, by pods that have long ended."""
    if not (scene.workload.opaque and _is_long_idle(scene, status)):
        return scene.workload.stopped
    if scene.status["phase"] in STOPPED:
        return Phase(scene.status["phase"])
    if not (ended := [pod for pod in scene.observed.workers if not pod.gone]):
        return Phase.SUSPENDED
    return Phase.SUCCEEDED if all(pod.state.succeeded for pod in ended) else Phase.FAILED


def _stop(scene: Scene, status: InjectedStatus, phase: Phase) -> InjectedStatus:
    if phase is Phase.SUSPENDED:
        status = changed(status, "missing", "waits", "ranks", "findings", message="the workload is suspended")
    elif phase is Phase.SUCCEEDED:
        status = changed(status, "missing", "waits", message="the workload has finished")
    elif failure := _failure(status):
        status = changed(status, message=failure["message"])
    else:
        status = changed(status, message=scene.workload.why or "the workload has failed")
    released = Condition("StoreReady", False, "Released", "the workload has stopped")
    return status_in(status, scene.now, phase, phase.value, [released])


def _is_outgrown(scene: Scene) -> bool:
    """Every pod asks for another number of shards than the store has."""
    shard_set, counts = scene.observed.shard_set, {member.shards for member in scene.asking}
    all_known = len(scene.asking) == len(scene.active) > 0
    return all_known and shard_set is not None and shard_set.replicas not in counts


def _store_condition(scene: Scene) -> Condition:
    if len(counts := sorted({member.shards for member in scene.asking})) > 1:
        message = (
            f"some pods ask for {counted(counts[0], 'shard')} and others for {counts[-1]}: give every pod "
            "template the same rallypoint.dev/shards, and delete the pods that have another"
        )
        return Condition("StoreReady", False, "ShardCountMismatch", message)
    if needed := scene.reports.needed:
        message = f"{needed_data_lost(needed)}, so its ranks must start again"
        return Condition("StoreReady", False, "StoreLost", message)
    return store_ready(scene.observed, scene.rejection, scene.reports, scene.now)
