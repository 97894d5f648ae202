"""Puts findings into words. Nothing here decides who is at fault."""

import re
import signal
from collections import Counter
from collections.abc import Sequence

from rallypoint_contracts import disputes
from rallypoint_contracts.endings import ProcessEnd
from rallypoint_contracts.ranges import node_names
from rallypoint_contracts.roster import Finding, LongWait, MembershipError, NodeSet
from rallypoint_contracts.status import Cause, MissingGroup
from rallypoint_operator.diagnosis.causes import PODS_LISTED
from rallypoint_operator.diagnosis.findings import (
    Absentees,
    Attendance,
    Awaited,
    AwaitedName,
    Awaiting,
    Evidence,
    GroupMember,
    HookFinding,
    HookUse,
    KeyWriter,
    NodeLauncher,
    Silence,
    Suspect,
    Unjoined,
    UnlistedRank,
)
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.text import counted, plain, ranges, ranks_named
from rallypoint_operator.diagnosis.workers import Exit

GROUPS_IN_MESSAGE = 3

_PREDICATES = {
    Cause.OOM_KILLED: "{was} OOMKilled",
    Cause.CRASHED: "crashed",
    Cause.DISRUPTED: "{was} taken away",
    Cause.UNSCHEDULABLE: "{is_} Unschedulable",
    Cause.IMAGE_PULL: "cannot pull the image",
    Cause.CANNOT_START: "cannot start",
    Cause.EXITED: "exited with code 0 without joining",
    Cause.STORE_UNREACHABLE: "cannot reach the store",
    Cause.HOOK_NOT_LOADED: "{has} not loaded the hook",
    Cause.NO_POD: "{is_} not created yet",
    Cause.NOT_SCHEDULED: "{is_} not scheduled yet",
    Cause.STARTING: "{is_} starting",
    Cause.NOT_IN_INIT: "started but {has} not reached init",
}
_SINGULAR, _PLURAL = {"is_": "is", "was": "was", "has": "has"}, {"is_": "are", "was": "were", "has": "have"}
_USUAL_DETAILS = {
    Cause.STORE_UNREACHABLE: "its sidecar is not connected to every shard",
    Cause.HOOK_NOT_LOADED: "Python has not started yet, or it runs with -I, -E, -S or a replaced PYTHONPATH",
}
_HOOK_USES = {
    HookUse.NOT_ASKED_FOR: ("NotUsed", "connect is Environment, so ranks cannot be told apart"),
    HookUse.UNREPORTED: ("Waiting", "the store has not reported yet"),
    HookUse.FORGOTTEN: ("Waiting", "the store has no record of how the job started"),
    HookUse.NO_PYTHON_YET: ("Waiting", "no Python has started yet"),
    HookUse.NOWHERE: ("NotLoaded", "no {noun} has loaded the hook, so the job runs on PyTorch's own store"),
    HookUse.BYPASSED: ("NotLoaded", "the hook has stepped aside, so the job runs on PyTorch's own store"),
    HookUse.SPLIT: (
        "PartlyLoaded",
        "the hook is not active in {who}, so some ranks can never meet the others",
    ),
    HookUse.PARTLY: ("PartlyLoaded", "the hook is not loaded in {who}"),
    HookUse.EVERYWHERE: ("Loaded", "the hook is loaded"),
}
_SILENCES = {
    Silence.OF_SIDECAR: "its sidecar does not answer",
    Silence.OF_STORE: "the store has not reported",
}
_EXCUSES = {
    "peer": "had lost a peer",
    "store": "had lost the store",
    "timeout": "timed out waiting",
    "abort": "ended with SIGABRT, as when NCCL's watchdog gives up waiting",
}
_SIGNAL_NAMES = {128 + number: number.name for number in signal.Signals}
# How a shard of release 0.1.0, whose roster has no `claims`, names a node in a refusal.
_ON_NODE = re.compile(r"\bon ([\w.-]+-\d+)\b")


def hook_reason(hook: HookFinding) -> str:
    return _HOOK_USES[hook.use][0]


def hook_use(seen: Observation, hook: HookFinding) -> str:
    return _HOOK_USES[hook.use][1].format(noun=seen.noun, who=seen.introduce(hook.lacking))


def unjoined(seen: Observation, found: Unjoined) -> str:
    if found.hook:
        problem = seen.store_problem if found.hook.holds is None else None
        return f"running; {_store_not_ready(problem) if problem else hook_use(seen, found.hook)}"
    return "running; the program uses the store without a fixed world, so ranks are not counted"


def all_joined(seen: Observation, world: int) -> str:
    message = f"all {counted(world, 'rank')} joined" if world > 1 else "its one rank joined"
    return f"{message}; {_store_not_ready(seen.store_problem)}" if seen.store_problem else message


def joined_after(world: int, seconds: float) -> str:
    return f"all {world} ranks joined after {seconds:g} s"


def awaiting(seen: Observation, found: Awaiting) -> str:
    message = _whom_and_why(seen, found)
    shown = found.groups[:GROUPS_IN_MESSAGE]
    if seen.store_problem and seen.store_problem not in map(_commonest_detail, shown):
        return f"{_store_not_ready(seen.store_problem)}; {message}"
    return message


def waiting_for(group: MissingGroup) -> str:
    return f"waiting for {_ranks(group['ranks'], group['rankCount'])}: {group['message']}"


def absentees(seen: Observation, group: Absentees, world: int) -> str:
    if group.cause is Cause.NO_SUCH_RANK:
        return f"the program asks for a world of {world}, but the job has only {counted(seen.ranks, 'rank')}"
    if group.provisional and group.cause is Cause.NO_POD:
        return "Kubernetes is still creating the job's pods"
    if Silence.OF_STORE in group.nodes.values():
        return f"{seen.introduce(group.nodes)} started, but {_SILENCES[Silence.OF_STORE]}"
    bound = "at least " if group.provisional and len(group.nodes) == PODS_LISTED else ""
    what = _happened(group.cause, _commonest_detail(group), len(group.nodes))
    return f"{bound}{seen.introduce(group.nodes)} {what}"


def suspect(seen: Observation, first: Suspect) -> str:
    where = seen.introduce([first.node])
    who = where if first.rank is None else f"rank {first.rank} in {where}"
    if first.ended.cause is Cause.EXITED:
        place = f" (it left at {first.place})" if first.place else ""
        return f"{who} exited while other ranks still needed it{place}"
    if first.sidecar_silent:
        return f"{who} lost the store, since {_SILENCES[Silence.OF_SIDECAR]}"
    return f"{who} {_happened(first.ended.cause, _exit_detail(first.ended) or 'killed')}{_at(first.place)}"


def awaited(seen: Observation, found: Awaited) -> str:
    who = f"rank {found.rank} in {seen.introduce([found.node])}"
    return f"{who} kept the other ranks waiting{_at(found.place)} until they timed out"


def only_victims(witness: ProcessEnd) -> str:
    words = f" ({plain(witness['text'])}{_at(plain(witness.get('place', '')))})" if "text" in witness else ""
    what = _EXCUSES.get(witness.get("excuse", ""), "was itself a victim")
    return f"nothing singles a rank out as the cause: the first to fail {what}{words}"


def _at(place: str) -> str:
    return f" at {place}" if place else ""


def refusal(seen: Observation, error: MembershipError) -> str:
    def place(node: str) -> str:
        return f"in {seen.introduce([node])}" if node in seen.by_node else f"on {plain(node)}"

    if "claims" in error:
        return disputes.sentence(error["kind"], error["claims"], place)
    return _ON_NODE.sub(lambda named: place(named[1]), plain(error["message"], 400))


def preflight(seen: Observation, found: Finding) -> str:
    return f"{_nodes(seen, found['nodes'])}: {plain(found['detail'], 400)}"


def silent_sidecars(seen: Observation, nodes: Sequence[str]) -> str:
    return f"{seen.introduce(nodes)}: {_SILENCES[Silence.OF_SIDECAR]}, so its ranks cannot use the store"


def with_warning(message: str, warning: str) -> str:
    return f"{message}; warning: {warning}"


def key_writer(seen: Observation, writer: KeyWriter, world: int) -> str:
    if isinstance(writer, GroupMember):
        return plain(f"member {writer.member} of process group {writer.group}")
    if isinstance(writer, NodeLauncher):
        return plain(f"the launcher of node rank {writer.node_rank}")
    if isinstance(writer, UnlistedRank):
        return "a rank that is not waiting"
    if len(writer.ranks) != 1:
        return f"one of {ranks_named(ranges(writer.ranks))}" if writer.ranks else "a process outside the job"
    return _rank_and_place(seen, writer.ranks[0], world)


def _rank_and_place(seen: Observation, rank: int, world: int) -> str:
    places = seen.declared_places if world == seen.ranks and seen.keeps_declared_order else {}
    nodes = [node for node, ranks in places.items() if rank in ranks]
    return f"rank {rank} in {seen.introduce(nodes)}" if nodes else f"rank {rank}"


def long_wait(seen: Observation, wait: LongWait, key: str, writer: str) -> str:
    ranks = wait["ranks"]["ranges"]
    waiting = ranks_named(ranks) if ranks else _nodes(seen, wait["nodes"])
    verb = "waits" if (wait["ranks"]["count"] or wait["nodes"]["count"]) == 1 else "wait"
    return f"{waiting} {verb} for key {key}, which {writer} should write"


def _store_not_ready(problem: str) -> str:
    return f"the store is not ready ({plain(problem)})"


def _nodes(seen: Observation, written: NodeSet) -> str:
    return seen.introduce(node_names(written), written["count"])


def _ranks(written: str, count: int) -> str:
    return ranks_named(written) if written else counted(count, "rank")


def _whom_and_why(seen: Observation, found: Awaiting) -> str:
    present = found.present
    if not (present.missing or present.untraced):
        return _nobody_missing(seen)
    opening = f"waiting for {_ranks(present.missing, present.expected - present.joined)}"
    causes = _causes(seen, found.groups, present)
    if present.untraced:
        rest = counted(present.untraced, "more rank") if causes else "them"
        causes.append(f"the store's roster is cut short, and does not show the {seen.noun}s of {rest}")
    return f"{opening}: {'; '.join(causes)}" if causes else opening


def _nobody_missing(seen: Observation) -> str:
    if seen.held_join or not seen.held_launch:
        return "no rank is missing, but init is not complete"
    if seen.held_launch["expected"] > seen.nodes:
        return "waiting for more torchrun launchers than the job has nodes: check --nnodes"
    return (
        f"the launchers are waiting, but none hosts the store on port {seen.held_launch['port']}: "
        "check --rdzv-endpoint and is_host, or --node-rank"
    )


def _causes(seen: Observation, groups: Sequence[Absentees], present: Attendance) -> list[str]:
    if len(groups) == 1 and not present.untraced:
        return [absentees(seen, groups[0], present.expected)]
    parts = [
        f"{absentees(seen, group, present.expected)} [{_ranks(ranges(group.ranks), group.rank_count)}]"
        for group in groups[:GROUPS_IN_MESSAGE]
    ]
    if others := sum(group.rank_count for group in groups[GROUPS_IN_MESSAGE:]):
        parts.append(f"{counted(others, 'more rank')} for other reasons")
    return parts


def _happened(cause: Cause, detail: str, count: int = 1) -> str:
    verbs = _SINGULAR if count == 1 else _PLURAL
    return _PREDICATES[cause].format(**verbs) + (f" ({detail})" if detail else "")


def _commonest_detail(group: Absentees) -> str:
    details = Counter(map(_detail, group.nodes.values()))
    return plain(max(details, key=details.__getitem__, default="")) or _USUAL_DETAILS.get(group.cause, "")


def _detail(evidence: Evidence) -> str:
    if isinstance(evidence, str):
        return evidence
    if isinstance(evidence, AwaitedName):
        return "the store's address does not resolve"
    if isinstance(evidence, Silence):
        return _SILENCES[evidence]
    if isinstance(evidence, Exit):
        return _exit_detail(evidence)
    return f"rank {evidence['rank']}: {evidence['detail'] or 'killed'}"


def _exit_detail(ended: Exit) -> str:
    code = "" if ended.code is None else f"exit code {ended.code}"
    if ended.code in _SIGNAL_NAMES:
        code += f", {_SIGNAL_NAMES[ended.code]}"
    crash = ended.sidecar_crash
    words = f"its sidecar had ended with {crash.reason}, code {crash.code}" if crash else ended.last_words
    return plain(": ".join(filter(None, [code, words])))
