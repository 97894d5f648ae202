"""Deals an attempt's seats to the pods that are ready for it."""

from collections.abc import Collection, Mapping, Sequence

from rallypoint_contracts.restarts import GangPlan, Holder, role_and_index


def deal(
    plan: GangPlan, ready: Sequence[Holder], before: Mapping[str, Holder], avoided: Collection[str]
) -> dict[str, Holder] | None:
    """None if they are too few. A pod keeps its seat where it can, since it may have that rank's data."""
    had = {holder.pod: seat for seat, holder in before.items()}
    seated: dict[str, Holder] = {}
    for role, nodes, _ in plan.roles:
        pods = [one for one in ready if role_and_index(one.slot)[0] == role]
        pods.sort(key=lambda one: (one.host in avoided, one.pod not in had, role_and_index(one.slot)))
        if len(pods) < (plan.min_nodes or nodes):
            return None
        seated |= _deal_role([f"{role}-{index}" for index in range(min(nodes, len(pods)))], pods, had)
    return seated


def _deal_role(seats: list[str], pods: list[Holder], had: Mapping[str, str]) -> dict[str, Holder]:
    free, taken, others = set(seats), {}, []
    for pod in pods[: len(seats)]:
        if (wish := had.get(pod.pod, pod.slot)) in free:
            free.remove(wish)
            taken[wish] = pod
        else:
            others.append(pod)
    others.reverse()
    return {seat: taken.get(seat) or others.pop() for seat in seats}
