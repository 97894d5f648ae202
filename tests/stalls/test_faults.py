"""Each kind of stall, in a real Gloo job. The selected jobs run at once, since they mostly stand still."""

import psutil
import pytest

from rallypoint_contracts.stalls import StallKind, describe
from support.forked_jobs import PROGRAMS, Forker, kill_tree, marked_line

FAULTS = PROGRAMS / "faults.py"
# The kind, and the mark of the culprit's line.
NAMED = {
    "asleep": (StallKind.BEHIND, "nap"),
    "looping": (StallKind.BEHIND, "looping"),
    "saving": (StallKind.BEHIND, "saving"),
    "loader": (StallKind.BEHIND, "loader"),
    "stopped": (StallKind.SILENT, None),
    "busy_with_gil": (StallKind.SILENT, "busy_with_gil"),
    "blocked_with_gil": (StallKind.SILENT, "blocked_with_gil"),
    "stopped_in_mesh": (StallKind.SILENT, None),
    "mesh": (StallKind.BEHIND, "nap"),
    "pipeline": (StallKind.BEHIND, "nap"),
    "ring": (StallKind.BEHIND, "nap"),
    "uneven_traffic": (StallKind.BEHIND, "nap"),
    "prefetching": (StallKind.BEHIND, "nap"),
    "second_init": (StallKind.BEHIND, "nap"),
    "batch_short": (StallKind.BEHIND, "nap"),
    "extra_batch": (StallKind.MISMATCH, "backward"),
    "extra_batch_then_work": (StallKind.EXTRA, "backward"),
    "different": (StallKind.MISMATCH, "different"),
    "skipped": (StallKind.MISMATCH, "skipped"),
    "skipped_in_row": (StallKind.ORDER, "skipped_in_row"),
    "opposite_orders": (StallKind.ORDER, "opposite_orders"),
}
UNNAMED = {"all_receive": StallKind.CYCLE, "halves": StallKind.SPLIT, "unwatched": StallKind.UNSEEN}
ON_EVERY_RELEASE = ("asleep", "loader", "busy_with_gil", "ring", "uneven_traffic", "extra_batch", "different")


@pytest.fixture(scope="module")
def last_test_of(request):
    items = [item for item in request.session.items if item.module is request.module]
    return {item.callspec.params["case"]: item for item in items}


@pytest.fixture(scope="module")
def jobs(last_test_of):
    cases = last_test_of | dict.fromkeys(["even"] if "slow" in last_test_of else [])
    with Forker() as forker:
        jobs = {case: forker.job() for case in cases}
        for case, job in jobs.items():
            job.start([FAULTS, case], variables={1: {"RALLYPOINT_WATCH": "0"}} if case == "unwatched" else {})
        yield jobs


@pytest.fixture
def job(request, jobs, last_test_of, case):
    yield jobs[case]
    if request.node is last_test_of[case]:
        jobs[case].kill()


def check_named(job, case):
    kind, mark = NAMED[case]

    def told(report):
        culprit = report.stall and report.stall.culprit
        assert culprit is None or culprit.rank == 2
        # On a busy machine a rank may be seen on its way to the fault.
        at = culprit and (culprit.loader or culprit.at)
        there = (at and at.line) == (mark and marked_line(FAULTS, mark))
        return culprit and report.stall.kind == kind and there and report.stall

    stall = job.await_report(told)
    assert (stall.culprit.node, stall.others) == ("node-2", "")
    assert describe(stall).startswith("waiting for rank 2 for ")
    assert (
        f"faults.py:{marked_line(FAULTS, mark)}" in describe(stall) if mark else "stopped" in describe(stall)
    )
    assert "finished" not in job.log()


@pytest.mark.parametrize("case", NAMED)
def test_the_culprit_is_named_with_its_line(job, case):
    check_named(job, case)


@pytest.mark.old_torch
@pytest.mark.parametrize("case", ON_EVERY_RELEASE)
def test_other_releases_name_it_too(job, case):
    check_named(job, case)


@pytest.mark.parametrize("case", UNNAMED)
def test_nobody_is_named_where_the_evidence_does_not_single_one_out(job, case):
    stall = job.await_report(
        lambda report: report.stall and report.stall.kind == UNNAMED[case] and report.stall
    )
    assert stall.culprit is None
    assert "no rank can be named" in describe(stall)


@pytest.mark.parametrize("case", ["all_asleep"])
def test_there_is_no_stall_while_nobody_waits(job):
    report = job.await_report(lambda report: (report.seconds_since_progress or 0) > 15 and report)
    assert (report.watched, report.stall) == (4, None)


@pytest.mark.parametrize("case", ["asleep_with_gil"])
def test_no_signal_cuts_short_a_sleep_that_holds_the_gil(job):
    stall = job.await_report(lambda report: report.stall and report.stall.seconds > 12 and report.stall)
    assert (stall.culprit.rank, stall.culprit.silence) == (2, "unknown")
    assert job.ranks[2].status() == psutil.STATUS_SLEEPING and "finished" not in job.log()


@pytest.mark.parametrize("case", ["paused"])
def test_a_verdict_outlives_its_sidecar_and_clears_when_the_job_moves(job):
    before = job.await_report(lambda report: report.stall and report.stall.culprit and report.stall)
    kill_tree(job.sidecar)
    job.start_sidecar()
    after = job.await_report(lambda report: report.stall and report.stall.culprit and report.stall)
    assert after.culprit.rank == 2 and after.seconds > before.seconds
    (job.folder / "go").touch()
    job.await_report(lambda report: not report.stall and report.collective_rate > 1)


@pytest.mark.parametrize("case", ["slow"])
def test_a_rank_that_is_slower_by_30_percent_is_reported_and_none_of_an_even_job(job, jobs):
    jobs["even"].await_report(lambda report: report.watched == 4 and report.collective_rate)
    found = []

    def seen_often(report):
        even = jobs["even"].report()
        assert even.straggler is None
        if report.straggler and report not in found:
            found.append(report)
        return len(found) >= 5

    job.await_report(seen_often)
    assert {(report.straggler.rank, report.straggler.node) for report in found} == {(2, "node-2")}
    assert 0.07 < found[-1].straggler.others_wait < 0.4
    assert describe(found[-1].straggler).startswith("rank 2 is slow: ")
