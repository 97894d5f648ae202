"""Puts what the hooks saw together with how the workers ended, and has `blame.py` pick the first failure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rallypoint_contracts.blame import first_failure, with_words
from rallypoint_contracts.endings import KILLED, ProcessEnd, is_clean
from rallypoint_contracts.roster import MAX_ITEMS
from rallypoint_contracts.status import Cause, FirstFailure
from rallypoint_contracts.victim_errors import marks_lost_store
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.findings import Awaited, Failure, OnlyVictims, Suspect
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import EXCEPTION_LINE, epoch, plain
from rallypoint_operator.diagnosis.workers import Exit

LOST_PEER = "LostPeer"
# Kubernetes tells time to the second, and notes an exit a moment after it happened.
_ROUNDING_SECONDS = 2
_OF_PROCESSES = {LOST_PEER, *Cause}


def first_to_fail(case: Case) -> Suspect | Awaited | OnlyVictims | None:
    """None until a worker has failed, since a launcher may restart a rank that died."""
    seen = case.seen
    exits = {worker.roster_name: worker.failure for worker in seen.workers if worker.failure}
    if not exits:
        return None
    of_ranks = [one for one in seen.endings if "rank" in one and one["how"] != "awaited"]
    cleared = _cleared_away(exits, [one for one in of_ranks if not is_clean(one)])
    endings = [one for one in seen.endings if _counts(one, exits.get(one["node"]), cleared, case.now)]
    endings = [_unless_orphaned(one, exits.get(one["node"])) for one in endings]
    wholes = [_of_worker(seen, node, exits[node], of_ranks) for node in exits if node not in cleared]
    blame = first_failure(endings, [*wholes, *_successes(seen)])
    if blame.culprit is None:
        return OnlyVictims(blame.witness or min(wholes, key=lambda one: one["at"]))
    if blame.culprit["how"] == "awaited" and blame.witness:
        place = plain(blame.culprit.get("place", ""), 120)
        return Awaited(blame.culprit["node"], blame.culprit["rank"], blame.witness, place)
    return _suspect(seen, blame.culprit, exits.get(blame.culprit["node"]), blame.is_final)


def is_settled(failure: Failure | None) -> bool:
    return failure.is_final if isinstance(failure, Suspect) else not isinstance(failure, OnlyVictims)


def _counts(ending: ProcessEnd, ended: Exit | None, cleared: set[str], now: float) -> bool:
    """Not if it comes of its pod's being taken away."""
    if ending["how"] == "awaited":
        # The last rank not to have given up may be just about to.
        return "watched" in ending or now >= ending["at"] + _ROUNDING_SECONDS
    return not (_came_of_removal(ending, ended) or (ending["node"] in cleared and not is_clean(ending)))


def _unless_orphaned(ending: ProcessEnd, ended: Exit | None) -> ProcessEnd:
    """Having lost the store is no excuse in the pod whose own sidecar had crashed."""
    told = ending.copy()
    if ended and ended.sidecar_crash and told.get("excuse") == "store":
        del told["excuse"]
    return told


def _came_of_removal(ending: ProcessEnd, ended: Exit | None) -> bool:
    return (
        ended is not None and ended.cause is Cause.DISRUPTED and ending["at"] > ended.at - _ROUNDING_SECONDS
    )


def _successes(seen: Observation) -> Iterator[ProcessEnd]:
    for worker in seen.workers:
        if worker.succeeded and not worker.failure and worker.roster_name in seen.parted:
            yield {"node": worker.roster_name, "at": 0, "how": "exited", "code": 0}


def _of_worker(seen: Observation, node: str, ended: Exit, of_ranks: Sequence[ProcessEnd]) -> ProcessEnd:
    own = [one for one in of_ranks if one["node"] == node]
    if ended.cause is Cause.DISRUPTED:
        at = min([ended.at, *(one["at"] for one in own if _came_of_removal(one, ended))])
        return {"node": node, "at": at, "how": "removed"}
    whole = ProcessEnd(node=node, at=ended.at, how="exited", code=ended.code or KILLED)  # OOMKilled may be 0
    whole = with_words(whole, ended.last_words)
    if ended.cause is not Cause.CRASHED or _lost_its_sidecar(seen, node, ended):
        whole.pop("excuse", None)
    elif not own and _ending_was_cut(ended, of_ranks):
        whole.setdefault("excuse", "stopped")
    return whole


def _lost_its_sidecar(seen: Observation, node: str, ended: Exit) -> bool:
    return bool(ended.sidecar_crash) or _is_behind_silent_sidecar(seen, node, ended)


def _is_behind_silent_sidecar(seen: Observation, node: str, ended: Exit) -> bool:
    """It ended as Python does after an exception, and no other exception is on record."""
    if node not in seen.silent_sidecars or node in seen.parted:
        return False
    words = ended.last_words
    own_error = EXCEPTION_LINE.search(words) and not marks_lost_store(words)
    return ended.cause is Cause.CRASHED and ended.code == 1 and not (own_error or ended.sidecar_crash)


def _ending_was_cut(ended: Exit, of_ranks: Sequence[ProcessEnd]) -> bool:
    """The roster keeps only the first endings. That it lacks a later one proves nothing."""
    times = [one["at"] for one in of_ranks if not is_clean(one)]
    unexplained = not EXCEPTION_LINE.search(ended.last_words)
    return len(times) >= MAX_ITEMS and ended.at >= times[MAX_ITEMS - 1] and unexplained


def _suspect(seen: Observation, culprit: ProcessEnd, whole: Exit | None, is_final: bool) -> Suspect:
    node = culprit["node"]
    if whole and culprit["how"] == "removed":
        return Suspect(node, replace(whole, at=culprit["at"], code=None), _only_rank(seen, node))
    crash = whole.sidecar_crash if whole else None
    ended = Exit(culprit["at"], culprit.get("code"), _cause(culprit, whole), plain(culprit.get("text", "")))
    # An exit can overtake what the node's processes said as they ended.
    unheard = "text" not in culprit and node not in seen.parted
    return Suspect(
        node,
        replace(ended, sidecar_crash=crash),
        culprit.get("rank", _only_rank(seen, node)),
        sidecar_silent=whole is not None and _is_behind_silent_sidecar(seen, node, whole),
        exception=plain(culprit.get("exception", ""), 80),
        place=plain(culprit.get("place", ""), 120),
        is_final=(is_final and not unheard)
        or ("rank" not in culprit and not seen.hooks_may_tell_of(node, ended)),
    )


def _cause(culprit: ProcessEnd, whole: Exit | None) -> Cause:
    if is_clean(culprit):
        return Cause.EXITED
    if culprit.get("oom"):
        return Cause.OOM_KILLED
    return whole.cause if whole and whole.cause is not Cause.DISRUPTED else Cause.CRASHED


def _only_rank(seen: Observation, node: str) -> int | None:
    ranks = seen.declared_places.get(node, range(0))
    return ranks[0] if len(ranks) == 1 and seen.keeps_declared_order else None


def _cleared_away(exits: Mapping[str, Exit], endings: Sequence[ProcessEnd]) -> set[str]:
    """The nodes that were only stopped after a worker had failed, as a Job stops its other pods."""
    own_exits = [ended.at for ended in exits.values() if ended.cause is not Cause.DISRUPTED]
    if not own_exits:
        return set()
    failed_at = min(own_exits)
    stopped = {node for node, ended in exits.items() if _taken_away_since(ended, failed_at)}
    # A pod's deletion may not have been reported yet, while the death of its ranks has.
    stopped |= _quietly_gone_since(endings, failed_at) - exits.keys()
    if endings:
        stopped.discard(min(endings, key=lambda one: one["at"])["node"])
    return stopped


def _taken_away_since(ended: Exit, time: float) -> bool:
    return ended.cause is Cause.DISRUPTED and (ended.at > time or (ended.at == time and ended.deleted))


def _quietly_gone_since(endings: Sequence[ProcessEnd], time: float) -> set[str]:
    others = {one["node"] for one in endings if one["how"] == "raised" or one["at"] <= time}
    return {one["node"] for one in endings} - others


def better_informed(
    known: FirstFailure | None, found: FirstFailure | None, seen: Observation
) -> FirstFailure | None:
    """Evidence goes as pods and shards go, so what is on record yields only to more of it."""
    if known is None or found is None or known["attempt"] != found["attempt"]:
        return found or known
    if known["reason"] not in _OF_PROCESSES:
        return known
    if found["reason"] == Cause.DISRUPTED and epoch(found["time"]) > epoch(known["time"]) + _ROUNDING_SECONDS:
        return known
    if known["reason"] == LOST_PEER:
        return known if found["reason"] == LOST_PEER else found
    return found if seen.roster and (_is_reconsidered(known, seen) or _outranks(found, known)) else known


def _is_reconsidered(known: FirstFailure, seen: Observation) -> bool:
    """Its worker's exit is still in view, and so is the word of that worker's ranks, which may come later."""
    workers = (one for one in seen.workers if one.name == known.get("pod") and one.roster_name in seen.parted)
    return any(one.failure and one.failure.cause is not Cause.DISRUPTED for one in workers)


def _outranks(found: FirstFailure, known: FirstFailure) -> bool:
    if found["reason"] == LOST_PEER:
        return False
    says_more = found.get("pod") == known.get("pod") and found.keys() >= known.keys() and "exitCode" in found
    return says_more or found["reason"] not in _OF_PROCESSES or found["time"] < known["time"]
