"""From what ranks say, through pods' boards and the merge, to the judge's verdict. Time is simulated."""

import random

import msgspec
import pytest

from rallypoint.local.stall_news import StallNews
from rallypoint_contracts import wire
from rallypoint_contracts.frames import CodeFrame, RankStack, users_frame
from rallypoint_contracts.motion import Blocked, Lane, Motion, OpenCall, merge_motion
from rallypoint_contracts.stalls import CodeLine, Culprit, ProgressReport, Stall, StallKind, describe
from rallypoint_contracts.watch_lines import BeatLine, RankLine, SightLine, WatcherLine
from rallypoint_hook import watch_frames
from rallypoint_hook.watch_rank import blocked
from rallypoint_sidecar.watching.board import RankBoard
from rallypoint_sidecar.watching.probe import frames_in
from rallypoint_signals.progress.judge import ProgressJudge


def at(line, **flow):
    return (CodeFrame("/work/train.py", line, "main", **flow),)


def waits(line=20, frames=None, **more):
    return SightLine(frames or at(line), blocked=Blocked.YES, pending=True, **more)


class Rank:
    """It moves until it is given a sight, and is silent without a word if that is a RankStack."""

    def __init__(self, lanes):
        self.lanes, self.sight, self.asked = lanes, None, False
        self.issued, self.still, self.share = 0, 0, 0.0

    def ask(self, request):
        self.asked = True

    def examine(self, silent_for, may_signal):
        return self.sight

    def lines(self, chance):
        if isinstance(self.sight, RankStack):
            return
        self.issued, self.still = (self.issued, self.still + 1) if self.sight else (self.issued + 3, 0)
        waited = sum(chance.random() < self.share for _ in range(5))
        yield BeatLine(self.issued, self.still, bool(self.sight and self.sight.blocked), 5, waited)
        if self.asked and self.sight:
            self.asked = False
            yield msgspec.structs.replace(self.sight, still=self.still)


class Gang:
    def __init__(self, size, per_pod=1, lanes_of=None):
        self.ranks = [Rank(lanes_of(rank) if lanes_of else (Lane("all", size, 0),)) for rank in range(size)]
        self.boards = [RankBoard(f"node-{pod}") for pod in range(size // per_pod)]
        self.per_pod, self.judge, self.now, self.chance = per_pod, ProgressJudge(), 0, random.Random(size)
        self.unheard = set()
        for number, rank in enumerate(self.ranks):
            for line in WatcherLine(), RankLine("s1", number, size, rank.lanes):
                self.boards[number // per_pod].hear(rank, line, 0)

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            for number, rank in enumerate(self.ranks):
                for line in rank.lines(self.chance):
                    self.boards[number // self.per_pod].hear(rank, line, self.now)
            boards = [board for pod, board in enumerate(self.boards) if pod not in self.unheard]
            states = [board.read(self.now) for board in boards]
            self.chance.shuffle(states)
            self.sent = wire.encode(merge_motion([merge_motion(states[:1]), merge_motion(states[1:])]))
            self.judge.judge(wire.decode(self.sent, Motion, "it"), self.now)
            for board in boards if self.judge.inquiry else ():
                board.obey(self.judge.inquiry, self.now)
        return self.judge.report

    def halt(self, sights, seconds=14):
        for rank, sight in zip(self.ranks, sights, strict=True):
            rank.sight = sight
        return self.run(seconds).stall


AHEAD, ASLEEP = waits(counts={"all": 8}), SightLine(at(10), counts={"all": 7})
SILENT = RankStack(silence="unknown")


def outcome(stall):
    return stall and (stall.kind, stall.culprit and stall.culprit.rank)


def mesh(size):
    return lambda rank: (
        Lane("all", size, 0),
        Lane(f"row{rank // 8}", 8, 1),
        Lane(f"column{rank % 8}", size // 8, 2),
    )


def test_a_large_job_sends_little_while_it_moves_and_a_chain_of_waits_leads_to_its_culprit():
    size, culprit = 16384, 9001
    gang = Gang(size, 8, mesh(size))
    for number, rank in enumerate(gang.ranks):
        rank.issued = number
    assert gang.run(2) == ProgressReport(size, size, 0, 3.0)
    assert len(gang.sent) < 200 and gang.judge.inquiry is None

    def sight(rank):
        in_its_row = rank // 8 == culprit // 8
        counts = {"all": 1, f"row{rank // 8}": 8 - (rank == culprit), f"column{rank % 8}": 8 - in_its_row}
        return SightLine(at(10), counts=counts) if rank == culprit else waits(20 + in_its_row, counts=counts)

    stall = gang.halt(map(sight, range(size)), seconds=7)
    assert (stall.culprit.rank, stall.culprit.node, stall.waiting) == (culprit, "node-1125", size - 1)


def test_a_stall_is_told_once_it_is_sure_and_clears_with_its_inquiry():
    gang = Gang(3)
    assert gang.halt([AHEAD, AHEAD, ASLEEP], seconds=4) is None
    assert describe(gang.run(3).stall, lambda node: f"pod {node}") == (
        "waiting for rank 2 (pod node-2) for 7 s, at train.py:10 in main; 2 ranks wait at train.py:20 in main"
    )
    assert gang.halt([None] * 3, seconds=1) is None
    gang.run(7)
    assert gang.judge.inquiry is None and b"evidence" not in gang.sent


def test_a_pod_that_goes_unheard_takes_the_name_away_and_ends_nothing():
    gang = Gang(3)
    assert outcome(gang.halt([AHEAD, AHEAD, ASLEEP])) == (StallKind.BEHIND, 2)
    assert gang.judge.report.overdue(10) and not gang.judge.report.overdue(60)
    gang.unheard = {1}
    assert gang.run(1).stall is None
    report = gang.run(3)
    assert (outcome(report.stall), report.stall.others, report.overdue(1)) == (
        (StallKind.UNSEEN, None),
        "1",
        None,
    )


def calling(operation):
    return waits(counts={"all": 8}, calls=(OpenCall("all", 8, operation),))


def in_loop(shared=(), **flow):
    return waits(frames=at(20, loops=(4, *shared), **flow), counts={"all": 8})


def idle_at(line, **flow):
    return SightLine(at(line, **flow), counts={"all": 7})


@pytest.mark.parametrize(
    ("sights", "expected"),
    [
        ([AHEAD, AHEAD, None, ASLEEP], None),
        ([SightLine(at(9), counts={"all": 8}), ASLEEP, ASLEEP], None),
        ([SightLine(at(9), blocked=Blocked.YES, counts={"all": 7}), ASLEEP, ASLEEP], None),
        ([SightLine(at(9), blocked=Blocked.MAYBE, counts={"all": 7}), ASLEEP, SILENT], None),
        ([AHEAD, AHEAD, AHEAD], (StallKind.UNFINISHED, None)),
        ([AHEAD, AHEAD, waits(counts={"all": 7})], (StallKind.UNFINISHED, None)),
        ([AHEAD, SILENT, ASLEEP], (StallKind.BEHIND, 2)),
        ([AHEAD, AHEAD, AHEAD, SILENT, SILENT], (StallKind.UNSEEN, None)),
        ([AHEAD, SILENT, RankStack(silence="stopped")], (StallKind.SILENT, 2)),
        ([AHEAD, SightLine(at(9), blocked=Blocked.MAYBE, counts={"all": 7}), ASLEEP], (StallKind.BEHIND, 2)),
        ([AHEAD, idle_at(5), idle_at(5), idle_at(6)], (StallKind.BEHIND, 3)),
        ([calling("barrier"), calling("all_reduce")], (StallKind.SPLIT, None)),
        ([calling("barrier"), calling("all_reduce"), calling("barrier")], (StallKind.MISMATCH, 1)),
        ([idle_at(30), idle_at(30), in_loop()], (StallKind.EXTRA, 2)),
        ([idle_at(30), in_loop()], (StallKind.BEHIND, 0)),
        ([idle_at(10), idle_at(10), in_loop()], (StallKind.BEHIND, 0)),
        ([idle_at(30), idle_at(30), in_loop(unreachable=(30,))], (StallKind.BEHIND, 0)),
        ([idle_at(30, loops=(2,)), idle_at(30, loops=(2,)), in_loop(shared=[2])], (StallKind.SPLIT, None)),
    ],
    ids=[
        "one rank still moves",
        "the rank that is ahead does not wait",
        "a wait for a future is no wait for a rank",
        "nobody surely waits for the silent one",
        "a link or device fails",
        "the rank that is behind waits too",
        "a victim holds the GIL",
        "several nodes are silent",
        "one is silent and one stopped",
        "one waits for a key and one sleeps",
        "the rarest stack comes first",
        "two ranks differ",
        "one of three differs",
        "the others have left the loop",
        "one of two has left the loop",
        "the others have not reached the loop",
        "the others are in another branch",
        "the others may be an epoch behind",
    ],
)
def test_who_is_named(sights, expected):
    assert outcome(Gang(len(sights)).halt(sights)) == expected


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (ASLEEP, (StallKind.BEHIND, 1)),
        (SILENT, (StallKind.SILENT, 1)),
        (SightLine(at(9), blocked=Blocked.MAYBE, counts={"all": 7}), (StallKind.UNFINISHED, None)),
        (waits(counts={"all": 7}, traffic=((0, 0, 1),)), (StallKind.BEHIND, 0)),
    ],
    ids=["sleeps", "is silent", "may be saving or waiting", "waits for the first"],
)
def test_a_stage_that_has_finished_is_named_only_if_no_other_is_behind(second, expected):
    finished, last = SightLine(at(40), left=True), waits(counts={"all": 7}, traffic=((1, 0, 1),))
    assert outcome(Gang(3).halt([finished, second, last])) == expected


def test_a_cycle_that_either_of_two_could_have_caused_names_neither():
    gang = Gang(4, lanes_of=lambda rank: (Lane("all", 4, 0), *[Lane("pair", 2, 1)] * (rank > 1)))
    last = [waits(counts={"all": 8, "pair": 3}), waits(21, counts={"all": 7, "pair": 4})]
    assert outcome(gang.halt([AHEAD, AHEAD, *last])) == (StallKind.CYCLE, None)


def sampled(shares):
    gang = Gang(len(shares), 8 if len(shares) > 8 else 1)
    for rank, share in zip(gang.ranks, shares, strict=True):
        rank.share = share
    return gang


@pytest.mark.parametrize(("size", "seconds"), [(2, 1500), (4, 1000), (256, 80)])
@pytest.mark.parametrize("share", [0.05, 0.5])
def test_chance_makes_no_straggler(size, seconds, share):
    gang = sampled([share] * size)
    assert not any(gang.run(1).straggler for _ in range(seconds))


@pytest.mark.parametrize("size", [2, 4, 256])
def test_a_slow_rank_is_found_within_a_minute_and_forgotten_once_it_keeps_up(size):
    gang = sampled([0.26] * (size - 1) + [0.03])
    straggler = gang.run(60).straggler
    assert straggler.rank == size - 1 and straggler.others_wait == pytest.approx(0.23, abs=0.08)
    for rank in gang.ranks:
        rank.share = 0.03
    assert gang.run(40).straggler is None


def test_where_all_wait_much_it_takes_longer():
    gang = sampled([0.52, 0.52, 0.36, 0.52])
    assert {found.rank for _ in range(200) if (found := gang.run(1).straggler)} == {2}


def test_neither_one_long_pause_nor_one_idle_rank_makes_a_straggler():
    paused, idle = sampled([0.02] * 4), sampled([0.9, 0.02, 0.02, 0.02])
    for second in range(100):
        for rank in paused.ranks[1:]:
            rank.share = 1 if 40 <= second < 50 else 0.02
        assert (paused.run(1).straggler, idle.run(1).straggler) == (None, None)


@pytest.mark.parametrize(
    ("activity", "pending", "expected"),
    [
        (watch_frames.OWN_WORK, True, Blocked.YES),
        (watch_frames.IDLE, True, Blocked.NO),
        (watch_frames.DEVICE_WAIT, False, Blocked.NO),
        (watch_frames.DEVICE_WAIT, None, Blocked.YES),
        (watch_frames.OWN_WORK, None, Blocked.MAYBE),
    ],
)
def test_with_nccl_a_spinning_thread_waits_if_its_device_does(activity, pending, expected):
    assert blocked(activity, running=True, on_device=True, pending=pending) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["/w/train.py", "/w/data.py", "/v/site-packages/PIL/Image.py", "/usr/lib/python3.9/ssl.py"], 1),
        (
            ["/v/bin/trainer", "/v/site-packages/trainer/loop.py", "/v/site-packages/torch/serialization.py"],
            1,
        ),
        (["<frozen runpy>", "/home/torch/train.py", "/src/pytorch/torch/distributed/utils.py"], 1),
    ],
)
def test_the_line_is_the_innermost_of_the_users_own(files, expected):
    assert users_frame([CodeFrame(file, number, "f") for number, file in enumerate(files)]).line == expected


def test_names_from_the_program_stay_text():
    dump = b'  File "/w/\\xe9\\u8bad.py", line 3 in f\n  File "/w/a.py", line 9 in <module>\n  Fi'
    assert frames_in(dump) == (CodeFrame("/w/a.py", 9, "<module>"), CodeFrame("/w/é训.py", 3, "f"))
    stall = Stall(StallKind.BEHIND, 6, 1, Culprit(0, "n", CodeLine("a\n\x1b[2J{x}\udc80.py", 1, "f")))
    assert describe(stall) == r"waiting for rank 0 for 6 s, at a\n\x1b[2J{x}\udc80.py:1 in f; 1 rank waits"


def test_run_repeats_itself_ever_more_rarely():
    news = StallNews()

    def said(second):
        stall = Stall(StallKind.BEHIND, second, 1, Culprit(0, "node-0", CodeLine("a.py", second, "f")))
        return news.lines(ProgressReport(2, 2, second, stall=stall))

    assert [second for second in range(6, 200) if said(second)] == [6, 30, 60, 120]
    assert news.lines(ProgressReport(2, 1, 200)) == []
    assert news.lines(ProgressReport(2, 2, 0.5)) == ["the job is moving again"]
