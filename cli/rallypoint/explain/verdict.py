"""Decides which sighting is the first cause, and which merely followed."""

from collections.abc import Sequence
from dataclasses import dataclass

from rallypoint.explain.scan import Sighting
from rallypoint.explain.signature import Weight


@dataclass(frozen=True)
class Verdict:
    cause: Sighting | None
    followed: Sequence[Sighting]
    warnings: Sequence[Sighting]


def judge(sightings: Sequence[Sighting]) -> Verdict:
    names = {sighting.signature.name for sighting in sightings}

    def weight(sighting: Sighting) -> Weight:
        return Weight.CAUSE if names.intersection(sighting.signature.leads_to) else sighting.signature.weight

    ordered = _in_order(sightings)
    warnings = [sighting for sighting in ordered if weight(sighting) is Weight.WARNING]
    errors = [sighting for sighting in ordered if weight(sighting) is not Weight.WARNING]
    if all(error.signature.error_class == "program" for error in errors):
        return Verdict(None, [], warnings)
    cause = min(errors, key=weight)
    return Verdict(cause, [error for error in errors if error is not cause], warnings)


def _in_order(sightings: Sequence[Sighting]) -> list[Sighting]:
    # Logs of several pods are often joined end to end, so time stamps are trusted over line numbers.
    timed = all(sighting.time for sighting in sightings)
    return sorted(sightings, key=lambda sighting: (timed and sighting.time, sighting.line_number))
