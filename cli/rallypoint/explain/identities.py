"""Gives sightings the ranks that other lines of the log show them to have."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from rallypoint.explain.launcher_signatures import RAY_RANK, STOPPING
from rallypoint.explain.sighting import Sighting

_PER_NODE_LAUNCHERS = ("torchrun", "deepspeed", "spawn", "accelerate", "launcher-signalled")


def identify(sightings: Sequence[Sighting]) -> None:
    ranks: dict[Hashable, set[int]] = defaultdict(set)
    for one in sightings:
        if one.signature is RAY_RANK:
            ranks[f"pid={one.facts['worker']}", None].add(int(one.facts["rank"]))
        elif one.rank is not None and (key := _key(one)):
            ranks[key].add(one.rank)
    by_task = _tasks_are_ranks(sightings)
    for one in sightings:
        if one.rank is None and len(known := ranks.get(_key(one), set())) == 1:
            one.speaker = one.speaker._replace(rank=min(known))
        elif one.rank is None and by_task:
            one.speaker = one.speaker._replace(rank=one.speaker.task)


def _key(sighting: Sighting) -> Hashable:
    source, _, local_rank, _ = sighting.speaker
    if source.startswith("pid="):
        return source, None
    return None if local_rank is None else (source, local_rank)


def _tasks_are_ranks(sightings: Sequence[Sighting]) -> bool:
    """Under srun or mpirun, a task is a rank unless it runs a launcher of its own."""
    for one in sightings:
        _, rank, local_rank, task = one.speaker
        if one.signature is STOPPING or one.signature.name.startswith(_PER_NODE_LAUNCHERS):
            return False
        if task is not None and (local_rank is not None or rank not in (None, task)):
            return False
    return True
