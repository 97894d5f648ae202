"""Counts what this rank has issued in each of its process groups. It keeps no group alive.

A lane is one backend of one group. PyTorch counts its collectives, and some backends count sends and receives
among them, in which members differ. So those are counted here, by peer, and taken out again.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
import zlib
from collections import Counter
from typing import Any, Callable, Iterator

from .watch_frames import GROUPS

GLOO = "gloo"
ANY_PEER = -1


class GroupTally:
    """Of one group."""

    def __init__(self, group: Any) -> None:
        c10d = sys.modules[GROUPS]
        ranks = c10d._pg_group_ranks[group]
        self.name = str(c10d._pg_names[group])
        self.members = sorted(ranks, key=ranks.get)
        self.sends: Counter[int] = Counter()
        self.receives: Counter[int] = Counter()
        self.aside = 0  # what Gloo has counted that is no collective
        # Disjoint groups may share a name.
        self._label = f"{self.name}/{zlib.crc32(repr(self.members).encode()):x}"
        self.devices: dict[str, Any] = {}  # for each backend that has a counter
        kind, devices, counted = str(c10d._pg_map[group][0]), getattr(group, "_device_types", [None]), 0
        for device in devices:
            with contextlib.suppress(Exception):
                backend = _backend(group, device)
                backend._get_sequence_number_for_group()
                self.devices.setdefault(backend.name() if device else kind, device)
                counted += 1
        # A mesh's unused dimensions may have fake groups, which carry nothing.
        self.moves_unseen = kind != "fake" and counted < max(len(devices), 1)

    def lane(self, backend: str) -> str:
        return f"{self._label}/{backend}"

    def counter(self, group: Any, backend: str) -> int:
        if backend not in self.devices:
            return 0
        return int(_backend(group, self.devices[backend])._get_sequence_number_for_group())

    def collectives(self, group: Any, backend: str) -> int | None:
        """None where they cannot be told from sends and receives, as with NCCL's batches."""
        if backend == GLOO:
            return self.counter(group, backend) - self.aside
        return None if self.sends or self.receives else self.counter(group, backend)


_tallies: weakref.WeakKeyDictionary[Any, GroupTally] = weakref.WeakKeyDictionary()


def _backend(group: Any, device: Any) -> Any:
    """Before PyTorch 2.0 a group is its own backend."""
    return group if device is None else group._get_backend(device)


def tally_of(group: Any) -> GroupTally | None:
    """None for a group that torch.distributed does not list, or not yet."""
    if group not in _tallies and group in sys.modules[GROUPS]._pg_group_ranks:
        _tallies.setdefault(group, GroupTally(group))
    return _tallies.get(group)


def tallied() -> Iterator[tuple[Any, GroupTally]]:
    """The oldest first."""
    for group in list(sys.modules[GROUPS]._pg_map):
        tally = None
        with contextlib.suppress(KeyError):  # it is being destroyed
            tally = tally_of(group)
        if tally:
            yield group, tally


def lanes() -> Iterator[tuple[Any, GroupTally, str]]:
    """Of the groups that have another member."""
    shared = ((group, tally) for group, tally in tallied() if len(tally.members) > 1)
    return ((group, tally, backend) for group, tally in shared for backend in tally.devices)


def may_move_unseen() -> bool:
    """Some backend has no counter."""
    return any(tally.moves_unseen for _, tally in tallied())


def groups_begun() -> int:
    return int(getattr(sys.modules[GROUPS], "_group_count", 0))


def issued() -> int:
    """Collectives, sends and receives, in all groups."""
    total = 0
    for group, tally in tallied():
        total += sum(tally.counter(group, backend) for backend in tally.devices) - tally.aside
        total += sum(list(tally.sends.values())) + sum(list(tally.receives.values()))
    return total


def traffic() -> list[tuple[int, int, int]]:
    """Each peer, with the sends to it and the receives from it."""
    sends: Counter[int] = Counter()
    receives: Counter[int] = Counter()
    for _, tally in tallied():
        sends.update(dict(tally.sends))
        receives.update(dict(tally.receives))
    return [(peer, sends[peer], receives[peer]) for peer in sorted({*sends, *receives})]


def _before(group: Any, method: str, peer: Any) -> tuple[GroupTally, int] | None:
    """Counts the call before it is made, since NCCL's first one to a peer blocks until that peer comes."""
    with contextlib.suppress(Exception):
        if tally := tally_of(group):
            if method == "send":
                tally.sends[tally.members[peer]] += 1
            elif method != "monitored_barrier":
                tally.receives[tally.members[peer] if method == "recv" else ANY_PEER] += 1
            return tally, tally.counter(group, GLOO)
    return None


def _after(group: Any, method: str, before: tuple[GroupTally, int] | None) -> None:
    with contextlib.suppress(Exception):
        if before and GLOO in before[0].devices:
            tally, moved = before[0], before[0].counter(group, GLOO) - before[1]
            # The barrier is one collective made of sends and receives. Beyond one, another thread has moved.
            tally.aside += moved - 1 if method == "monitored_barrier" else min(moved, 1)


def _counted(method: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def counted(self: Any, *args: Any, **kwargs: Any) -> Any:
        peer = args[1] if len(args) > 1 else kwargs.get("dstRank", kwargs.get("srcRank"))
        before = _before(self, method, peer if type(peer) is int else None)
        try:
            return original(self, *args, **kwargs)
        finally:
            _after(self, method, before)

    # By this name pybind11 sees that a subclass's call has come through here already, and does not recurse.
    counted.__code__ = counted.__code__.replace(co_name=method)
    _hide_from_compiler(counted)
    return functools.wraps(original)(counted)


def _hide_from_compiler(function: Any) -> None:
    """torch.compile would trace it, and warn of the call that it cannot follow."""
    frames: Any = getattr(getattr(sys.modules["torch"]._C, "_dynamo", None), "eval_frame", None)
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)


def count_traffic() -> None:
    group_class = sys.modules[GROUPS].ProcessGroup
    for method in "send", "recv", "recv_anysource", "monitored_barrier":
        if not hasattr(getattr(group_class, method), "__wrapped__"):
            setattr(group_class, method, _counted(method, getattr(group_class, method)))
