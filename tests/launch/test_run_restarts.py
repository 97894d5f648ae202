"""`rallypoint run --max-restarts`, as a user types it."""

import re

import pytest

from support.faults import ROOT, weights_in
from support.processes import wait_until
from support.runs import DAEMON

SAYS = 'echo "attempt $RALLYPOINT_ATTEMPT rank $RANK"'


@pytest.mark.parametrize("store", [(), ("--shards", 2)], ids=["memory", "shards"])
def test_all_nodes_start_again_until_the_restarts_are_used_up(run, tmp_path, store):
    up = tmp_path / "up-$RALLYPOINT_ATTEMPT"
    script = f"{SAYS}; [ $RANK = 0 ] && touch {up} && sleep 600; "
    script += f"{DAEMON}; until [ -e {up} ]; do sleep 0.05; done; exit 7"
    job = run("--nodes", 2, *store, "--max-restarts", 4, "--", "sh", "-c", script)
    assert job.finish() == 7
    expected = [f"[node {rank}] attempt {attempt} rank {rank}" for rank in range(2) for attempt in range(5)]
    assert sorted(job.out.splitlines()) == expected
    told = [line for line in job.err.splitlines() if line.startswith("rallypoint: ")]
    assert all("rank 1 in node 1 crashed (exit code 7)" in line for line in told)
    assert re.findall(r"restarting as attempt (\d)", job.err) == list("1234")
    assert told[-1].endswith("(after 4 restarts)")


def test_without_the_flag_there_is_one_attempt(run):
    job = run("--", "sh", "-c", f"{SAYS}; exit 3")
    assert (job.finish(), job.out) == (3, "[node 0] attempt 0 rank 0\n")


def test_a_signal_ends_the_job_and_restarts_nothing(run):
    script = "trap 'echo saved; exit' TERM; echo up; while :; do sleep 0.05; done"
    job = run("--nodes", 2, "--max-restarts", 3, "--", "sh", "-c", script)
    wait_until(lambda: job.out.count("up") == 2)
    job.process.terminate()
    assert job.finish() == 143
    assert (job.out.count("up"), job.out.count("saved")) == (2, 2)


def test_the_example_resumes_from_its_checkpoint(run, tmp_path):
    example = [ROOT / "examples/resume.py", "--crash-at", 25, tmp_path / "line.pt"]
    job = run("--nodes", 2, "--max-restarts", 1, "--", "python", *example)
    assert job.finish() == 0
    assert re.findall(r"starts at step (\d+)", job.out) == ["0", "0", "20", "20"]
    assert re.search(r"rallypoint: rank 1 .*a rehearsed crash.*; restarting as attempt 1", job.err)
    first, second = weights_in(job.out)
    assert first == second


STALLS_ONCE = """import os, time, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if (os.environ["RALLYPOINT_ATTEMPT"], dist.get_rank()) == ("0", 1):
    time.sleep(600)
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.full
def test_a_stall_that_reaches_its_timeout_restarts(run):
    job = run("--nodes", 2, "--stall-timeout", 6, "--max-restarts", 1, "--", "python", "-c", STALLS_ONCE)
    assert job.finish() == 0
    assert re.search(r"rallypoint: waiting for rank 1 .*; restarting as attempt 1", job.err)
