"""Ends an injected gang's stalled attempt. Its pods are another controller's, so they are made to fail.

One pod is enough where its peers then fail, or their controller removes them. The others are stopped only if
they go on waiting. A pod that is past its deadline keeps its log.
"""

from rallypoint_contracts.status import FirstFailure
from rallypoint_operator.diagnosis.text import epoch
from rallypoint_operator.gang.observed import STOP_DEADLINE, Child, Pod
from rallypoint_operator.gang.stalls import stall_failure, still_lasts
from rallypoint_operator.injection.scene import Scene
from rallypoint_operator.names import Json

PEERS_SECONDS = 30
_STOPS_AT_ONCE = 64


def stall_timeout(scene: Scene) -> int | None:
    """Pods are stopped only if every one of them has asked for that."""
    timeouts = [member.stall_timeout for member in scene.asking]
    return None if None in timeouts else max(filter(None, timeouts), default=None)


def stops_for_a_stall(scene: Scene) -> list[tuple[Child, Json]]:
    """By the stored status, so that the stall is on record before any pod fails of it."""
    failure = stall_failure(scene.status, scene.status.get("attempt", 0))
    if failure is None or (timeout := stall_timeout(scene)) is None:
        return []
    since = epoch(failure["time"])
    # A container that has started since is no longer part of that stall.
    stalled = [pod for pod in scene.active if (pod.state.started or scene.now) <= since]
    if scene.now < since + timeout + PEERS_SECONDS:
        stalled = _first_to_stop(scene, stalled, failure)
    elif not _still_waiting(scene, failure):
        return []
    untold = [pod for pod in stalled if not pod.stopped]
    return [(pod, {"spec": {"activeDeadlineSeconds": STOP_DEADLINE}}) for pod in untold[:_STOPS_AT_ONCE]]


def _first_to_stop(scene: Scene, stalled: list[Pod], failure: FirstFailure) -> list[Pod]:
    if "pod" in failure:
        return [pod for pod in stalled if pod.name == failure["pod"]]
    # Where no rank is named, any pod will do.
    return [] if len(stalled) < sum(role.nodes for role in scene.roles) else stalled[:1]


def _still_waiting(scene: Scene, failure: FirstFailure) -> bool:
    report = None if scene.reports.progress_is_old else scene.reports.progress
    return bool(report and report.stall and still_lasts(failure, report.stall, scene.now))
