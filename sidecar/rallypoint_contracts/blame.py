"""Tells an attempt's first failure from its victims. Pure, and the same for whoever ends an attempt.

Ask only once a command has failed, or a pod is lost: a program may well recover from what is in `endings`.
"""

import re
import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from operator import itemgetter

from rallypoint_contracts.endings import (
    ABORTED,
    KILLED,
    MAX_NAME,
    MAX_TEXT,
    TERMINATED,
    ProcessEnd,
    is_clean,
    is_own_failure,
)
from rallypoint_contracts.victim_errors import excuse_in, marks_device_fault, marks_live_peer

# Between two nodes' clocks.
_SKEW_SECONDS = 0.05
# By this much a death that left no word may be noticed late. Kubernetes also rounds to the second.
_NOTICE_SECONDS = 2.0
# An exception that is older than this when its command ends was a helper's, which the command survived.
_EXIT_SECONDS = 60.0
# A Python that is PID 1 exits with the bare number of SIGTERM.
_ASKED_TO_STOP = (None, TERMINATED, signal.SIGTERM, 128 + signal.SIGINT)
_WAITED = ("timeout", "abort")
_RAISED = re.compile(r"(\w+(?:Error|Exception|Interrupt))(?::|$)")
_when = itemgetter("at")


@dataclass(frozen=True)
class Blame:
    culprit: ProcessEnd | None
    """None where the evidence singles nobody out."""
    witness: ProcessEnd | None
    """The first victim, if there is one."""

    @property
    def is_final(self) -> bool:
        """If not, word that is still on its way may change it."""
        culprit = self.culprit
        if culprit is None or "rank" not in culprit:
            return culprit is not None and ("text" in culprit or culprit.get("code") != 1)
        # The code 1 may be a launcher's, whose word of the rank's own is still to come.
        borrowed = culprit["how"] == "vanished" and culprit.get("code") == 1 and "text" not in culprit
        return ("code" in culprit and not borrowed) or "watched" in culprit


def first_failure(endings: Iterable[ProcessEnd], exits: Iterable[ProcessEnd] = ()) -> Blame:
    """`exits` has one for each node whose command has ended or whose pod is lost."""
    known = sorted(_with_watchdogs(list(_with_exits(endings, exits))), key=_when)
    victims = [one for one in known if one.get("excuse", "stopped") != "stopped"]
    failed = [one for one in known if is_own_failure(one)]
    # One that went without a word or a code, and that nobody missed, may just have called os._exit(0).
    missed_at = victims[0]["at"] if victims else inf
    if sure := [one for one in failed if one["how"] != "vanished" or "code" in one]:
        failed = sure if sure[0]["at"] <= missed_at else failed
    if not victims:
        return Blame(failed[0] if failed else None, None)
    witness = victims[0]
    with_victims = {one["node"] for one in victims}
    # By the strength of the evidence, and then by time.
    suspects = (
        (one for one in failed if one["at"] <= witness["at"] or _was_only_slow_to_show(one, witness)),
        (one for one in known if _left_too_soon(one, witness)),
        (one for one in failed if one["node"] not in with_victims and _was_noticed_late(one, witness)),
        (one for one in known if _was_awaited(one, witness)),
    )
    return Blame(next((one for kind in suspects for one in kind), None), witness)


def of_death(node: str, rank: int, at: float, how: str, detail: str) -> ProcessEnd:
    """From one of the roster's `deaths`."""
    return with_words({"node": node, "rank": rank, "at": at, "how": how}, detail)


def with_words(ending: ProcessEnd, last_words: str) -> ProcessEnd:
    told = ending.copy()
    if last_words:
        told["text"] = last_words[:MAX_TEXT]
    # Before any other end, a log's last exception is one that was handled.
    if (raised := _RAISED.match(last_words)) and told.get("code", 1) == 1:
        told["exception"] = raised[1][:MAX_NAME]
    if excuse := excuse_in(last_words):
        told.setdefault("excuse", excuse)
    return told


def _was_only_slow_to_show(failure: ProcessEnd, witness: ProcessEnd) -> bool:
    """A failing rank may close its sockets first. But what makes others time out comes long before."""
    if failure["how"] in ("vanished", "exited") and failure.get("code") in _ASKED_TO_STOP:
        return False
    return witness["excuse"] not in _WAITED or failure["at"] <= witness["at"] + _NOTICE_SECONDS


def _left_too_soon(one: ProcessEnd, witness: ProcessEnd) -> bool:
    if not is_clean(one) or "rank" not in one or witness["excuse"] == "store":
        return False
    if "code" in one and marks_live_peer(witness.get("text", "")):
        return False
    return one["at"] <= witness["at"] + (_SKEW_SECONDS if witness["excuse"] == "peer" else 0)


def _was_awaited(one: ProcessEnd, witness: ProcessEnd) -> bool:
    """A stall that was over before the timeout, as for a checkpoint, has nothing to do with it."""
    if one["how"] != "awaited" or witness["excuse"] not in _WAITED:
        return False
    return "watched" not in one or one["at"] <= witness["at"] <= one.get("until", inf) + _NOTICE_SECONDS


def _was_noticed_late(failure: ProcessEnd, witness: ProcessEnd) -> bool:
    return witness["excuse"] == "peer" and failure["at"] <= witness["at"] + _NOTICE_SECONDS


def _with_watchdogs(endings: Sequence[ProcessEnd]) -> Iterator[ProcessEnd]:
    """NCCL's watchdog aborts a rank that waited in vain, and Python never hears of it."""
    uses_nccl = any(one.get("watchdog") for one in endings)
    for one in endings:
        aborted = uses_nccl and one.get("code") == ABORTED and one["how"] != "raised"
        excused = aborted and "excuse" not in one and not marks_device_fault(one.get("text", ""))
        yield {**one, "excuse": "abort"} if excused else one


def _with_exits(endings: Iterable[ProcessEnd], exits: Iterable[ProcessEnd]) -> Iterator[ProcessEnd]:
    by_node = defaultdict(list)
    for one in sorted(endings, key=_when):
        by_node[one["node"]].append(one)
    for whole in exits:
        yield from _on_ended_node(by_node.pop(whole["node"], []), whole)
    yield from (one for living in by_node.values() for one in living if "rank" in one)


def _on_ended_node(processes: Sequence[ProcessEnd], whole: ProcessEnd) -> list[ProcessEnd]:
    """A command's exit is that of one of its ranks, or else a failure of its own."""
    ranks = [one for one in processes if "rank" in one]
    if whole.get("code") == 0:
        return [one if "excuse" in one or one["how"] == "awaited" else {**one, "code": 0} for one in ranks]
    if whole["how"] == "removed":
        return [*ranks, whole]
    if killed := _killed_together(whole, ranks):
        return [*(one for one in ranks if one not in killed), {**whole, "at": killed[0]["at"]}]
    # A launcher's own exception, or that of a rank before its init.
    raised = [
        one
        for one in processes
        if "rank" not in one
        and whole.get("code") == one.get("code", 1)
        and one["at"] > whole["at"] - _EXIT_SECONDS
    ]
    owner = _owner_of(whole, ranks)
    if owner is None:
        return [*ranks, {**whole, **raised[-1]} if raised else whole]
    is_its_shell = raised and owner["how"] == "vanished" and owner.get("code") == 1
    told: ProcessEnd = {**owner, **raised[-1]} if is_its_shell else _explained(owner, whole)
    return [told if one is owner else one for one in ranks]


def _killed_together(whole: ProcessEnd, ranks: Sequence[ProcessEnd]) -> list[ProcessEnd]:
    """The kernel may kill a whole container for memory, and then its ranks go in no telling order."""
    silent = [one for one in ranks if one["how"] == "vanished" and not one.keys() & {"code", "excuse"}]
    together = len(silent) > 1 and silent[1]["at"] < silent[0]["at"] + _NOTICE_SECONDS
    return silent if together and whole.get("code") == KILLED else []


def _owner_of(whole: ProcessEnd, ranks: Sequence[ProcessEnd]) -> ProcessEnd | None:
    code = whole.get("code", 0)
    ended = [one for one in ranks if one.get("excuse") != "stopped" and one["how"] != "awaited"]
    unexplained = [one for one in ended if "code" not in one and one["how"] != "raised"]
    raised = sorted((one for one in ended if one["how"] == "raised"), key=lambda one: "excuse" in one)
    vanished = [one for one in unexplained if one["how"] == "vanished"]
    coded = [one for one in ended if one.get("code")]
    likeliest = [*vanished, *raised, *coded] if code > 128 else [*raised, *coded]
    return next(iter([*likeliest, *unexplained]), None)


def _explained(rank: ProcessEnd, whole: ProcessEnd) -> ProcessEnd:
    """What the rank itself said stands. A launcher's code and last lines are not the rank's."""
    if "code" in rank and (rank["how"] != "vanished" or rank["code"] != ABORTED):
        return rank
    told = rank.copy()
    if "code" in whole:
        stopped_since = rank["how"] == "raised" and whole["code"] == TERMINATED
        told.setdefault("code", 1 if stopped_since else whole["code"])
    return told if rank["how"] == "raised" else with_words(told, whole.get("text", ""))
