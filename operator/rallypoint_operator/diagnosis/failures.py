"""Tells the first failure of an attempt from its victims.

The evidence is the order in which ranks died, what they raised, and how their workers ended. An exception
that only reports a lost peer never outranks anything else.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rallypoint_contracts.roster import MAX_ITEMS, Death
from rallypoint_contracts.status import Cause, FirstFailure
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.findings import Suspect
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import EXCEPTION_LINE, plain
from rallypoint_operator.diagnosis.victim_errors import marks_lost_store, marks_victim
from rallypoint_operator.diagnosis.workers import Exit

LOST_PEER = "LostPeer"
# Kubernetes tells time to the second, and notes an exit a moment after it happened.
_ROUNDING_SECONDS = 2
_OF_PROCESSES = {LOST_PEER, *Cause}


def first_to_fail(case: Case) -> Suspect | None:
    """None until a worker has failed, since a launcher may restart a rank that died."""
    seen = case.seen
    exits = {worker.roster_name: worker.failure for worker in seen.workers if worker.failure}
    if not exits:
        return None
    first = min(_suspects(seen, exits), key=lambda one: (*_excuses(seen, one), one.ended.at))
    if any(_excuses(seen, first)):
        first = _left_early(seen.deaths, first.ended.at) or first
    return first if first.rank is not None else replace(first, rank=_only_rank(seen, first.node))


def _only_rank(seen: Observation, node: str) -> int | None:
    ranks = seen.declared_places.get(node, range(0))
    return ranks[0] if len(ranks) == 1 and seen.keeps_declared_order else None


def _excuses(seen: Observation, suspect: Suspect) -> tuple[bool, bool]:
    return _death_was_cut(seen, suspect), suspect.is_victim


def _death_was_cut(seen: Observation, suspect: Suspect) -> bool:
    """The roster keeps only the first exceptions. That it lacks a later one proves nothing."""
    ended = suspect.ended
    if suspect.rank is not None or suspect.sidecar_silent or ended.cause is not Cause.CRASHED:
        return False
    raised = [death["at"] for death in seen.deaths if death["how"] == "raised"]
    unexplained = not (ended.sidecar_crash or EXCEPTION_LINE.search(ended.last_words))
    return len(raised) >= MAX_ITEMS and ended.at >= raised[-1] and unexplained


def _left_early(deaths: Sequence[Death], before: float) -> Suspect | None:
    left = next((one for one in deaths if one["how"] == "exited" and one["at"] <= before), None)
    return Suspect(left["node"], Exit(left["at"], None, Cause.EXITED), left["rank"]) if left else None


def _suspects(seen: Observation, exits: Mapping[str, Exit]) -> Iterator[Suspect]:
    innocent = {worker.roster_name for worker in seen.workers if worker.succeeded and not worker.failure}
    innocent |= _cleared_away(exits, seen.deaths)
    deaths = [death for death in _failed_ranks(exits, seen.deaths) if death["node"] not in innocent]
    yield from (_with_its_exit(death, exits.get(death["node"])) for death in deaths)
    accounted_for = innocent.union(death["node"] for death in deaths)
    yield from (_by_exit_alone(seen, node, exits[node]) for node in exits if node not in accounted_for)


def _by_exit_alone(seen: Observation, node: str, ended: Exit) -> Suspect:
    return Suspect(node, ended, sidecar_silent=node in seen.silent_sidecars and _may_lack_store(ended))


def _may_lack_store(ended: Exit) -> bool:
    """It ended as Python does after an exception, and no other exception is on record."""
    words = ended.last_words
    own_error = EXCEPTION_LINE.search(words) and not marks_lost_store(words)
    return ended.cause is Cause.CRASHED and ended.code == 1 and not (own_error or ended.sidecar_crash)


def _failed_ranks(exits: Mapping[str, Exit], deaths: Sequence[Death]) -> list[Death]:
    """An orderly exit is a failure only if nothing else explains its worker's exit code."""
    raised = {one["node"] for one in deaths if one["how"] == "raised" and not marks_victim(one["detail"])}
    unexplained = exits.keys() - raised
    return [one for one in deaths if one["how"] != "exited" or one["node"] in unexplained]


def _with_its_exit(death: Death, ended: Exit | None) -> Suspect:
    node, at = death["node"], death["at"]
    if ended and ended.cause is Cause.DISRUPTED and at > ended.at - _ROUNDING_SECONDS:
        return Suspect(node, replace(ended, at=min(at, ended.at), code=None))
    if ended is None or ended.cause is Cause.DISRUPTED:
        ended = Exit(at, None)
    if death["how"] == "raised":
        return Suspect(node, Exit(at, ended.code, ended.cause, plain(death["detail"])), death["rank"])
    return Suspect(node, replace(ended, at=at), death["rank"])


def _cleared_away(exits: Mapping[str, Exit], deaths: Sequence[Death]) -> set[str]:
    """The nodes that were only stopped after a worker had failed, as a Job stops its other pods."""
    own_exits = [ended.at for ended in exits.values() if ended.cause is not Cause.DISRUPTED]
    if not own_exits:
        return set()
    failed_at = min(own_exits)
    stopped = {node for node, ended in exits.items() if _taken_away_since(ended, failed_at)}
    # A pod's deletion may not have been reported yet, while the death of its ranks has.
    stopped |= _quietly_gone_since(deaths, failed_at) - exits.keys()
    if deaths:
        stopped.discard(min(deaths, key=lambda death: death["at"])["node"])
    return stopped


def _taken_away_since(ended: Exit, time: float) -> bool:
    return ended.cause is Cause.DISRUPTED and (ended.at > time or (ended.at == time and ended.deleted))


def _quietly_gone_since(deaths: Sequence[Death], time: float) -> set[str]:
    others = {one["node"] for one in deaths if one["how"] == "raised" or one["at"] <= time}
    return {one["node"] for one in deaths} - others


def better_informed(
    known: FirstFailure | None, found: FirstFailure | None, has_roster: bool
) -> FirstFailure | None:
    """Evidence goes as pods and shards go, so what is on record yields only to more of it."""
    if known is None or found is None or known["attempt"] != found["attempt"]:
        return found or known
    if known["reason"] not in _OF_PROCESSES or found["reason"] == LOST_PEER:
        return known
    return found if known["reason"] == LOST_PEER or (has_roster and _outranks(found, known)) else known


def _outranks(found: FirstFailure, known: FirstFailure) -> bool:
    says_more = found.get("pod") == known.get("pod") and found.keys() >= known.keys() and "exitCode" in found
    return says_more or found["reason"] not in _OF_PROCESSES or found["time"] < known["time"]
