"""What ends an attempt although no worker need have failed, and whether the hook is at work."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rallypoint_contracts.status import Cause
from rallypoint_operator.diagnosis.attendance import attendance
from rallypoint_operator.diagnosis.causes import lacks_hook
from rallypoint_operator.diagnosis.failures import failure_record
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import plain

RENDEZVOUS_TIMEOUT = "RendezvousTimeout"
MEMBERSHIP_REASONS = {
    "duplicate": "DuplicateRank",
    "world_size": "WorldSizeMismatch",
    "out_of_range": "RankOutOfRange",
}
# The registrar knows pods only by their names in the roster.
_ON_NODE = re.compile(r"\bon ([\w.-]+-\d+)\b")
# A shell script may run for a while before it starts Python.
STOCK_GRACE_SECONDS = 10.0


@dataclass(frozen=True)
class HookState:
    """`holds` is None while it is too early to tell."""

    holds: bool | None
    reason: str
    message: str


def membership_error(seen: Observation) -> dict[str, Any] | None:
    def with_pod(place: re.Match[str]) -> str:
        return f"in {seen.introduce([place[1]])}" if place[1] in seen.by_node else place[0]

    for error in seen.roster["errors"] if seen.roster else ():
        if reason := MEMBERSHIP_REASONS.get(error["kind"]):
            message = _ON_NODE.sub(with_pod, plain(error["message"], 400))
            return failure_record(seen, reason, message, error["at"], error["node"], error["rank"])
    return None


def split_by_hook(seen: Observation, now: float) -> dict[str, Any] | None:
    """Some ranks wait here while others are known to use PyTorch's own store, so they can never meet.

    That a pod has not loaded the hook is no proof by itself: it may not have started Python yet.
    """
    if seen.held_since is None:
        return None
    unhooked = sorted(seen.nodes_with("stepped_aside") & seen.by_node.keys())
    if not unhooked and seen.nodes_with("stock_client"):
        absent = [
            node for node in attendance(seen).absent if node in seen.by_node and seen.by_node[node].started
        ]
        unhooked = [node for node in absent if lacks_hook(seen, node, now)]
        # One Python of a pod may have the hook while its ranks do not. Give the merely slow time to join.
        if not unhooked and now - seen.held_since > STOCK_GRACE_SECONDS:
            unhooked = absent
    if not unhooked:
        return None
    message = f"the hook is not active in {seen.introduce(unhooked)}, so some ranks can never meet the others"
    return failure_record(seen, Cause.HOOK_NOT_LOADED.value, message, now, unhooked[0])


def timed_out(seen: Observation, status: Mapping[str, Any], at: float) -> dict[str, Any]:
    """Blames the rank that `status` shows as missing, not those that waited for it."""
    record = failure_record(seen, RENDEZVOUS_TIMEOUT, status["message"], at)
    for group in status.get("missing", ())[:1]:
        record["rank"] = int(group["ranks"].partition(",")[0].partition("-")[0])
        record |= group["pods"][0] if group.get("pods") else {}
    return record


def given_up(seen: Observation, previous: Mapping[str, Any]) -> dict[str, Any] | None:
    """A rank's own timeout ended its wait. The last status still shows whom it was waiting for."""
    for error in seen.roster["errors"] if seen.roster else ():
        exits = [worker.failure.at for worker in seen.workers if worker.failure]
        if error["kind"] == "timeout" and exits and error["at"] <= min(exits):
            watched = previous.get("missing") and previous.get("ranks", {}).get("joined")
            return timed_out(
                seen, previous if watched else {"message": plain(error["message"], 400)}, error["at"]
            )
    return None


def hook_condition(seen: Observation, now: float) -> HookState:
    if not seen.uses_hook:
        return HookState(False, "NotUsed", "connect is Environment, so ranks cannot be told apart")
    if seen.roster is None:
        return HookState(None, "Waiting", "the store has not reported yet")
    if seen.hooked:
        if not seen.sealed_join and (split := split_by_hook(seen, now)):
            return HookState(False, "PartlyLoaded", split["message"])
        if seen.held_since and (lacking := [node for node in seen.by_node if lacks_hook(seen, node, now)]):
            return HookState(False, "PartlyLoaded", f"the hook is not loaded in {seen.introduce(lacking)}")
        return HookState(True, "Loaded", "the hook is loaded")
    long_up = [
        w for w in seen.workers if w.succeeded or (w.started and now - w.started > STOCK_GRACE_SECONDS)
    ]
    if seen.nodes and len(long_up) >= seen.nodes:
        message = f"no {seen.noun} has loaded the hook, so the job runs on PyTorch's own store"
        return HookState(False, "NotLoaded", message)
    return HookState(None, "Waiting", "no Python has started yet")
