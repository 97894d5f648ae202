"""Writes findings as the fields of a status."""

from collections.abc import Sequence

from rallypoint_contracts.ranges import numbers_in
from rallypoint_contracts.roster import Finding
from rallypoint_contracts.status import (
    Cause,
    DiagnosedStatus,
    FindingSummary,
    FirstFailure,
    MissingGroup,
    RankCounts,
    RestartCause,
    WaitSummary,
)
from rallypoint_operator.diagnosis import wording
from rallypoint_operator.diagnosis.case import Case
from rallypoint_operator.diagnosis.causes import PODS_LISTED
from rallypoint_operator.diagnosis.failures import LOST_PEER
from rallypoint_operator.diagnosis.findings import (
    Absentees,
    AllJoined,
    Awaited,
    AwaitedKey,
    Awaiting,
    Dispersing,
    Failure,
    GaveUp,
    HookFinding,
    HookUse,
    OnlyVictims,
    Overdue,
    Progress,
    RefusedJoin,
    SplitByHook,
    Suspect,
    Unjoined,
)
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import cut, plain, ranges, timestamp

RENDEZVOUS_TIMEOUT = "RendezvousTimeout"
SIDECAR_SILENT = "SidecarSilent"
MEMBERSHIP_REASONS = {
    "duplicate": "DuplicateRank",
    "world_size": "WorldSizeMismatch",
    "out_of_range": "RankOutOfRange",
}


def of_progress(case: Case, progress: Progress) -> DiagnosedStatus:
    seen, earlier = case.seen, case.earlier
    match progress:
        case Unjoined():
            return {"ranks": {"expected": seen.ranks}, "message": wording.unjoined(seen, progress)}
        case AllJoined(world):
            ranks: RankCounts = {"joined": world, "expected": world, "missing": ""}
            return {"ranks": ranks, "message": wording.all_joined(seen, world)}
        case Dispersing():
            missing = earlier.get("missing", [])
            return {"ranks": earlier["ranks"], "missing": missing, "message": earlier["message"]}
        case Awaiting(present, groups):
            return {
                "ranks": {"joined": present.joined, "expected": present.expected, "missing": present.missing},
                "missing": [_of_absentees(seen, group, present.expected) for group in groups],
                "message": wording.awaiting(seen, progress),
            }


def _of_absentees(seen: Observation, group: Absentees, world: int) -> MissingGroup:
    record: MissingGroup = {
        "cause": group.cause.value,
        "ranks": ranges(group.ranks),
        "rankCount": group.rank_count,
        "podCount": len(group.nodes),
        "message": wording.absentees(seen, group, world),
    }
    if group.nodes and not (group.provisional and group.cause is Cause.NO_POD):
        record["pods"] = [seen.whereabouts(node) for node in list(group.nodes)[:PODS_LISTED]]
    return record


def of_preflight(seen: Observation, found: Finding) -> FindingSummary:
    kind = found["kind"].title().replace("_", "")
    return {"kind": kind, "podCount": found["nodes"]["count"], "message": wording.preflight(seen, found)}


def of_silent_sidecars(seen: Observation, nodes: Sequence[str]) -> FindingSummary:
    return {"kind": SIDECAR_SILENT, "podCount": len(nodes), "message": wording.silent_sidecars(seen, nodes)}


def of_wait(seen: Observation, awaited: AwaitedKey, world: int) -> WaitSummary:
    wait = awaited.wait
    key, writer = plain(wait["key"], 160), wording.key_writer(seen, awaited.writer, world)
    return {
        "key": key,
        "since": timestamp(wait["since"]),
        "waiting": cut(wait["ranks"]["ranges"]),
        "writer": writer,
        "message": wording.long_wait(seen, wait, key, writer),
    }


def of_failure(case: Case, failure: Failure, status: DiagnosedStatus) -> FirstFailure:
    """`status` shows who is missing now."""
    seen = case.seen
    match failure:
        case RefusedJoin(error):
            reason, message = MEMBERSHIP_REASONS[error["kind"]], wording.refusal(seen, error)
            return _record(seen, reason, message, error["at"], error["node"]) | {"rank": error["rank"]}
        case SplitByHook(unhooked):
            message = wording.hook_use(seen, HookFinding(HookUse.SPLIT, unhooked))
            return _record(seen, Cause.HOOK_NOT_LOADED.value, message, case.now, unhooked[0])
        case Overdue():
            return _timed_out(case, status, case.now)
        case GaveUp(error):
            # The last status still shows whom the rank was waiting for.
            watched = case.earlier.get("missing") and case.earlier["ranks"].get("joined")
            shown = case.earlier if watched else DiagnosedStatus(message=plain(error["message"], 400))
            return _timed_out(case, shown, error["at"])
        case Suspect():
            return _of_suspect(seen, failure)
        case Awaited(node, rank, witness, place):
            record = _record(
                seen, RestartCause.STALLED.value, wording.awaited(seen, failure), witness["at"], node
            )
            return {**record, "rank": rank, "location": place} if place else {**record, "rank": rank}
        case OnlyVictims(witness):
            return _record(seen, LOST_PEER, wording.only_victims(witness), witness["at"])


def _record(seen: Observation, reason: str, message: str, at: float, node: str | None = None) -> FirstFailure:
    record = FirstFailure(attempt=seen.attempt, time=timestamp(at), reason=reason, message=message)
    return {**record, **seen.whereabouts(node)} if node else record


def _timed_out(case: Case, status: DiagnosedStatus, at: float) -> FirstFailure:
    """Blames the rank that `status` shows as missing, not those that waited for it."""
    record = _record(case.seen, RENDEZVOUS_TIMEOUT, status["message"], at)
    for group in status.get("missing", [])[:1]:
        # Of ranks that were dealt out in an unknown order, the first need not be the first pod's.
        if group["ranks"] and (group["podCount"] <= 1 or not case.present.shares):
            record["rank"] = next(numbers_in(group["ranks"]))
        if pods := group.get("pods"):
            record = {**record, **pods[0]}
    return record


def _of_suspect(seen: Observation, first: Suspect) -> FirstFailure:
    record = _record(seen, first.ended.cause.value, wording.suspect(seen, first), first.ended.at, first.node)
    if first.rank is not None:
        record["rank"] = first.rank
    if first.ended.code is not None:
        record["exitCode"] = first.ended.code
    if first.exception:
        record["exception"], record["detail"] = first.exception, first.ended.last_words
    if first.place:
        record["location"] = first.place
    return record
