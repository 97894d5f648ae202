"""The next status of an injected gang, and what to do with its store.

The pods belong to another controller. So this only follows their attempts, and never ends one.
"""

from rallypoint_contracts.status import STOPPED, Cause, Phase, RestartCause
from rallypoint_operator.diagnosis import STATUS_SCHEMA, Event, Observation, diagnose
from rallypoint_operator.diagnosis.text import counted, epoch, some, timestamp
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.plan import IDLE_SECONDS, Plan, status_in
from rallypoint_operator.gang.progress import UNSTARTED, diagnosed_conditions, phase_of
from rallypoint_operator.gang.store_state import store_ready, store_tuned
from rallypoint_operator.injection.scene import Scene, store_in_use
from rallypoint_operator.names import INJECT_LABEL, Json

# How long a store outlasts the last pod of a workload that has not stopped, and so may make more.
LINGER_SECONDS = 30
_NO_PODS = "the workload has no pods"
_WARNINGS = ("Rejected", "SysctlForbidden", "InvalidSpec", "StoreLost", "ShardCountMismatch")


def decide(scene: Scene) -> Plan:
    status, events = _in_present_attempt(scene), list[Event]()
    in_use, was_stopped = store_in_use(scene.observed), status["phase"] in STOPPED
    long_idle = (
        not in_use and "idleTime" in status and scene.now - epoch(status["idleTime"]) >= LINGER_SECONDS
    )
    stopped = _stop_shown_by_pods(scene) if scene.workload.opaque and long_idle else scene.workload.stopped
    # Pods that go because of a suspension would look disrupted.
    if "launchTime" in status and stopped is not Phase.SUSPENDED and (not was_stopped or scene.active):
        status, events = _diagnosed(scene, status)
    if stopped and not (was_stopped and scene.status["phase"] == stopped):
        status = _stop(scene, status, stopped)
    elif stopped:
        status, events = scene.status, []

    if in_use:
        status = {name: value for name, value in status.items() if name != "idleTime"}
        if _is_outgrown(scene):
            return Plan(status, "release", events=events, wake_after=1)
        provide = scene.asking and not stopped
        wake_after = 2 if status["phase"] == Phase.RUNNING or stopped else 1
        return Plan(status, "provide" if provide else "leave", events=events, wake_after=wake_after)

    status = {"idleTime": timestamp(scene.now)} | status
    if not (stopped or long_idle or _lost_shards(scene)):
        return Plan(status, events=events, wake_after=1)
    return Plan(status, "release", events=events, wake_after=IDLE_SECONDS if stopped else LINGER_SECONDS)


def _in_present_attempt(scene: Scene) -> Json:
    """A new attempt has begun once all pods are younger than the last one's rendezvous, failure or stop."""
    status = scene.status or status_in({}, scene.now, Phase.PENDING, "NoPods", attempt=0, message=_NO_PODS)
    if not scene.active or scene.workload.stopped:
        return status
    oldest = scene.active[0].state.created or scene.now
    if "launchTime" not in status:
        return status | {"launchTime": timestamp(oldest)}
    attempt, was_stopped = status["attempt"], status["phase"] in STOPPED
    failure = status["firstFailure"] if status.get("firstFailure", {}).get("attempt") == attempt else {}
    turns = [epoch(failure["time"])] if failure else []
    for entry in status.get("timeline", ()):
        if entry["attempt"] == attempt:
            turns += [epoch(stage["time"]) for stage in entry["stages"] if stage["name"] == "Complete"]
    if oldest <= epoch(status["launchTime"]) or not (was_stopped or any(turn <= oldest for turn in turns)):
        return status
    causes = status.get("restartsByCause", {})
    if not was_stopped:
        crashed = failure and failure["reason"] != Cause.DISRUPTED
        cause = (RestartCause.WORKER_FAILED if crashed else RestartCause.POD_LOST).value
        causes = causes | {cause: causes.get(cause, 0) + 1}
    fresh = {
        "attempt": attempt + 1,
        "launchTime": timestamp(oldest),
        "restartsByCause": causes,
        "ranks": None,
    }
    return status_in(status, scene.now, Phase.PENDING, "Starting", UNSTARTED, **fresh)


def _diagnosed(scene: Scene, status: Json) -> tuple[Json, list[Event]]:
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
    diagnosis = diagnose(observation, status, scene.now)
    fields: Json = dict.fromkeys(STATUS_SCHEMA) | diagnosis.status
    events = list(diagnosis.events)
    if ready.reason in _WARNINGS:
        events.append(Event("Warning", ready.reason, ready.message))
    if unlabelled := scene.workload.unlabelled:
        problem = (
            f'the pod template of {" and ".join(unlabelled)} lacks the label {INJECT_LABEL}: "true", '
            "so its ranks can never meet the others"
        )
        fields["message"] = f"{problem}; {fields['message']}"
        events.append(Event("Warning", "PartlyLabelled", problem))
    tuned = store_tuned(scene.asking[0].store, scene.observed, scene.reports) if scene.asking else None
    phase, reason = phase_of(diagnosis, scene.pods_since(began), ready, None)
    conditions = [ready, tuned, *diagnosed_conditions(diagnosis)]
    return status_in(status, scene.now, phase, reason, conditions, **fields), events


def _stop_shown_by_pods(scene: Scene) -> Phase:
    if scene.status["phase"] in STOPPED:
        return Phase(scene.status["phase"])
    if not (ended := [pod for pod in scene.observed.workers if not pod.gone]):
        return Phase.SUSPENDED
    return Phase.SUCCEEDED if all(pod.state.succeeded for pod in ended) else Phase.FAILED


def _stop(scene: Scene, status: Json, phase: Phase) -> Json:
    fields: Json = {"missing": None, "waits": None}
    if phase is Phase.SUSPENDED:
        fields |= {"message": "the workload is suspended", "ranks": None, "findings": None}
    elif phase is Phase.SUCCEEDED:
        fields |= {"message": "the workload has finished"}
    elif status.get("firstFailure", {}).get("attempt") == status["attempt"]:
        fields = {"message": status["firstFailure"]["message"]}
    else:
        fields = {"message": scene.workload.why or "the workload has failed"}
    released = Condition("StoreReady", False, "Released", "the workload has stopped")
    return status_in(status, scene.now, phase, phase.value, [released], **fields)


def _lost_shards(scene: Scene) -> list[str]:
    return sorted(name for name, status in scene.reports.statuses.items() if status.get("lost"))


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
    if lost := _lost_shards(scene):
        message = (
            f"shard {some(lost[:3], len(lost))} lost data that the job needs, so its ranks must start again"
        )
        return Condition("StoreReady", False, "StoreLost", message)
    ready = store_ready(scene.observed)
    if scene.rejection and not ready.holds:
        return Condition("StoreReady", False, scene.rejection.reason, scene.rejection.message)
    return ready
