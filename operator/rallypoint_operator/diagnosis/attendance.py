"""Which ranks are missing, and on which node each of them should run."""

from collections.abc import Mapping, Sequence
from itertools import islice, takewhile

from rallypoint_contracts.ranges import node_names, numbers_in
from rallypoint_contracts.roster import Join
from rallypoint_operator.diagnosis.findings import Attendance
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import cut, ranges

_MOST_PROCS_PER_NODE = 256


def attendance(seen: Observation) -> Attendance:
    if seen.held_join:
        return _of_join(seen, seen.held_join)
    if seen.sealed_join and not seen.held_launch:
        return Attendance(seen.sealed_join["expected"], seen.sealed_join["expected"])
    # torchrun starts no rank until every launcher is there, so a launcher stands in for its ranks.
    present = set(node_names(seen.held_launch["nodes"])) if seen.held_launch else set()
    absent = {node: ranks for node, ranks in seen.places().items() if node not in present}
    missing = [rank for ranks in absent.values() for rank in ranks]
    return Attendance(seen.ranks - len(missing), seen.ranks, ranges(missing), absent)


def _of_join(seen: Observation, join: Join) -> Attendance:
    world, present = join["expected"], set(node_names(join["nodes"]))
    most = seen.nodes * _MOST_PROCS_PER_NODE + seen.ranks
    missing = set(takewhile(lambda rank: rank < most, numbers_in(join["missing"]["ranges"])))

    def fits(places: Mapping[str, range]) -> bool:
        return all(
            (node in present) == any(rank < world and rank not in missing for rank in ranks)
            for node, ranks in places.items()
        )

    layouts = _layouts(seen, world)
    places = next(filter(fits, layouts), None)
    if places is None:
        places = layouts[0]
        absent = _dealt(places, join, missing)
    else:
        absent = {node: [rank for rank in ranks if rank in missing] for node, ranks in places.items()}
    return Attendance(
        joined=join["joined"],
        expected=world,
        missing=cut(join["missing"]["ranges"]),
        absent={node: ranks for node, ranks in absent.items() if ranks},
        beyond=range(max(min(missing, default=world), sum(map(len, places.values()))), world),
    )


def _layouts(seen: Observation, world: int) -> list[dict[str, range]]:
    """A program may start another number of processes per node than the job declares."""
    most = seen.nodes * _MOST_PROCS_PER_NODE + seen.ranks
    if world != seen.ranks and seen.nodes and world % seen.nodes == 0 and world <= most:
        return [seen.places(world // seen.nodes), seen.places()]
    return [seen.places()]


def _dealt(places: Mapping[str, range], join: Join, missing: set[int]) -> dict[str, Sequence[int]]:
    """torchrun's c10d rendezvous deals out ranks in an order of its own, so go by who is not there."""
    full = set(node_names(join["nodes"])) - set(node_names(join["short_nodes"]))
    undealt = iter(sorted(missing))
    return {node: list(islice(undealt, len(ranks))) for node, ranks in places.items() if node not in full}
