"""A sidecar hears of one process on several connections, in no fixed order."""

import itertools

from rallypoint_contracts.lines import ExitLine, ReapedLine
from rallypoint_sidecar.gateway.partings import Partings
from rallypoint_sidecar.gateway.tickets import Process

AGENT = Process("agent", "node", "agent", 1)


class Sent:
    def __init__(self):
        self.by_rank = {}

    def send_merged(self, key, event, items, linger):
        self.by_rank |= {one.get("rank"): one for one in items}


def joined(*pids):
    sent, processes = Sent(), [Process(f"t{rank}", "node", f"t{rank}", pid) for rank, pid in enumerate(pids)]
    partings = Partings(sent)
    for rank, process in enumerate(processes):
        partings.joins(process, rank, len(pids))
    return partings, processes, sent.by_rank


def after_any_order(*steps):
    """The ending of a rank whose launcher ends it with SIGTERM, after these lines."""
    for order in itertools.permutations(steps):
        partings, (rank,), endings = joined(7)
        for line in order:
            partings.hear(rank if isinstance(line, ExitLine) else AGENT, line)
        partings.ended(rank)
        partings.hear(AGENT, ReapedLine(child=7, rank=0, code=143))
        yield endings[0]


def test_a_rank_that_raised_before_it_was_stopped_keeps_its_exception():
    for ending in after_any_order(ExitLine(detail="KeyError: 1", at=10), ReapedLine(child=7, rank=0, at=11)):
        assert (ending["text"], ending["code"], ending.get("excuse")) == ("KeyError: 1", 1, None)


def test_what_a_rank_raises_on_being_stopped_is_no_failure():
    partings, (rank,), endings = joined(7)
    partings.hear(AGENT, ReapedLine(child=7, rank=0, at=11))
    partings.hear(rank, ExitLine(detail="RuntimeError: got SIGTERM", at=12))
    assert endings[0]["excuse"] == "stopped"


def test_a_call_of_exit_that_was_caught_is_forgotten():
    partings, (rank,), endings = joined(7)
    partings.hear(rank, ExitLine(stage="exiting", code=2, at=10))
    partings.ended(rank)
    assert (endings[0]["how"], "code" in endings[0]) == ("vanished", False)


def test_a_death_has_the_time_of_its_words_however_late_they_are_read():
    partings, (rank,), _ = joined(7)
    partings.hear(rank, ExitLine(detail="KeyError: 1", at=10))
    assert rank.last_words == (10, "raised", "KeyError: 1")


def test_two_containers_ranks_with_one_pid_stay_apart():
    partings, (first, _), endings = joined(7, 7)
    partings.hear(first, ExitLine(detail="KeyError: 1", at=10))
    partings.hear(AGENT, ReapedLine(child=7, rank=0, code=1))
    assert (list(endings), endings[0]["code"]) == ([0], 1)


def test_a_shells_exit_is_that_of_the_rank_below_it():
    partings, _, endings = joined(7, 8)
    partings.hear(AGENT, ReapedLine(child=99, rank=1, code=139))
    assert (endings[1]["pid"], endings[1]["code"]) == (8, 139)
