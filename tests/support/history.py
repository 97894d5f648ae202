"""Checks that one key's concurrent history has a legal order: the search of Wing and Gong, with a memo."""

import math
from typing import NamedTuple


class Call(NamedTuple):
    op: str
    arguments: tuple
    result: object
    began: float
    ended: float = math.inf


def _add(value, delta):
    total = int(value or 0) + delta
    return b"%d" % total, total


def _compare_set(value, expected, desired):
    if (value or b"") == expected:
        return desired, desired
    return value, expected if value is None else value


_OPERATIONS = {
    "set": lambda value, new: (new, None),
    "append": lambda value, more: ((value or b"") + more, None),
    "add": _add,
    "get": lambda value: (value, value or b""),
    "check": lambda value: (value, value is not None),
    "delete": lambda value: (None, int(value is not None)),
    "compare_set": _compare_set,
    "push": lambda value, item: ((*(value or ()), item), None),
    "pop": lambda value: (value[1:], value[0]) if value else (value, None),
}


def step(value, call):
    """The value after the call, and the result that it must have had. A missing key is None."""
    return _OPERATIONS[call.op](value, *call.arguments)


def is_linearizable(histories):
    """`histories` holds each client's calls on the key, in the order in which it made them."""
    start = ((0,) * len(histories), None)
    seen, stack = {start}, [start]
    while stack:
        positions, value = stack.pop()
        pending = [
            (who, calls[at])
            for who, (calls, at) in enumerate(zip(histories, positions, strict=True))
            if at < len(calls)
        ]
        if not pending:
            return True
        first_end = min(call.ended for _, call in pending)
        for who, call in pending:
            if call.began <= first_end:
                after, result = step(value, call)
                state = ((*positions[:who], positions[who] + 1, *positions[who + 1 :]), after)
                if result == call.result and state not in seen:
                    seen.add(state)
                    stack.append(state)
    return False
