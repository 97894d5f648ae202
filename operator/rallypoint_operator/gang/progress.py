"""How far an attempt has come, as the phase and the conditions that follow from its diagnosis."""

from rallypoint_contracts.status import Phase
from rallypoint_operator.diagnosis import Diagnosis
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.observed import Pod

UNSTARTED = (
    Condition("RendezvousComplete", False, "Waiting", "not every rank has joined"),
    Condition("HookActive", None, "Waiting", "no Python has started yet"),
)


def diagnosed_conditions(diagnosis: Diagnosis) -> list[Condition]:
    hook = Condition("HookActive", diagnosis.hook.holds, diagnosis.hook.reason, diagnosis.hook.message)
    if not diagnosis.complete:
        return [hook, UNSTARTED[0]]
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
