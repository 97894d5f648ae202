"""Tells the first failure of an attempt from its victims.

The evidence is the order in which ranks died, what they raised, and how their workers ended. An exception
that only reports a lost peer never outranks anything else.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rallypoint_contracts.roster import Death
from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.causes import exit_detail, happened
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import plain, timestamp
from rallypoint_operator.diagnosis.workers import DELETED, Exit

LOST_PEER = "LostPeer"
_LOST_PEER = re.compile(
    r"Connection (?:closed|reset) by peer|ECONNRESET|ncclRemoteError|collective operation timeout"
    r"|(?:EOF: end of file|eof) \(this error originated|Timed out waiting \d+ms for (?:recv|send)"
    r"|Dist(?:Store|Network)Error|Rendezvous\w+Error|connectFullMesh failed"
)
# Kubernetes tells time to the second, and notes an exit a moment after it happened.
_ROUNDING_SECONDS = 2
_OF_PROCESSES = {LOST_PEER, *Cause}


@dataclass(frozen=True)
class _Suspect:
    node: str
    ended: Exit
    rank: int | None = None

    @property
    def is_victim(self) -> bool:
        return self.ended.cause is Cause.CRASHED and _LOST_PEER.search(self.ended.last_words) is not None


def failure_record(
    seen: Observation, reason: str, message: str, at: float, node: str | None = None, rank: int | None = None
) -> dict[str, Any]:
    record = {"attempt": seen.attempt, "time": timestamp(at), "reason": reason, "message": message}
    return record | (seen.whereabouts(node) if node else {}) | ({} if rank is None else {"rank": rank})


def first_failure(seen: Observation) -> dict[str, Any] | None:
    """None until a worker has failed, since a launcher may restart a rank that died."""
    if not any(worker.failure for worker in seen.workers):
        return None
    deaths = seen.roster["deaths"] if seen.roster else []
    first = min(_suspects(seen, deaths), key=lambda suspect: (suspect.is_victim, suspect.ended.at))
    left = next((one for one in deaths if one["how"] == "exited" and one["at"] <= first.ended.at), None)
    if first.is_victim and left:
        first = _Suspect(left["node"], Exit(left["at"], None, Cause.EXITED), left["rank"])

    rank = first.rank
    if rank is None and len(ranks := seen.places().get(first.node, range(0))) == 1:
        rank = ranks[0]
    who = seen.introduce([first.node]) if rank is None else f"rank {rank} in {seen.introduce([first.node])}"
    reason = LOST_PEER if first.is_victim else first.ended.cause.value
    if first.ended.cause is Cause.EXITED:
        what = "exited while other ranks still needed it"
    else:
        what = happened(first.ended.cause, exit_detail(first.ended) or "killed")
    record = failure_record(seen, reason, f"{who} {what}", first.ended.at, first.node, rank)
    return record | ({} if first.ended.code is None else {"exitCode": first.ended.code})


def _suspects(seen: Observation, deaths: list[Death]) -> Iterator[_Suspect]:
    exits = {worker.roster_name: worker.failure for worker in seen.workers if worker.failure}
    innocent = {worker.roster_name for worker in seen.workers if worker.succeeded and not worker.failure}
    innocent |= _cleared_away(exits, deaths)
    raised = {
        one["node"] for one in deaths if one["how"] == "raised" and not _LOST_PEER.search(one["detail"])
    }
    accounted_for = set(innocent)
    for death in deaths:
        node, ended = death["node"], exits.get(death["node"])
        # An orderly exit is a failure only if nothing else explains its worker's exit code.
        if node in innocent or (death["how"] == "exited" and (ended is None or node in raised)):
            continue
        accounted_for.add(node)
        if ended and ended.cause is Cause.DISRUPTED and death["at"] > ended.at - _ROUNDING_SECONDS:
            yield _Suspect(node, Exit(min(death["at"], ended.at), None, ended.cause, ended.last_words))
            continue
        if ended is None or ended.cause is Cause.DISRUPTED:
            ended = Exit(death["at"], None)
        words = plain(death["detail"]) if death["how"] == "raised" else ended.last_words
        yield _Suspect(node, Exit(death["at"], ended.code, ended.cause, words), death["rank"])
    yield from (_Suspect(node, ended) for node, ended in exits.items() if node not in accounted_for)


def _cleared_away(exits: Mapping[str, Exit], deaths: list[Death]) -> set[str]:
    """The nodes that were only stopped after a worker had failed, as a Job stops its other pods."""
    own_exits = [ended.at for ended in exits.values() if ended.cause is not Cause.DISRUPTED]
    if not own_exits:
        return set()
    failed_at, first_to_die = min(own_exits), min(deaths, key=lambda death: death["at"], default=None)
    stopped = {
        node
        for node, ended in exits.items()
        if ended.cause is Cause.DISRUPTED
        and (ended.at > failed_at or (ended.at == failed_at and ended.last_words == DELETED))
    }
    # A pod's deletion may not have been reported yet, while the death of its ranks has.
    suspect = {one["node"] for one in deaths if one["how"] == "raised" or one["at"] <= failed_at}
    stopped |= {one["node"] for one in deaths} - suspect - exits.keys()
    return stopped - ({first_to_die["node"]} if first_to_die else set())


def better_informed(
    known: Mapping[str, Any] | None, found: Mapping[str, Any] | None, has_roster: bool
) -> Mapping[str, Any] | None:
    """Evidence goes as pods and shards go, so what is on record yields only to more of it."""
    if known is None or found is None or known["attempt"] != found["attempt"]:
        return found or known
    if known["reason"] not in _OF_PROCESSES or found["reason"] == LOST_PEER:
        return known
    if known["reason"] == LOST_PEER:
        return found
    if not has_roster:
        return known
    says_more = found.get("pod") == known.get("pod") and found.keys() >= known.keys() and "exitCode" in found
    return (
        found if says_more or found["reason"] not in _OF_PROCESSES or found["time"] < known["time"] else known
    )
