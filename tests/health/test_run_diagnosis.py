"""Each cause, provoked under `rallypoint run` with real PyTorch."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from support.jobs import base_environment
from support.processes import RALLYPOINT, wait_until

MISHAP = Path(__file__).with_name("mishap.py")


@contextmanager
def running(folder, mishap, *flags, nodes=2, launcher=(), culprit=1):
    command = [
        RALLYPOINT,
        "run",
        "--nodes",
        str(nodes),
        *flags,
        "--",
        sys.executable,
        *launcher,
        MISHAP,
        mishap,
    ]
    with (folder / "log").open("wb") as log:
        job = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, "CULPRIT": str(culprit)})
    try:
        yield job
    finally:
        job.terminate()
        job.wait()
        print((folder / "log").read_text())


def said(folder):
    return [line for line in (folder / "log").read_text().splitlines() if line.startswith("rallypoint: ")]


def ended(folder, *arguments, **options):
    """The exit code and the last word."""
    with running(folder, *arguments, **options) as job:
        return job.wait(120), said(folder)[-1]


def explained(folder):
    return subprocess.check_output([RALLYPOINT, "explain", folder / "log"], text=True).partition("\n\n")[0]


def test_the_rendezvous_timeout_names_the_rank_that_never_reached_init(tmp_path):
    assert ended(tmp_path, "asleep", "--rendezvous-timeout", "1") == (
        1,
        "rallypoint: waiting for rank 1: node 1 started but has not reached init",
    )
    assert "without rank 1" in explained(tmp_path)


def test_a_rank_that_gives_up_waiting_is_not_blamed(tmp_path):
    code, verdict = ended(tmp_path, "impatient")
    assert (code, "waiting for rank 1" in verdict) == (1, True)
    assert "without rank 1" in explained(tmp_path)


@pytest.mark.parametrize(
    ("flags", "node", "words"),
    [
        ((), "node-0", "rallypoint: sidecar 0 does not answer"),
        pytest.param(
            ("--shards", "1"),
            "node-1",
            "rallypoint: waiting for rank 1: node 1 cannot reach the store (its sidecar does not answer)",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_frozen_sidecar_is_named(tmp_path, flags, node, words):
    with running(tmp_path, "asleep", *flags) as job:
        wait_until(lambda: said(tmp_path), "rank 0 waits", 120)
        [sidecar] = [child for child in psutil.Process(job.pid).children() if node in child.cmdline()]
        sidecar.suspend()
        wait_until(lambda: words in said(tmp_path), "the sidecar is named", 90)


def test_a_missing_launcher_is_named_even_if_it_would_host_the_rendezvous():
    script = f'[ $NODE_RANK = 0 ] && exec python -c "import time; time.sleep(3600)"; exec torchrun {MISHAP}'
    flags = ["--nodes", "2", "--procs-per-node", "4", "--rendezvous-timeout", "1"]
    done = subprocess.run(
        [RALLYPOINT, "run", *flags, "sh", "-c", script],
        env=base_environment(),
        capture_output=True,
        text=True,
    )
    assert "rallypoint: waiting for ranks 0-3: node 0 started but has not reached init\n" in done.stderr


def test_a_crash_before_init(tmp_path):
    told = "rank 1 in node 1 crashed (exit code 1: FileNotFoundError: no such dataset) at mishap.py:23"
    assert ended(tmp_path, "early-crash") == (1, f"rallypoint: {told}")


@pytest.mark.parametrize(
    ("mishap", "words"),
    [("duplicate", "duplicate rank 0"), ("world", "disagree on the world size"), ("range", "out of range")],
)
def test_bad_membership_is_found_without_a_timeout(tmp_path, mishap, words):
    code, verdict = ended(tmp_path, mishap)
    assert (code, words in verdict) == (1, True)
    assert words in explained(tmp_path)


def test_a_node_without_the_hook_is_named_without_a_timeout(tmp_path):
    code, verdict = ended(tmp_path, "unhooked", culprit=0)
    assert (code, "the hook is not active in node 0" in verdict) == (1, True)
    assert "can never meet" in explained(tmp_path)


@pytest.mark.parametrize(
    ("mishap", "words"),
    [("interface", "GLOO_SOCKET_IFNAME=nowhere0 names an interface"), ("descriptors", "the limit is 256")],
)
def test_trouble_is_found_while_the_rank_still_waits(tmp_path, mishap, words):
    with running(tmp_path, mishap):
        wait_until(lambda: any(words in line for line in said(tmp_path)), words)


def test_a_long_wait_names_key_writer_and_waiter(tmp_path):
    with running(tmp_path, "long-wait"):
        line = wait_until(lambda: [line for line in said(tmp_path) if "vocabulary" in line], "the long wait")[
            0
        ]
    assert line == (
        "rallypoint: rank 0 waits for key /default_pg/0//vocabulary\\x1b[2J, "
        "which rank 1 in node 1 should write"
    )


def test_a_killed_rank_is_blamed_and_not_its_victim(tmp_path):
    assert ended(tmp_path, "killed") == (137, "rallypoint: rank 1 in node 1 crashed (exit code 137, SIGKILL)")


def test_the_peer_behind_an_rpc_end_of_file_is_named(tmp_path):
    code, verdict = ended(tmp_path, "rpc-killed")
    assert (code, verdict) == (137, "rallypoint: rank 1 in node 1 crashed (exit code 137, SIGKILL)")
    assert "eof" in (tmp_path / "log").read_text().lower()


def test_under_torchrun_the_rank_that_raised_is_blamed(tmp_path):
    launcher = ["-m", "torch.distributed.run"]
    code, verdict = ended(tmp_path, "raises", "--procs-per-node", "2", launcher=launcher, culprit=3)
    assert (code, verdict) == (
        1,
        "rallypoint: rank 3 in node 1 crashed (exit code 1: KeyError: 'learning_rate') at mishap.py:52",
    )
    assert "KeyError: 'learning_rate'" in explained(tmp_path)
