"""The coordinator's decisions: a ledger and a sight in, the next ledger out. No I/O and no clock.

prepare --(every old process is gone, and the seats can be filled)--> run --> finish
   ^--------------------(a failure that is worth a restart)------------'
Either may end in quit, and the operator takes over.
"""

from dataclasses import replace

from rallypoint_contracts.restart_policy import judge
from rallypoint_contracts.restarts import (
    ENDINGS_KEPT,
    PREPARE_SECONDS,
    RESTARTS,
    Ending,
    GangPlan,
    Holder,
    Ledger,
    RestartOrder,
    SupervisorReport,
    nodes_of,
)
from rallypoint_contracts.status import RestartCause
from rallypoint_coordinator.blame import ending_of
from rallypoint_coordinator.seating import deal
from rallypoint_coordinator.sight import Sight

# This many failures in a row, each this soon after init, may be the fault of something in the pods.
QUICK_FAILURES, QUICK_SECONDS = 3, 30.0
# If no operator acts on that within this time, the same pods are better than none.
OPERATOR_SECONDS = 30.0
# A slot that is disrupted this often, with no attempt between that ran this long, is at fault itself.
DISRUPTIONS, SETTLED_SECONDS = 3, 900.0
# At the first start, how long a late pod is waited for before a spare steps in, or the gang starts smaller.
LATE_SECONDS, SMALLER_SECONDS = 10.0, 60.0
# A pod that nothing reaches is lost once the other ranks have stood still for this long.
DEAD_NODE_SECONDS = 20.0
# A coordinator that has just started has not heard from every spare yet.
_HEARING_SECONDS = 2.0
# While two shards speak for one pod, the tree leaves out all pods of one of them, for up to this long.
_GAP_SECONDS = RESTARTS.freshness + 2 * RESTARTS.period
_HOSTS_REMEMBERED = 64


def opened(plan: GangPlan, now: float) -> Ledger:
    return Ledger(plan, plan.first_attempt, "prepare", now, plan.tally)


def order_of(ledger: Ledger) -> RestartOrder:
    order = RestartOrder(ledger.plan.first_attempt, ledger.attempt, ledger.step)
    if ledger.step != "run":
        return order
    moved = {seat: holder.slot for seat, holder in ledger.holders.items() if holder.slot != seat}
    return replace(order, nodes=nodes_of(ledger), moved=moved)


def advanced(ledger: Ledger, sight: Sight) -> Ledger:
    if ledger.step == "prepare":
        return _prepared(ledger, sight)
    if ledger.step != "run":
        return ledger
    ledger = replace(ledger, finished=_finished(ledger, sight))
    if len(ledger.finished) == len(ledger.holders):
        return replace(ledger, step="finish", since=sight.now)
    ending = ending_of(ledger, sight) if is_in_trouble(ledger, sight) else None
    return _after(*_with_disruptions_counted(ledger, ending)) if ending else ledger


def is_in_trouble(ledger: Ledger, sight: Sight) -> bool:
    """Silence alone is no trouble: ranks train on without their sidecar, and without the store."""
    if ledger.step != "run":
        return False
    finished = set(_finished(ledger, sight))
    working = [holder for seat, holder in ledger.holders.items() if seat not in finished]
    if any(_has_failed(ledger, sight, holder) for holder in working):
        return True
    unreachable = any(holder.slot in sight.unreachable for holder in working)
    dead_node = unreachable and sight.stalled_for >= DEAD_NODE_SECONDS
    return dead_node or sight.overdue(ledger.plan.rules.stall_timeout) is not None


def _has_failed(ledger: Ledger, sight: Sight, holder: Holder) -> bool:
    if (report := sight.report_of(holder)) is None:
        return sight.is_succeeded(holder)
    crashed = report.attempt == ledger.attempt and bool(report.code)
    return crashed or report.left_at is not None or report.activity == "gone"


def _finished(ledger: Ledger, sight: Sight) -> tuple[str, ...]:
    """The ledger remembers them, since a pod's successor takes the place of its report."""
    known = set(ledger.finished)
    return tuple(
        seat
        for seat, holder in ledger.holders.items()
        if seat in known
        or ((report := sight.report_of(holder)) and report.attempt == ledger.attempt and report.code == 0)
    )


def _with_disruptions_counted(ledger: Ledger, ending: Ending) -> tuple[Ledger, Ending]:
    """A failed probe or a full emptyDir also brings SIGTERM. Unlike a drain, it hits the replacement too."""
    mishap, pod = ending.mishap, ending.failure.get("pod")
    if mishap.cause != RestartCause.DISRUPTION:
        return replace(ledger, disrupted={}), ending
    slot = next(holder.slot for holder in ledger.holders.values() if holder.pod == pod)
    earlier = ledger.disrupted if mishap.healthy_seconds < SETTLED_SECONDS else {}
    times = earlier.get(slot, 0) + 1
    if times >= DISRUPTIONS:
        failure = ending.failure.copy()
        failure["message"] += (
            f"; that makes {times} pods of its index in a row, as with a failing liveness probe,"
            " a full emptyDir or a pod's deadline"
        )
        ending = replace(ending, mishap=replace(mishap, cause=RestartCause.POD_LOST.value), failure=failure)
    return replace(ledger, disrupted=earlier | {slot: times}), ending


def _after(ledger: Ledger, ending: Ending) -> Ledger:
    mishap, now = ending.mishap, ending.ended_at
    ruling = judge(ledger.plan.rules.policy, ledger.tally, mishap)
    ending = replace(ending, tally=ruling.tally, why=ruling.why)
    quick = ledger.quick_failures
    if mishap.healthy_seconds >= QUICK_SECONDS:
        quick = 0
    elif mishap.cause != RestartCause.DISRUPTION:
        quick += 1
    ledger = replace(ledger, since=now, quick_failures=quick, blamed=_with_blame(ledger.blamed, ending))
    if not ruling.restart:
        return replace(ledger, step="quit", last=ending)
    if ledger.plan.recreates and quick >= QUICK_FAILURES:
        why = f"{quick} attempts in a row failed within {QUICK_SECONDS:g} s in the same pods"
        ledger = replace(ledger, fallback=why, quick_failures=0)
    return replace(
        ledger,
        attempt=ledger.attempt + 1,
        step="prepare",
        finished=(),
        tally=ruling.tally,
        not_before=now + ruling.delay,
        endings=(*ledger.endings, ending)[-ENDINGS_KEPT:],
    )


def _with_blame(blamed: dict[str, int], ending: Ending) -> dict[str, int]:
    host = ending.failure.get("node")
    if not host or ending.mishap.cause == RestartCause.DISRUPTION or ending.failure["reason"] == "LostPeer":
        return blamed
    others = [(name, count) for name, count in blamed.items() if name != host]
    return dict([*others, (host, blamed.get(host, 0) + 1)][-_HOSTS_REMEMBERED:])


def _prepared(ledger: Ledger, sight: Sight) -> Ledger:
    lingering = [holder for holder in ledger.holders.values() if not _has_stopped(ledger, sight, holder)]
    for holder in lingering:
        if (report := sight.report_of(holder)) and report.activity == "stuck":
            return _fall_back(ledger, sight, f"a process in pod {holder.pod} does not die of SIGKILL")
    if lingering:
        others = f" and {len(lingering) - 1} more" if lingering[1:] else ""
        return _held_up(ledger, sight, f"the program in pod {lingering[0].pod}{others} to stop")
    if sight.now < ledger.not_before:
        return replace(ledger, waits_for="the back-off to end")
    if ledger.fallback and sight.now < ledger.since + OPERATOR_SECONDS:
        return replace(ledger, waits_for="the operator to make new pods")
    ready = [
        _holder(one)
        for one in sight.reports.values()
        if _is_ready(ledger, one) and sight.silent_since(one.slot) is None
    ]
    holders = deal(ledger.plan, ready, ledger.holders, set(ledger.avoided))
    if holders is None or _is_too_soon(ledger, sight, holders):
        return _held_up(ledger, sight, f"enough pods: {len(ready)} of {_all_nodes(ledger)} are ready")
    return replace(ledger, step="run", since=sight.now, holders=holders, waits_for="", fallback="")


def _holder(report: SupervisorReport) -> Holder:
    return Holder(report.slot, report.pod, report.host, report.address)


def _is_ready(ledger: Ledger, report: SupervisorReport) -> bool:
    return (report.activity, report.ready, report.left_at) == ("idle", ledger.attempt, None)


def _is_briefly_unheard(ledger: Ledger, sight: Sight, holder: Holder) -> bool:
    report, since = sight.report_of(holder), sight.silent_since(holder.slot)
    return bool(report and _is_ready(ledger, report) and since and sight.now - since < _GAP_SECONDS)


def _has_stopped(ledger: Ledger, sight: Sight, holder: Holder) -> bool:
    """Whether no process of the last attempt can be left in this pod."""
    report = sight.report_of(holder)
    if sight.is_succeeded(holder) or holder.slot in sight.unreachable:
        return True
    if report is None:
        return False
    if report.activity == "idle":
        return report.ready == ledger.attempt or report.left_at is not None
    # By the end of its grace period, the kubelet has killed a pod that was told to go.
    killed = report.left_at is not None and sight.now > report.left_at + ledger.plan.grace
    return report.activity == "gone" or (killed and sight.silent_since(holder.slot) is not None)


def _is_too_soon(ledger: Ledger, sight: Sight, holders: dict[str, Holder]) -> bool:
    smaller = len(holders) < _all_nodes(ledger)
    if ledger.holders:
        unheard = any(_is_briefly_unheard(ledger, sight, one) for one in ledger.holders.values())
        unmet = smaller and sight.watched_for < _HEARING_SECONDS
        return unheard or unmet or _lacks_an_idle_pod(ledger, sight, holders)
    stand_ins = any(holder.slot != seat for seat, holder in holders.items())
    return sight.now - ledger.since < (SMALLER_SECONDS if smaller else LATE_SECONDS if stand_ins else 0)


def _lacks_an_idle_pod(ledger: Ledger, sight: Sight, holders: dict[str, Holder]) -> bool:
    """Whether a pod that is about to answer would add a seat, or relieve an avoided host."""
    avoided = set(ledger.avoided)

    def worth(seated: dict[str, Holder]) -> tuple[int, int]:
        return len(seated), sum(holder.host not in avoided for holder in seated.values())

    nodes = _all_nodes(ledger)
    if sight.now - ledger.since >= _GAP_SECONDS or worth(holders) >= (nodes, nodes):
        return False
    idle = [
        _holder(one)
        for one in sight.reports.values()
        if (one.activity, one.left_at) == ("idle", None)
        and sight.now - (sight.silent_since(one.slot) or sight.now) < _GAP_SECONDS
    ]
    return worth(deal(ledger.plan, idle, ledger.holders, avoided) or {}) > worth(holders)


def _all_nodes(ledger: Ledger) -> int:
    return sum(nodes for _, nodes, _ in ledger.plan.roles)


def _held_up(ledger: Ledger, sight: Sight, waits_for: str) -> Ledger:
    """A first start may take as long as the operator lets it."""
    waited = min(sight.now - max(ledger.since, ledger.not_before), sight.watched_for)
    if ledger.holders and waited > PREPARE_SECONDS + ledger.plan.grace:
        return _fall_back(ledger, sight, f"the restart waited {PREPARE_SECONDS:g} s for {waits_for}")
    return replace(ledger, waits_for=waits_for)


def _fall_back(ledger: Ledger, sight: Sight, why: str) -> Ledger:
    return replace(ledger, step="quit", since=sight.now, waits_for="", fallback=why)
