"""Trouble that is not a missing rank: what the hook found, and long waits after init."""

import re
from itertools import islice
from typing import Any

from rallypoint_contracts.ranges import node_names, numbers_in
from rallypoint_contracts.roster import LongWait
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import cut, plain, ranges, ranks_named, timestamp

WAITS_LISTED = 5
# PyTorch's keys that say who writes them.
_OF_A_RANK = re.compile(r"(?:default_pg/+0/+(?:(?:cpu|cuda)/+)?0|rpc_prefix_\d+/+(?:\d+|names))/+(\d{1,9})$")
_OF_A_GROUP_MEMBER = re.compile(r"default_pg/+(?:0/+)?(\w+)/+(?:cpu|cuda)/+\d+/+(\d+)$")
_OF_AN_NCCL_ROOT = re.compile(r"default_pg/+(?:0/+)?(\w+)/+cuda/+\d+$")
_OF_A_LAUNCHER = re.compile(r"torchelastic/role_info/?(\d+)$")
# A launcher whose ranks are done waits here for the others, which is no trouble.
_EXIT_BARRIER = "torchelastic/agent/terminal_state"


def findings(seen: Observation) -> list[dict[str, Any]]:
    return [
        {
            "kind": found["kind"].title().replace("_", ""),
            "podCount": found["nodes"]["count"],
            "message": f"{seen.introduce(node_names(found['nodes']))}: {plain(found['detail'], 400)}",
        }
        for found in (seen.roster["findings"] if seen.roster else ())
    ]


def long_waits(seen: Observation, world: int) -> list[dict[str, Any]]:
    waits = (
        wait for wait in (seen.roster["waits"] if seen.roster else ()) if _EXIT_BARRIER not in wait["key"]
    )
    return [_long_wait(seen, wait, world) for wait in islice(waits, WAITS_LISTED)]


def _long_wait(seen: Observation, wait: LongWait, world: int) -> dict[str, Any]:
    key, ranks, writer = plain(wait["key"], 160), wait["ranks"]["ranges"], _writer(seen, wait, world)
    waiting = ranks_named(ranks) if ranks else seen.introduce(node_names(wait["nodes"]))
    verb = "waits" if (wait["ranks"]["count"] or wait["nodes"]["count"]) == 1 else "wait"
    return {
        "key": key,
        "since": timestamp(wait["since"]),
        "waiting": cut(ranks),
        "writer": writer,
        "message": f"{waiting} {verb} for key {key}, which {writer} should write",
    }


def _writer(seen: Observation, wait: LongWait, world: int) -> str:
    key = wait["key"]
    if named := _OF_A_RANK.search(key):
        return _rank(seen, int(named[1]), world)
    if named := _OF_A_GROUP_MEMBER.search(key):
        return plain(f"member {named[2]} of process group {named[1]}")
    if named := _OF_AN_NCCL_ROOT.search(key):
        return _rank(seen, 0, world) if named[1] == "0" else plain(f"member 0 of process group {named[1]}")
    if named := _OF_A_LAUNCHER.search(key):
        return plain(f"the launcher of node rank {named[1]}")
    # Any other key can only come from a rank that is not waiting for it.
    others = set(range(world)).difference(numbers_in(wait["ranks"]["ranges"]))
    if len(others) == 1:
        return _rank(seen, others.pop(), world)
    return f"one of {ranks_named(ranges(others))}" if others else "a process outside the job"


def _rank(seen: Observation, rank: int, world: int) -> str:
    nodes = [node for node, ranks in seen.places().items() if rank in ranks and world == seen.ranks]
    return f"rank {rank} in {seen.introduce(nodes)}" if nodes else f"rank {rank}"
