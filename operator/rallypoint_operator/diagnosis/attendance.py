"""Which ranks are missing, and on which node each of them should run.

A node is called absent only on evidence. What a roster has cut off is no evidence.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import takewhile

from rallypoint_contracts.roster import Join, Launch
from rallypoint_contracts.sets import Membership, is_whole, ranks_in
from rallypoint_operator.diagnosis.findings import Attendance
from rallypoint_operator.diagnosis.observation import Observation, is_seated_as
from rallypoint_operator.diagnosis.text import cut, ranges

_MOST_PROCS_PER_NODE = 256


def attendance(seen: Observation) -> Attendance:
    if seen.held_join:
        return _of_join(seen, seen.held_join)
    if seen.held_launch:
        return _of_launch(seen, seen.held_launch)
    if seen.sealed_join:
        return Attendance(seen.sealed_join["expected"], seen.sealed_join["expected"])
    return Attendance(0, seen.ranks, ranges(range(seen.ranks)), seen.declared_places)


def _is_away(seen: Observation, present: Membership, node: str) -> bool:
    if node not in present.unknown:
        return node not in present.known
    worker = seen.by_node.get(node)
    return worker is None or (worker.started is None and worker.obstacle is not None)


def _of_launch(seen: Observation, launch: Launch) -> Attendance:
    """torchrun starts no rank until every launcher is there, so a launcher stands in for its ranks."""
    present = seen.members(launch["nodes"])
    absent = {node: ranks for node, ranks in seen.declared_places.items() if _is_away(seen, present, node)}
    missing = [rank for ranks in absent.values() for rank in ranks]
    unnamed = max(seen.nodes - launch["nodes"]["count"] - len(absent), 0) if present.unknown else 0
    untraced = unnamed and unnamed * seen.ranks // seen.nodes
    joined = max(seen.ranks - len(missing) - untraced, 0)
    return Attendance(joined, seen.ranks, "" if untraced else ranges(missing), absent, untraced=untraced)


def _of_join(seen: Observation, join: Join) -> Attendance:
    world = join["expected"]
    most = seen.nodes * _MOST_PROCS_PER_NODE + seen.ranks
    missing = set(takewhile(lambda rank: rank < most, ranks_in(join["missing"])))
    counts = Attendance(join["joined"], world, cut(join["missing"]["ranges"]))
    layouts = _layouts(seen, world, most)
    places = next((one for one in layouts if _fits(seen, one, join, missing)), None)
    found = _placed(counts, places, missing) if places else _dealt(seen, counts, layouts[0], join, missing)
    room = sum(map(len, (places or layouts[0]).values()))
    if is_whole(join["missing"]) or join["joined"] <= room:
        return replace(found, beyond=range(max(min(missing, default=world), room), world))
    return found


def _layouts(seen: Observation, world: int, most: int) -> list[dict[str, range]]:
    """A program may start another number of processes per node than the job declares."""
    if world != seen.ranks and seen.nodes and world % seen.nodes == 0 and world <= most:
        return [seen.places(world // seen.nodes), seen.declared_places]
    return [seen.declared_places]


def _fits(seen: Observation, places: Mapping[str, range], join: Join, missing: set[int]) -> bool:
    """Whether the roster is just what it would be if each node ran these ranks."""
    if not (is_whole(join["missing"]) and is_whole(join["nodes"])):
        return False
    world, present = join["expected"], seen.members(join["nodes"]).known
    sizes = {node: len(_seated(ranks, world, missing)) for node, ranks in places.items()}
    if any((node in present) != (size > 0) for node, size in sizes.items()):
        return False
    return _are_short(seen, join, sizes) and is_seated_as(join, filter(sizes.get, places))


def _seated(ranks: range, world: int, missing: set[int]) -> set[int]:
    return set(range(ranks.start, min(ranks.stop, world))) - missing


def _are_short(seen: Observation, join: Join, sizes: Mapping[str, int]) -> bool:
    """Whether each node that the roster calls short is so by these sizes, and no other."""
    short, fullest = seen.members(join["short_nodes"]), max(sizes.values(), default=0)
    expected = {node for node, size in sizes.items() if 0 < size < fullest}
    return not join["short_nodes"]["count"] or (not short.unknown and expected == set(short.known))


def _placed(counts: Attendance, places: Mapping[str, range], missing: set[int]) -> Attendance:
    absent = {node: sorted(missing.intersection(ranks)) for node, ranks in places.items()}
    return replace(counts, absent={node: ranks for node, ranks in absent.items() if ranks})


def _dealt(
    seen: Observation, counts: Attendance, places: Mapping[str, range], join: Join, missing: set[int]
) -> Attendance:
    """torchrun's c10d rendezvous, for one, deals out ranks in its own order. So go by who is not there."""
    present, short = seen.members(join["nodes"]), seen.members(join["short_nodes"])
    room = sum(map(len, places.values()))
    due = min(join["missing"]["count"], max(room - join["joined"], 0))
    away = {node: len(ranks) for node, ranks in places.items() if _is_away(seen, present, node)}
    shares = away | _shares_of_short(places, short.known, due - sum(away.values()))
    unseen = bool(present.unknown or short.unknown)
    untraced = max(due - sum(shares.values()), 0) if unseen else 0
    return replace(
        counts,
        absent=dict.fromkeys(filter(shares.get, places) if due else (), ()),
        shares=shares,
        pooled=sorted(missing)[:due] if is_whole(join["missing"]) and not untraced else (),
        untraced=untraced,
    )


def _shares_of_short(places: Mapping[str, range], short: Collection[str], due: int) -> dict[str, int]:
    """A node of a role with fewer processes has fewer ranks than the fullest even when all are there."""
    largest = max(map(len, places.values()), default=0)
    nodes = [node for node, ranks in places.items() if node in short and len(ranks) == largest]
    if not nodes or due < len(nodes):
        return {}
    return dict.fromkeys(nodes, min(due // len(nodes), max(largest - 1, 1)))
