"""Checks that one key's concurrent history has a legal order: the search of Wing and Gong, with a memo."""

import math
from typing import NamedTuple


class Call(NamedTuple):
    op: str
    arguments: tuple
    result: object
    began: float
    ended: float = math.inf


def step(value, call):
    """The value after the call, and the result that it must have had. A missing key is None."""
    match call.op, call.arguments:
        case "set", (new,):
            return new, None
        case "append", (more,):
            return (value or b"") + more, None
        case "add", (delta,):
            total = int(value or 0) + delta
            return b"%d" % total, total
        case "get", ():
            return value, value or b""
        case "check", ():
            return value, value is not None
        case "delete", ():
            return None, int(value is not None)
        case "compare_set", (expected, desired):
            if (value or b"") == expected:
                return desired, desired
            return value, expected if value is None else value
        case "push", (item,):
            return (*(value or ()), item), None
        case "pop", ():
            return (value[1:], value[0]) if value else (value, None)
    raise ValueError(call)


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
