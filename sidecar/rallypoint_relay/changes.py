"""Merges the changes of many rounds into one batch, and shares its results out again. No I/O.

Rounds of different sidecars are concurrent, so any order of them is right. Within a round, the changes to one
key keep their order. A batch is atomic, so no other order can be seen.
"""

from typing import Any, TypeAlias

import msgspec

from rallypoint_engines import counters

# For each change of a round: which result is its own and, for an add, the merged sum up to and including it.
Places: TypeAlias = list[tuple[int, int | None]]

_MAX_RUN = 2000  # Lua unpacks only so many keys and values
_UNKNOWN_RESULT_SIZE = 1024 * 1024


class MergedChanges:
    def __init__(self, relay: bytes) -> None:
        self.arguments: list[Any] = []
        self.sums: list[int] = []  # one for each result
        self.weight = 0  # a guess at the size of the results
        self._relay = relay
        self._mergeable: dict[tuple[bytes, bytes], tuple[object, int, int]] = {}
        self._run: tuple[object, int] | None = None  # while the last change is a run of sets

    def take(self, changes: list[Any]) -> Places:
        places: Places = []
        at, end = 0, len(changes)
        while at < end:
            change = changes[at : at + 5]
            op = change[0]
            at += 5
            if op == b"add":
                places.append(self._add(change))
            elif op in (b"park", b"barrier") and change[3].startswith(self._relay):
                places.append((self._enlist(change), None))
            elif op == b"sets":
                places.append((self._set(change, changes[at : at + change[3]]), None))
                at += change[3]
            else:
                places.append((self._change(change), None))
        return places

    def _append(self, change: list[Any]) -> int:
        self._run = None
        self.arguments += change
        self.sums.append(0)
        return len(self.sums) - 1

    def _merge(self, kind: object, change: list[Any], empty: object) -> tuple[int, int]:
        """The index of the result, and that of the argument to add to."""
        name = change[1], change[2]
        merged = self._mergeable.get(name)
        if merged is None or merged[0] != kind:
            index = self._append([*change[:3], empty, change[4]])
            merged = self._mergeable[name] = kind, index, len(self.arguments) - 2
        return merged[1], merged[2]

    def _add(self, change: list[Any]) -> tuple[int, int]:
        index, at = self._merge(b"add", change, 0)
        self.arguments[at] = self.sums[index] = counters.wrap(self.sums[index] + change[3])
        return index, self.sums[index]

    def _enlist(self, change: list[Any]) -> int:
        index, at = self._merge((change[0], change[4]), change, b"")
        self.arguments[at] += change[3]
        return index

    def _set(self, change: list[Any], entries: list[Any]) -> int:
        space, kind = change[1], (change[1], change[4])
        if self._mergeable:
            for key in entries[::2]:
                self._mergeable.pop((space, key), None)
        if self._run and self._run[0] == kind and self.arguments[self._run[1]] + len(entries) <= _MAX_RUN:
            self.arguments[self._run[1]] += len(entries)
        else:
            self._append(change)
            self._run = kind, len(self.arguments) - 2
        self.arguments += entries
        return len(self.sums) - 1

    def _change(self, change: list[Any]) -> int:
        op, space, key = change[:3]
        if op == b"drop":
            self._mergeable.clear()
        self._mergeable.pop((space, key), None)
        if op in (b"pop", b"swap"):
            self.weight += _UNKNOWN_RESULT_SIZE
        return self._append(change)


def share(results: list[Any], sums: list[int], places: Places) -> list[Any]:
    """One round's results."""
    own = []
    for index, so_far in places:
        result = results[index]
        if so_far is not None and isinstance(result, int | bytes):
            result = counters.wrap(int(result) - sums[index] + so_far)
        own.append(result)
    return own


def pack_shares(sums: list[int], rounds: list[Places]) -> bytes:
    return msgspec.msgpack.encode((sums, rounds))


def share_from_receipt(name: bytes, who: bytes, shares: bytes, results: list[Any]) -> list[Any]:
    sums, rounds = msgspec.msgpack.decode(shares)
    return share(results, sums, rounds[who.split(b",").index(name)])
