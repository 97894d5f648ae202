"""Reads released/, and compares what the current code says with it."""

import json
from pathlib import Path

from compat.story import document
from support.processes import wait_until

RELEASED = Path(__file__).with_name("released")


def recorded(name):
    return json.loads((RELEASED / f"{name}.json").read_text())


STATES = recorded("states")
ROSTERS = {name: state["roster"] for name, state in STATES.items()}
STATUSES = recorded("shard-statuses")


def without_additions(current, released):
    """`current` less the fields that `released` lacks. Any object may gain fields."""
    if isinstance(current, dict) and isinstance(released, dict):
        return {key: without_additions(one, released[key]) for key, one in current.items() if key in released}
    if isinstance(current, list) and isinstance(released, list) and len(current) == len(released):
        return list(map(without_additions, current, released))
    return current


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(timeless, value))
    return "a time" if isinstance(value, float) else value


def comes_to_equal(read, expected, what):
    """Waits until `read()` equals `expected`, additions apart, and shows the difference if it never does."""
    try:
        wait_until(lambda: without_additions(read(), expected) == expected, what)
    except AssertionError as error:
        raise AssertionError(f"{error}\nexpected {expected}\n     got {read()}") from None


def roster_reaches(shard, state, view=lambda roster: roster):
    comes_to_equal(lambda: view(document(shard, "/roster")), view(ROSTERS[state]), f"the roster {state!r}")


def status_reaches(shard, state):
    def view(status):
        return status | {"backlog": status["backlog"] > 0}  # how large depends on the kernel

    comes_to_equal(lambda: view(document(shard, "/status")), view(STATUSES[state]), f"the status {state!r}")
