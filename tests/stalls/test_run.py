"""What `rallypoint run` says and does about a stall."""

import subprocess
from pathlib import Path

import pytest

import rallypoint_hook
from support.forked_jobs import PROGRAMS, marked_line
from support.jobs import PATIENCE, PYTHON, base_environment
from support.processes import RALLYPOINT

FAULTS = PROGRAMS / "faults.py"
OWN_PIDS = ("unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc")


@pytest.mark.parametrize(
    ("flags", "launcher", "case", "mark", "node"),
    [
        (["--nodes", "3"], [*OWN_PIDS, PYTHON], "blocked_with_gil", "blocked_with_gil", 2),
        pytest.param(
            ["--nodes", "2", "--procs-per-node", "2", "--shards", "2"],
            ["torchrun"],
            "prefetching",
            "nap",
            1,
            marks=pytest.mark.full,
        ),
    ],
    ids=["in PID namespaces", "shards and torchrun"],
)
def test_it_names_the_rank_and_the_timeout_ends_the_job(flags, launcher, case, mark, node):
    command = [RALLYPOINT, "run", *flags, "--stall-timeout", "12", "--", *launcher, FAULTS, case]
    ended = subprocess.run(command, capture_output=True, text=True, env=base_environment(), timeout=PATIENCE)
    said = [line for line in ended.stderr.splitlines() if line.startswith("rallypoint: ")]
    stalls = [line for line in said if "faults.py" in line]
    # The rank's stack may come after the first line.
    placed = [line for line in stalls if ", at faults.py" in line]
    assert (ended.returncode, len(placed)) == (1, 2) and stalls[-2:] == placed, ended.stderr
    assert all(line.startswith(f"rallypoint: waiting for rank 2 (node {node}) for ") for line in stalls)
    for line in placed:
        assert f", at faults.py:{marked_line(FAULTS, mark)} in {mark}; " in line
    assert said[-1].endswith("(Stalled, and --stall-timeout is 12 s)")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [(["0"], "above 0"), (["nan"], "above 0"), (["5", "--connect", "Environment"], "needs --connect Hook")],
)
def test_a_timeout_that_cannot_work_is_refused(flags, complaint):
    command = [RALLYPOINT, "run", "--stall-timeout", *flags, "--", "true"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 2 and complaint in ended.stderr


@pytest.mark.parametrize("_", ["this Python", pytest.param("others", marks=pytest.mark.old_torch)])
def test_calls_loops_and_branches_are_read_from_bytecode(_):
    environment = {**base_environment(), "PYTHONPATH": str(Path(rallypoint_hook.__file__).parents[1])}
    subprocess.run([PYTHON, PROGRAMS / "bytecode.py"], env=environment, check=True)
