"""Every rank's Python stack, as it is asked for and merged on the signal tree. No stack holds a value."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from rallypoint_contracts.ranges import count_in, numbers_in, ranges_of, union
from rallypoint_contracts.signals import Topic

# Valkey cuts off a subscriber that has 16 MiB unread.
MAX_CHARACTERS = 2_000_000
NODES_KEPT = 3
# How long a pod repeats its answer, and so how long an asker waits for the last one.
ANSWER_SECONDS = 10

StackFrames: TypeAlias = tuple[tuple[str, int, str], ...]
"""File, line and function, the outermost first."""


@dataclass(frozen=True)
class StackGroup:
    """Ranks that are in the same place."""

    ranks: str
    """As ranges."""
    nodes: tuple[str, ...]
    """The first few."""
    frames: StackFrames = ()
    silence: str = ""
    """What is known of ranks that gave no answer themselves."""

    @property
    def count(self) -> int:
        return count_in(self.ranks)


@dataclass(frozen=True)
class JobStacks:
    world: int = 0
    groups: tuple[StackGroup, ...] = ()
    """The odd ones first."""
    left_out: str = ""
    """Ranks whose stacks did not fit, as ranges."""
    requests: frozenset[str] = field(default_factory=frozenset)
    """Those that came before every one of these stacks was taken."""

    @property
    def heard(self) -> int:
        return count_in(self.left_out) + sum(group.count for group in self.groups)

    @cached_property
    def unheard(self) -> str:
        """The ranks that no sidecar has spoken for, as ranges."""
        heard = numbers_in(",".join([self.left_out, *(group.ranks for group in self.groups)]))
        return ranges_of(set(range(self.world)).difference(heard))


def merge_stacks(parts: Sequence[JobStacks]) -> JobStacks:
    alike: dict[tuple[StackFrames, str], list[StackGroup]] = defaultdict(list)
    for part in parts:
        for group in part.groups:
            alike[group.frames, group.silence].append(group)
    kept, left_out, room = [], [part.left_out for part in parts], MAX_CHARACTERS
    for group in sorted(map(_united, alike.values()), key=_ordinariness):
        room -= len(group.ranks) + sum(len(file) + len(function) + 16 for file, _, function in group.frames)
        if room >= 0:
            kept.append(group)
        else:
            left_out.append(group.ranks)
    requests = frozenset.intersection(*(part.requests for part in parts))
    return JobStacks(max(part.world for part in parts), tuple(kept), union(left_out), requests)


def _united(groups: list[StackGroup]) -> StackGroup:
    groups = sorted(groups, key=_first_rank)
    nodes = tuple(dict.fromkeys(node for group in groups for node in group.nodes))[:NODES_KEPT]
    return StackGroup(union(group.ranks for group in groups), nodes, groups[0].frames, groups[0].silence)


def _ordinariness(group: StackGroup) -> tuple[bool, int, int]:
    return not group.silence, group.count, _first_rank(group)


def _first_rank(group: StackGroup) -> int:
    return next(numbers_in(group.ranks), 0)


STACKS = Topic("stacks", JobStacks, str, merge_stacks, period=2)
"""An order is the name of a request, which its asker makes up."""
