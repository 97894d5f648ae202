"""How one kind of log message is recognised, and what it is worth as evidence."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal

from rallypoint_contracts.victim_errors import VictimError

ErrorClass = Literal["store", "network", "backend", "program", "hardware", "host", "launcher"]


class Weight(IntEnum):
    """Ranks write their logs in no common order, so what a message says counts for more than where it is."""

    CAUSE = 0
    """Names what is wrong."""
    CRASH = 1
    """A rank ended for a reason of its own, which accounts for whatever its peers say."""
    EXIT = 2
    """A launcher says how a process ended. That is news only if the process itself said nothing."""
    OUTSIDE = 3
    """The job was told to stop, which may also be what its scheduler does after a failure."""
    SYMPTOM = 4
    """Points at a peer, and is the best evidence unless that peer's own error is there."""
    ECHO = 5
    """What ranks say after another has failed."""
    WARNING = 6
    """Also appears in jobs that succeed."""
    NOTE = 7
    """No trouble, but a fact that helps to read it."""


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    error_class: ErrorClass
    weight: Weight
    anchor: str
    """Literal text that every such message holds. Logs are searched for anchors, which is far faster."""
    pattern: str
    """A group `culprit` is the rank that the message blames."""
    cause: str = ""
    """May use the pattern's named groups, as may the remedy."""
    remedy: str = ""
    leads_to: tuple[str, ...] = ()
    """For a warning, the errors in whose company it is the cause."""
    shared: bool = False
    """The fault is in the set-up or the network, and not in the rank that happens to report it."""
    vague: bool = False
    """It gives way to whatever else the same process says."""
    continues: bool = False
    """It may be a later line of another message."""
    introduces: bool = False
    """Its facts belong to the exit or the exception that comes next."""
    ends_with: int = 1
    """The exit code that follows, or minus the signal."""

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)


def echo(
    error: VictimError, error_class: ErrorClass, cause: str, remedy: str, continues: bool = False
) -> Signature:
    name, pattern = error.name.lower().replace("_", "-"), error.pattern
    return Signature(
        name, error_class, Weight.ECHO, error.anchor, pattern, cause, remedy, continues=continues
    )
