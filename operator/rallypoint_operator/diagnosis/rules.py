"""A rule is a small function that returns a finding, or None where it does not apply. Order is precedence."""

from collections.abc import Callable, Iterable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Given = TypeVarTuple("Given")


def first_finding(rules: Iterable[Callable[[*Given], T | None]], *given: *Given) -> T | None:
    for rule in rules:
        if (found := rule(*given)) is not None:
            return found
    return None
