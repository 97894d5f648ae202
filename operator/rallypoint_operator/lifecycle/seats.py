"""Shows the rest of the lifecycle a gang that restarts in place as if each attempt had pods of its own.

Each pod that holds a seat appears with this attempt's number and the seat's index. Spares, and pods that have
been replaced, belong to no attempt.
"""

from dataclasses import replace

from rallypoint_contracts.restarts import Ledger, nodes_of, role_and_index
from rallypoint_contracts.status import Cause, InPlaceStatus
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.lifecycle.facts import Facts

# For this long, a pod's end is the coordinator's business. After that the gang is recreated.
COORDINATOR_SECONDS = 30
NO_ATTEMPT = -1


def seated(facts: Facts, first_attempt: int, ledger: Ledger | None) -> Facts:
    own = [pod for pod in facts.observed.workers if pod.attempt == first_attempt]
    recorded = facts.status.get("inPlace", {})
    if ledger or recorded.get("podsOfAttempt") != first_attempt:
        recorded = {}
    spec = facts.job.spec
    size = nodes_of(ledger) if ledger and ledger.step != "prepare" else recorded.get("nodes")
    if spec.nodes and size:
        spec = spec.model_copy(update={"nodes": size})
    nodes = {role.name: role.nodes for role in spec.all_roles}
    seats = _dealt(own, ledger) if ledger and ledger.holders else _presumed(facts, own, nodes, recorded)
    finished = {ledger.holders[seat].pod for seat in ledger.finished} if ledger else set()
    shown = {
        pod.uid: _in_seat(facts, pod, seats[pod.uid], ledger, pod.name in finished)
        for pod in own
        if pod.uid in seats
    }
    if ledger and ledger.step == "finish":
        complete = all(pod.ended or pod.gone or pod.deleting for pod in shown.values())
    else:
        complete = sum(pod.done for pod in shown.values()) == spec.nodes_in_all
    observed = replace(
        facts.observed,
        jobs=[
            replace(
                job, attempt=facts.attempt, pods=nodes.get(job.role, 0), complete=complete or job.complete
            )
            if job.attempt == first_attempt
            else job
            for job in facts.observed.jobs
        ],
        workers=[shown.get(pod.uid) or replace(pod, attempt=NO_ATTEMPT) for pod in facts.observed.workers],
    )
    return replace(facts, job=replace(facts.job, spec=spec), observed=observed)


def _dealt(pods: list[Pod], ledger: Ledger) -> dict[str, int]:
    """The index of each pod's seat, by UID."""
    by_name = {holder.pod: role_and_index(seat)[1] for seat, holder in ledger.holders.items()}
    return {pod.uid: by_name[pod.name] for pod in pods if pod.name in by_name}


def _presumed(
    facts: Facts, pods: list[Pod], nodes: dict[str, int], recorded: InPlaceStatus
) -> dict[str, int]:
    """Likewise with no ledger to say: the newest pod of each index, but for what the status has as moved."""
    procs = facts.job.spec.all_roles[0].procs_per_node
    moved = {one["pod"]: int(one["ranks"].partition("-")[0]) // procs for one in recorded.get("moved", ())}
    newest = {pod.state.roster_name: pod for pod in sorted(pods, key=lambda pod: pod.state.created or 0)}
    return {
        pod.uid: pod.state.index
        for pod in newest.values()
        if pod.state.index < nodes.get(pod.state.role, 0) and pod.state.index not in moved.values()
    } | {pod.uid: moved[pod.name] for pod in pods if pod.name in moved}


def _in_seat(facts: Facts, pod: Pod, index: int, ledger: Ledger | None, finished: bool) -> Pod:
    state = replace(pod.state, index=index)
    if ledger and ledger.holders:
        began = ledger.since if ledger.step == "run" else 0
        state = replace(state, started=max(state.started or 0, began) or None)
    elif ledger and not state.obstacle:
        state = replace(state, obstacle=Cause.STARTING, detail="the command starts once all pods are there")
    if finished or _is_left_to_the_coordinator(facts, pod, ledger):
        state, pod = replace(state, failure=None), replace(pod, removed_at=None, disrupted=False)
    return replace(pod, attempt=facts.attempt, state=state)


def _is_left_to_the_coordinator(facts: Facts, pod: Pod, ledger: Ledger | None) -> bool:
    if ledger and ledger.step == "finish":
        return True
    ended_at = pod.state.failure.at if pod.state.failure else pod.removed_at
    coordinates = f"{facts.job.gang.store_name}-0" not in facts.reports.emptied
    return ended_at is not None and coordinates and facts.now - ended_at < COORDINATOR_SECONDS
