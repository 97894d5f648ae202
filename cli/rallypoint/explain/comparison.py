"""Compares what the ranks said as they gave up, to find the one that differs or is silent."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from rallypoint.explain.launcher_signatures import STOPPING
from rallypoint.explain.nccl_signatures import ENQUEUED, GROUP, TIMEOUT
from rallypoint.explain.sighting import Sighting
from rallypoint.explain.signature import Signature, Weight
from rallypoint_operator.diagnosis.text import ranges, ranks_named

# In the others, ranks may rightly pass different sizes.
_OF_ONE_SIZE = ("ALLREDUCE", "BROADCAST", "REDUCE", "ALLGATHER", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_BETWEEN_TWO = ("SEND", "RECV", "COALESCED")
# With no world size in the log, fewer ranks than this may be just a part of it.
_ENOUGH_RANKS = 3
_SAME_CALLS = (
    "Make every rank call the same collectives in the same order, with the same shapes. Look for a branch "
    "that "
    "depends on the rank or on its data. TORCH_DISTRIBUTED_DEBUG=DETAIL raises at the first difference."
)
_FIND_WHERE = (
    "Read the end of that rank's log, and check its host. If it only saves or evaluates, raise the timeout. "
    "If its log is not among these, pass it too."
)


@dataclass(frozen=True)
class OddOneOut:
    sighting: Sighting
    """A line that shows it, with a signature that says what was found."""
    ranks: Collection[int]


def compare(sightings: Sequence[Sighting]) -> OddOneOut | None:
    timeouts = {one.rank: one for one in sightings if one.signature is TIMEOUT and "seq" in one.facts}
    ranked = {rank: one for rank, one in timeouts.items() if rank is not None}
    groups = {one.facts["group"] for one in sightings if one.signature is GROUP}
    # Each process group counts its collectives for itself.
    in_one_group = len(groups) < 2 and not any(one.facts["op"] in _BETWEEN_TWO for one in ranked.values())
    found = (_mismatch(ranked) or _behind(ranked, sightings)) if in_one_group else None
    return found or _silent(sightings) or (_out_of_step(ranked) if in_one_group else None)


def _mismatch(timeouts: dict[int, Sighting]) -> OddOneOut | None:
    by_number: dict[str, dict[int, str]] = defaultdict(dict)
    for rank, one in timeouts.items():
        op, size = one.facts["op"], one.facts.get("size")
        by_number[one.facts["seq"]][rank] = f"{op} of {size} elements" if size and op in _OF_ONE_SIZE else op
    for number, calls in by_number.items():
        (usual, count), *others = Counter(calls.values()).most_common()
        if not others:
            continue
        if count * 2 <= len(calls):
            cause = f"The ranks called different collectives at SeqNum {number}: {usual} and {others[0][0]}."
            return _found(timeouts[min(calls)], [], cause, _SAME_CALLS)
        odd = sorted(rank for rank, call in calls.items() if call != usual)
        cause = (
            f"The collectives do not match: {ranks_named(ranges(odd))} called {calls[odd[0]]} where the "
            "others "
            f"called {usual}, at the same SeqNum, {number}."
        )
        return _found(timeouts[odd[0]], odd, cause, _SAME_CALLS)
    return None


def _behind(timeouts: dict[int, Sighting], sightings: Sequence[Sighting]) -> OddOneOut | None:
    """After one rank's timeout, every rank says how far its default group has come."""
    numbers = {int(one.facts["seq"]) for one in timeouts.values()}
    reached = {one.rank: one for one in sightings if one.signature is ENQUEUED and one.rank is not None}
    waiting = [int(reached[rank].facts["enqueued"]) for rank in timeouts if rank in reached]
    if len(numbers) != 1 or not waiting or min(waiting) < min(numbers):
        return None
    late = sorted(rank for rank, one in reached.items() if int(one.facts["enqueued"]) < min(numbers))
    if not late or len(late) > len(reached) - len(late):
        return None
    cause = (
        f"The others timed out in collective {min(numbers)}, which {ranks_named(ranges(late))} never "
        "called: it "
        f"is stuck or busy after collective {reached[late[0]].facts['enqueued']}."
    )
    return _found(reached[late[0]], late, cause, _FIND_WHERE)


def _silent(sightings: Sequence[Sighting]) -> OddOneOut | None:
    victims = [one for one in sightings if one.is_of_victim]
    heard = {one.rank for one in victims if one.rank is not None}
    timed_out = [one for one in victims if one.is_timeout and one.signature.error_class == "backend"]
    if not heard or not (timed_out or _all_may_speak(sightings)):
        return None
    stated = max(
        (int(one.facts["world"]) for one in sightings if one.signature.name == "world-size"), default=0
    )
    world = max(stated, max(heard) + 1)
    if len(heard) != world - 1 or (stated != world and len(heard) < _ENOUGH_RANKS):
        return None
    (rank,) = set(range(world)) - heard
    what = "no timeout: it is stuck or has died" if timed_out else "no error: it has exited or was killed"
    among = f"{world} ranks" if stated == world else f"the first {world} ranks"
    cause = f"Rank {rank} is the only one of {among} that reports {what}, and the others waited for it."
    return _found(
        min(timed_out or victims, key=lambda one: (one.time or 0, one.order)), [rank], cause, _FIND_WHERE
    )


def _all_may_speak(sightings: Sequence[Sighting]) -> bool:
    """All that they say is that a peer is gone, and no launcher stopped one before it could say so."""
    lost_a_peer = all(
        one.weight is Weight.ECHO or one.signature.vague for one in sightings if one.is_of_victim
    )
    return lost_a_peer and not any(one.signature is STOPPING for one in sightings)


def _out_of_step(timeouts: dict[int, Sighting]) -> OddOneOut | None:
    numbers = {rank: int(one.facts["seq"]) for rank, one in timeouts.items()}
    if len(numbers) < _ENOUGH_RANKS or len(numbers) <= max(numbers):
        return None
    usual = Counter(numbers.values()).most_common(1)[0][0]
    odd = [rank for rank, number in numbers.items() if number != usual]
    if len(odd) != 1 or not usual - 2 <= numbers[odd[0]] < usual:
        return None
    cause = f"Rank {odd[0]} is behind: it is in collective {numbers[odd[0]]}, and all the others in {usual}."
    return _found(timeouts[odd[0]], odd, cause, _SAME_CALLS)


def _found(shown: Sighting, ranks: Collection[int], cause: str, remedy: str) -> OddOneOut:
    signature = Signature("odd-one-out", "program", Weight.CAUSE, "", "", cause, remedy)
    return OddOneOut(replace(shown, signature=signature, place=""), ranks)
