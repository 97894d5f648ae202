"""Why a shard's pod is not ready, and the remedy: the first rule that applies to any shard decides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis import Event
from rallypoint_operator.gang.observed import Pod

# Until then a shard is merely starting, which is no news.
START_SECONDS = 30
# Longer than a restarted container takes to be seen, or its probe to fail.
PROBE_SECONDS = 10

_REMEDIES = {
    Cause.UNSCHEDULABLE: "make room, or change store.resources, store.nodeSelector or store.tolerations",
    Cause.NOT_SCHEDULED: "check the pod's scheduling gates, and that the scheduler runs",
    Cause.IMAGE_PULL: "check the chart's image and imagePullSecrets",
    Cause.CANNOT_START: "see its Events",
}


@dataclass(frozen=True)
class ShardTrouble:
    reason: str
    message: str


@dataclass(frozen=True)
class _Unready:
    pod: Pod
    now: float
    complaint: str
    """What its /readyz says, if it answers."""

    def trouble(self, reason: str, what: str) -> ShardTrouble:
        return ShardTrouble(reason, f"shard {self.pod.name} {what}")


def first_trouble(pods: Sequence[Pod], complaints: Mapping[str, str], now: float) -> ShardTrouble | None:
    """Of pods that are not ready. None while they are only starting."""
    shards = [_Unready(pod, now, complaints.get(pod.name, "")) for pod in pods]
    return next(filter(None, (rule(shard) for rule in _RULES for shard in shards)), None)


def crash_events(pods: Sequence[Pod], began: float) -> list[Event]:
    """A shard may be back before anyone has seen it unready."""
    recent = [pod for pod in pods if pod.state.failure and pod.state.failure.at >= began]
    return [Event("Warning", "ShardFailed", crash.message) for crash in filter(None, map(_crash, recent))][:1]


def _crash(pod: Pod) -> ShardTrouble | None:
    ended = pod.state.failure
    if ended is None or ended.cause not in (Cause.OOM_KILLED, Cause.CRASHED):
        return None
    if ended.cause is Cause.OOM_KILLED:
        what = "was OOM-killed: give it more memory in store.resources, or use more shards"
    else:
        words = f" ({ended.last_words})" if ended.last_words else ""
        what = f"crashed with exit code {ended.code}{words}: see kubectl logs --previous {pod.name}"
    return ShardTrouble(ended.cause.value, f"shard {pod.name} {what}")


def _crashed(shard: _Unready) -> ShardTrouble | None:
    """A crash stays on the pod's record, but explains nothing once the shard has been ready again."""
    pod = shard.pod
    recovered = pod.running and pod.ready_changed_at > (pod.state.started or 0) + PROBE_SECONDS
    return None if recovered or pod.deleting else _crash(pod)


def _taken_away(shard: _Unready) -> ShardTrouble | None:
    pod = shard.pod
    if pod.sysctl_refusal or not (pod.deleting or pod.disrupted or pod.ended):
        return None
    how = pod.state.failure.last_words if pod.state.failure else "ended"
    return shard.trouble(Cause.DISRUPTED.value, f"is being replaced ({how})")


def _held_up(shard: _Unready) -> ShardTrouble | None:
    state = shard.pod.state
    if state.obstacle not in _REMEDIES or not (state.detail or _is_late(shard)):
        return None
    why = f"{state.obstacle}: {state.detail}" if state.detail else state.obstacle
    return shard.trouble(str(state.obstacle), f"is not ready ({why}): {_REMEDIES[state.obstacle]}")


def _slow_to_start(shard: _Unready) -> ShardTrouble | None:
    if shard.pod.state.obstacle is not Cause.STARTING or not _is_late(shard):
        return None
    what = f"is slow to start on node {shard.pod.state.host}: its Events show the image's pull and the volume"
    return shard.trouble(Cause.STARTING.value, what)


def _unresponsive(shard: _Unready) -> ShardTrouble | None:
    state = shard.pod.state
    if not shard.pod.running or shard.now - (state.started or shard.now) < PROBE_SECONDS:
        return None
    if shard.complaint:
        return shard.trouble("Unhealthy", f"runs, but is not ready: {shard.complaint}")
    return shard.trouble("Unhealthy", f"is not ready and gives no reason: check its node, {state.host}")


def _is_late(shard: _Unready) -> bool:
    return shard.now - (shard.pod.state.created or shard.now) >= START_SECONDS


_RULES: tuple[Callable[[_Unready], ShardTrouble | None], ...] = (
    _crashed,
    _held_up,
    _taken_away,
    _unresponsive,
    _slow_to_start,
)
