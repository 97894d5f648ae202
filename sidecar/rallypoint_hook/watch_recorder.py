"""Asks PyTorch's flight recorder which collectives have not finished. Only a rank that stands still does.

Gloo has had one since 2.8, and NCCL for longer. Where there is none, or it is off, the answers are empty.
"""

from __future__ import annotations

import contextlib
import json
import math
import sys
from typing import Any, NamedTuple

from .watch_groups import GLOO

_SIZED = ("all_reduce", "broadcast")  # every member must give these as many elements


class RecorderStatus(NamedTuple):
    finished: int  # grows while a device works off its queue
    pending: bool


class Unfinished(NamedTuple):
    operation: str
    later: int  # how many collectives of its group were issued after it


def status(backend: str) -> RecorderStatus | None:
    groups = _dump(backend, entries=False).get("pg_status") or {}
    marks = [
        (int(one["last_enqueued_collective"]), int(one["last_completed_collective"]))
        for one in groups.values()
    ]
    if not marks:
        return None
    return RecorderStatus(sum(done for _, done in marks), any(done < issued for issued, done in marks))


def unfinished(backend: str) -> dict[str, Unfinished]:
    """The oldest of each group, by the group's name. With NCCL this queries the device."""
    by_group: dict[str, list[Any]] = {}
    for entry in _dump(backend, entries=True).get("entries", ()):
        entries = by_group.setdefault(entry["process_group"][0], [])
        if entries and entries[0]["pg_id"] != entry["pg_id"]:  # an earlier init used the name too
            entries.clear()
        if not entry["is_p2p"]:
            entries.append(entry)
    found = {}
    for name, entries in by_group.items():
        if first := next((entry for entry in entries if not entry["retired"]), None):
            later = {one["collective_seq_id"] for one in entries if one["record_id"] >= first["record_id"]}
            found[name] = Unfinished(_operation(first), len(later) - 1)
    return found


def _operation(entry: dict[str, Any]) -> str:
    name: str = entry["profiling_name"].rpartition(":")[2]
    if name not in _SIZED:
        return name
    return f"{name} (size {sum(map(math.prod, entry['input_sizes']))})"


def _dump(backend: str, entries: bool) -> dict[str, Any]:
    """Never with stacks, which take seconds and import modules."""
    native = sys.modules["torch"]._C._distributed_c10d
    dump: dict[str, Any] = {}
    with contextlib.suppress(AttributeError, TypeError, RuntimeError, ValueError):
        if backend == GLOO:
            dump = json.loads(native._dump_fr_trace_json(entries, False))
        elif backend == "nccl":
            dump = json.loads(native._dump_nccl_trace_json(entries, False))
        else:  # such as nccl2, which is what "nccl" stands for from 2.15 on
            dump = json.loads(native._dump_fr_trace_json(entries, False, backend))
    return dump
