"""The fault test is worth only as much as its checker."""

import pytest

from support.history import Call, is_linearizable

SET = Call("set", (b"new",), None, 1, 4)


@pytest.mark.parametrize(
    ("histories", "legal"),
    [
        ([[SET], [Call("get", (), b"", 2, 3), Call("get", (), b"new", 3.5, 5)]], True),
        ([[SET], [Call("get", (), b"new", 2, 3), Call("get", (), b"", 3.5, 5)]], False),
        ([[SET], [Call("get", (), b"", 5, 6)]], False),
        ([[Call("add", (1,), 2, 1, 3)], [Call("add", (1,), 1, 2, 4)]], True),
        ([[Call("add", (1,), 1, 1, 3)], [Call("add", (1,), 3, 2, 4)]], False),
        (
            [[Call("push", (b"a",), None, 1, 2), Call("pop", (), b"a", 3, 5)], [Call("pop", (), b"a", 3, 5)]],
            False,
        ),
    ],
    ids=["overlap", "old value returns", "stale read", "adds in either order", "doubled add", "doubled item"],
)
def test_the_checker_tells_legal_histories_from_others(histories, legal):
    assert is_linearizable(histories) is legal
