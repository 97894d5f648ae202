"""Tells the first failure of an attempt from its victims.

The evidence is the order in which ranks died, what they raised, and how their workers ended. An exception
that only reports a lost peer never outranks anything else.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rallypoint_contracts.roster import Death
from rallypoint_contracts.status import Cause, FirstFailure
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.findings import Suspect
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.diagnosis.victim_errors import marks_victim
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
    first = min(_suspects(seen, exits), key=lambda suspect: (suspect.ended.is_victim, suspect.ended.at))
    if first.ended.is_victim:
        first = _left_early(seen.deaths, first.ended.at) or first
    if first.rank is None and len(ranks := seen.places().get(first.node, range(0))) == 1:
        return replace(first, rank=ranks[0])
    return first


def _left_early(deaths: Sequence[Death], before: float) -> Suspect | None:
    left = next((one for one in deaths if one["how"] == "exited" and one["at"] <= before), None)
    return Suspect(left["node"], Exit(left["at"], None, Cause.EXITED), left["rank"]) if left else None


def _suspects(seen: Observation, exits: Mapping[str, Exit]) -> Iterator[Suspect]:
    innocent = {worker.roster_name for worker in seen.workers if worker.succeeded and not worker.failure}
    innocent |= _cleared_away(exits, seen.deaths)
    deaths = [death for death in _failed_ranks(exits, seen.deaths) if death["node"] not in innocent]
    yield from (_with_its_exit(death, exits.get(death["node"])) for death in deaths)
    accounted_for = innocent.union(death["node"] for death in deaths)
    yield from (Suspect(node, ended) for node, ended in exits.items() if node not in accounted_for)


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
