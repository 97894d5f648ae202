"""How far an attempt has come, as the phase and the conditions that follow from its diagnosis."""

from rallypoint_contracts.status import JobStatus, Phase
from rallypoint_operator.diagnosis import Diagnosis
from rallypoint_operator.gang.conditions import Condition, is_true
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.gang.store_state import SHARD_EVICTED

_NOT_JOINED = Condition("RendezvousComplete", False, "Waiting", "not every rank has joined")


def unstarted(status: JobStatus) -> list[Condition]:
    """The conditions that end with an attempt, as they are before the next."""
    conditions = [_NOT_JOINED, Condition("HookActive", None, "Waiting", "no Python has started yet")]
    if is_true(status, SHARD_EVICTED):
        conditions.append(
            Condition(SHARD_EVICTED, False, "NewAttempt", "no shard was evicted in this attempt")
        )
    return conditions


def diagnosed_conditions(diagnosis: Diagnosis) -> list[Condition]:
    hook = Condition("HookActive", diagnosis.hook.holds, diagnosis.hook.reason, diagnosis.hook.message)
    if not diagnosis.complete:
        return [hook, _NOT_JOINED]
    joined = Condition("RendezvousComplete", True, "AllJoined", "every rank has joined")
    # Unknown now means only that the roster is out of reach for the moment.
    return [joined] if hook.holds is None else [hook, joined]


def phase_of(
    diagnosis: Diagnosis, pods: list[Pod], ready: Condition, pod_problem: str | None
) -> tuple[Phase, str]:
    if diagnosis.running:
        return Phase.RUNNING, "Running"
    phase = Phase.RENDEZVOUS if any(pod.state.started for pod in pods) else Phase.PENDING
    if pod_problem or ready.reason == "Rejected":
        return phase, "Rejected"
    return phase, "WaitingForRanks" if phase is Phase.RENDEZVOUS else "Starting"
