"""Long waits for a key in the store, and who should write it."""

import re
from itertools import islice

from rallypoint_contracts.roster import LongWait, RankSet
from rallypoint_contracts.sets import is_whole, ranks_in
from rallypoint_operator.diagnosis.findings import (
    AwaitedKey,
    GroupMember,
    KeyWriter,
    NodeLauncher,
    SomeRank,
    UnlistedRank,
)
from rallypoint_operator.diagnosis.observation import Observation

WAITS_LISTED = 5
# PyTorch's keys that say who writes them.
_OF_A_RANK = re.compile(r"(?:default_pg/+0/+(?:(?:cpu|cuda)/+)?0|rpc_prefix_\d+/+(?:\d+|names))/+(\d{1,9})$")
_OF_A_GROUP_MEMBER = re.compile(r"default_pg/+(?:0/+)?(\w+)/+(?:cpu|cuda)/+\d+/+(\d+)$")
_OF_AN_NCCL_ROOT = re.compile(r"default_pg/+(?:0/+)?(\w+)/+cuda/+\d+$")
_OF_A_LAUNCHER = re.compile(r"torchelastic/role_info/?(\d+)$")
# A launcher whose ranks are done waits here for the others, which is no trouble.
_EXIT_BARRIER = "torchelastic/agent/terminal_state"


def awaited_keys(seen: Observation, world: int) -> list[AwaitedKey]:
    waits = (
        wait for wait in (seen.roster["waits"] if seen.roster else ()) if _EXIT_BARRIER not in wait["key"]
    )
    return [AwaitedKey(wait, _writer(wait, world)) for wait in islice(waits, WAITS_LISTED)]


def _writer(wait: LongWait, world: int) -> KeyWriter:
    key = wait["key"]
    if named := _OF_A_RANK.search(key):
        return SomeRank([int(named[1])])
    if named := _OF_A_GROUP_MEMBER.search(key):
        return GroupMember(named[1], named[2])
    if named := _OF_AN_NCCL_ROOT.search(key):
        return SomeRank([0]) if named[1] == "0" else GroupMember(named[1], "0")
    if named := _OF_A_LAUNCHER.search(key):
        return NodeLauncher(named[1])
    return _not_waiting(wait["ranks"], world)


def _not_waiting(waiting: RankSet, world: int) -> KeyWriter:
    """Any other key can only come from a rank that is not waiting for it."""
    listed = list(ranks_in(waiting))
    known_below = world if is_whole(waiting) else max(listed, default=0)
    others = sorted(set(range(min(known_below, world))).difference(listed))
    return (
        SomeRank(others) if is_whole(waiting) or len(others) == world - waiting["count"] else UnlistedRank()
    )
