"""Decides which sighting is the first cause, whose fault it is, and which merely followed."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import inf

from rallypoint.explain import exits
from rallypoint.explain.comparison import compare
from rallypoint.explain.identities import identify
from rallypoint.explain.sighting import Sighting
from rallypoint.explain.signature import Weight
from rallypoint.explain.signatures import LOGGED_ERROR

# A rank may take this long to show its own failure, after another has reported the loss of it.
_SECONDS_TO_SHOW = 60
# What makes others time out comes long before. Clocks differ a little, and some stamps are of whole seconds.
_SECONDS_OF_SKEW = 2


@dataclass(frozen=True)
class Verdict:
    cause: Sighting | None
    ranks: Collection[int]
    """Those at fault. Never a victim."""
    alike: Sequence[Sighting]
    """Those that say the same as the cause, which is the first of them."""
    followed: Sequence[Sequence[Sighting]]
    """Grouped in the same way, as are the warnings."""
    warnings: Sequence[Sequence[Sighting]]
    hint: Sighting | None = None
    """What the program logged as an error, where the cause itself says little."""


def judge(sightings: Sequence[Sighting]) -> Verdict:
    identify(sightings)
    ordered = _in_order(_with_warnings_come_true(sightings))
    warnings = _grouped([one for one in ordered if one.weight is Weight.WARNING])
    troubles = _without_vague([one for one in ordered if one.weight < Weight.WARNING])
    if not troubles:
        return Verdict(None, (), (), (), warnings)
    errors = [one for one in troubles if one.weight not in (Weight.EXIT, Weight.OUTSIDE)]
    silent = exits.unexplained([one for one in troubles if one.weight is Weight.EXIT], errors)
    cause = _own_failure(troubles, errors, silent)
    if cause is None and (odd := compare(ordered)):
        return Verdict(odd.sighting, odd.ranks, [odd.sighting], _grouped(troubles), warnings)
    cause = cause or min(troubles, key=_worth_without_a_culprit)
    groups = _grouped([cause, *(one for one in troubles if one is not cause)])
    alike, cause = groups[0], exits.worded(cause) if cause.weight is Weight.EXIT else cause
    return Verdict(cause, _at_fault(cause, alike, errors), alike, groups[1:], warnings, _hint(cause, ordered))


def _hint(cause: Sighting, sightings: Sequence[Sighting]) -> Sighting | None:
    if cause.weight < Weight.EXIT or cause.weight is Weight.OUTSIDE:
        return None
    logged = (one for one in sightings if one.signature is LOGGED_ERROR)
    return next((one for one in logged if cause.is_of_victim or one.rank in (None, cause.rank)), None)


def _with_warnings_come_true(sightings: Sequence[Sighting]) -> list[Sighting]:
    names = {one.signature.name for one in sightings}
    causes = {
        signature: replace(signature, weight=Weight.CAUSE, shared=True)
        for signature in {one.signature for one in sightings}
        if names.intersection(signature.leads_to)
    }
    return [
        replace(one, signature=causes[one.signature]) if one.signature in causes else one for one in sightings
    ]


def _in_order(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Logs are often joined end to end, so time counts for more than place.

    A traceback has no stamp, but comes just before the next one from its source, as from its launcher.
    """
    times: dict[Sighting, float] = {}
    following: dict[str, float] = {}
    for one in sorted(sightings, key=lambda one: -one.order):
        if one.time is not None:
            following[one.speaker.source] = one.time
        times[one] = following.get(one.speaker.source, inf)
    return sorted(sightings, key=lambda one: (times[one], one.order))


def _without_vague(troubles: Sequence[Sighting]) -> list[Sighting]:
    """One error of NCCL's takes several lines, of which the last says what happened."""
    plain = {one.speaker for one in troubles if not one.signature.vague and one.weight is not Weight.EXIT}
    kept = {Weight.OUTSIDE, Weight.EXIT}
    return [
        one
        for one in troubles
        if not (one.signature.vague and one.speaker in plain)
        or one.weight in kept
        or one.signature.name == "absurd-allocation"
    ]


def _own_failure(
    troubles: Sequence[Sighting], errors: Sequence[Sighting], silent: Sequence[Sighting]
) -> Sighting | None:
    victims, candidates = [one for one in errors if one.is_of_victim], {*errors, *silent}
    effects = _Effects(victims, [one for one in troubles if one.weight is Weight.OUTSIDE])
    own = [one for one in troubles if one in candidates and not one.is_of_victim and not effects.include(one)]
    if certain := [one for one in own if one.fatal or one.signature.shared]:
        return _most_telling(certain)
    if own:
        return own[0]
    outside = [one for one in troubles if one.weight is Weight.OUTSIDE and not effects.include(one)]
    timed_out = any(one.is_timeout for one in victims)
    outside = [one for one in outside if one.time is not None or not timed_out]
    return min(outside, key=lambda one: one.signature.vague, default=None)


def _most_telling(failures: Sequence[Sighting]) -> Sighting:
    """The first, in the best words that there are for it."""
    first = failures[0]
    if first.weight is Weight.EXIT:
        code = exits.code_of(first)
        # SIGABRT is also how victims end, and 1 how launchers do.
        better = [one for one in failures if one.weight is not Weight.EXIT or exits.code_of(one) != code]
        doubtful = code in (None, -6) or (code == 1 and first.rank is None)
        if doubtful and better:
            return _most_telling(better)
        return first
    of_the_same = [one for one in failures if one.process is not None and one.process == first.process]
    return min([first, *of_the_same], key=lambda one: one.weight)


class _Effects:
    """Tells what only came of a timeout, of the loss of a peer, or of the order to stop."""

    def __init__(self, victims: Sequence[Sighting], outside: Sequence[Sighting]) -> None:
        self._first_complaint: dict[object, Sighting] = {}
        for one in victims:
            if one.process is not None and not one.signature.vague:
                self._first_complaint.setdefault(one.process, one)
        limits = [
            one.time
            + (_SECONDS_OF_SKEW if one.is_timeout or one.weight is Weight.OUTSIDE else _SECONDS_TO_SHOW)
            for one in [*victims, *outside]
            if one.time is not None
        ]
        self._too_late = min(limits, default=inf)
        self._first_timeout = min((one.order for one in victims if one.is_timeout), default=inf)
        self._first_stop = min((one.order for one in outside), default=inf)

    def _ends_the_clearing_up(self, exit: Sighting) -> bool:
        """Launchers end with SIGKILL whatever is left, and srun and the shell give no time."""
        killed = exit.facts.get("words") == "Killed"
        after_timeout = exit.signature.name == "shell-exit" and exit.order > self._first_timeout
        return killed and (after_timeout or exit.order > self._first_stop)

    def include(self, failure: Sighting) -> bool:
        if failure.signature.error_class == "hardware":
            return False
        if failure.time is not None and failure.time > self._too_late:
            return True
        if failure.weight is Weight.EXIT and self._ends_the_clearing_up(failure):
            return True
        complaint = self._first_complaint.get(failure.process)
        if complaint is None or failure.signature.shared:
            return False
        if complaint.time is not None and failure.time is not None:
            return complaint.time + _SECONDS_OF_SKEW < failure.time
        if failure.signature.continues and 0 < failure.line_number - complaint.line_number < 5:
            return not complaint.signature.continues or complaint.is_timeout
        # A process that went on to wait for others has survived an error that was not surely its last.
        return complaint.order < failure.order or not (failure.fatal or failure.weight is Weight.CAUSE)


def _worth_without_a_culprit(trouble: Sighting) -> tuple[bool, bool, Weight]:
    return not trouble.is_of_victim, trouble.signature.vague, trouble.weight


def _at_fault(cause: Sighting, alike: Sequence[Sighting], errors: Sequence[Sighting]) -> list[int]:
    if "culprit" in cause.facts:
        named = {int(rank) for rank in cause.facts["culprit"].split(",")}
        return sorted(named - {one.rank for one in errors if one.is_of_victim and one.kind != cause.kind})
    if cause.is_of_victim or cause.signature.shared or cause.weight is Weight.OUTSIDE or cause.rank is None:
        return []
    victims = {one.rank for one in errors if one.is_of_victim}
    same = (one.rank for one in alike if cause.weight is not Weight.EXIT and one.rank not in victims)
    return sorted({cause.rank, *(rank for rank in same if rank is not None)})


def _grouped(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    groups = defaultdict(list)
    for one in sightings:
        groups[one.kind].append(one)
    return list(groups.values())
