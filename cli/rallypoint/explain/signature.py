"""How one kind of log message is recognised, and what it is worth as evidence."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal

from rallypoint_contracts.victim_errors import VictimError

ErrorClass = Literal["store", "network", "backend", "program"]


class Weight(IntEnum):
    """Ranks write their logs in no common order, so what a message says counts for more than where it is."""

    CAUSE = 0
    """Names what is wrong."""
    CRASH = 1
    """A rank ended for a reason of its own, which accounts for whatever its peers say."""
    SYMPTOM = 2
    """Points at a peer, and is the best evidence unless that peer's own error is there."""
    ECHO = 3
    """What ranks say after another has failed."""
    WARNING = 4
    """Also appears in jobs that succeed."""


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    error_class: ErrorClass
    weight: Weight
    anchor: str
    """Literal text that every such message holds. Logs are searched for anchors, which is far faster."""
    pattern: str
    cause: str
    """May use the pattern's named groups, as may the remedy."""
    remedy: str
    leads_to: tuple[str, ...] = ()
    """For a warning, the errors in whose company it is the cause."""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)


def echo(error: VictimError, error_class: ErrorClass, cause: str, remedy: str) -> Signature:
    name = error.name.lower().replace("_", "-")
    return Signature(name, error_class, Weight.ECHO, error.anchor, error.pattern, cause, remedy)
