"""`rallypoint run`, as a user types it."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import PATIENCE
from support.pods import Pods
from support.processes import RALLYPOINT, wait_until
from support.runs import DAEMON

ROOT = Path(__file__).parents[2]
TRAIN = ROOT / "examples" / "train.py"
PROGRAMS = Path(__file__).with_name("programs")
PLAIN = ["--nodes", 3, "--", "python", TRAIN]
SHARDED = ["--nodes", 2, "--procs-per-node", 2, "--shards", 2, "--", "torchrun", TRAIN]


def assert_trained(job, world):
    assert job.finish() == 0
    results = re.findall(
        rf"^\[node \d\] rank (\d) of {world}: loss (\S+), weights (.*), equal", job.out, re.M
    )
    assert sorted(int(rank) for rank, _, _ in results) == list(range(world))
    assert all(float(loss) < 1e-6 for _, loss, _ in results)
    assert {weights for _, _, weights in results} == {"2.000 -3.000 0.500 1.000 1.000"}
    assert job.err.count("is captured") >= world


@pytest.mark.parametrize(("source", "arguments", "world"), [("wheel", SHARDED, 4), ("git", PLAIN, 3)])
def test_a_model_trains_from_an_installed_copy(run, tmp_path, source, arguments, world):
    def call(*argv, cwd=tmp_path):
        subprocess.run(argv, cwd=cwd, check=True)

    uv = Path(sys.executable).with_name("uv")
    if source == "wheel":
        call(uv, "build", "--quiet", "--wheel", "--out-dir", "dist", ROOT)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    call(uv, "venv", "--quiet", "--python", sys.executable, "venv")
    call(uv, "pip", "install", "--quiet", "--python", "venv/bin/python", requirement)
    assert_trained(run(*arguments, command=tmp_path / "venv/bin/rallypoint", RALLYPOINT_LOG="1"), world)


def test_each_node_gets_a_pods_variables_and_a_prefix(run):
    script = 'echo "$RANK $LOCAL_RANK $NODE_RANK $WORLD_SIZE $MASTER_ADDR"; '
    script += 'printf "a\\r\\nb\\rc \\377"; echo e >&2'
    job = run("--nodes", 2, "--", "sh", "-c", script)
    assert job.finish() == 0
    for node in range(2):
        lines = [line for line in job.out.splitlines(keepends=True) if line.startswith(f"[node {node}] ")]
        assert [line[9:] for line in lines] == [
            f"{node} 0 {node} 2 127.0.0.1\n",
            "a\r\n",
            "b\r",
            "c \ufffd\n",
        ]
    assert sorted(job.err.splitlines()) == ["[node 0] e", "[node 1] e"]


@pytest.mark.parametrize(("ending", "code"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_first_failure_is_the_exit_code_and_no_daemon_survives(run, ending, code):
    others = "exit 0" if code == 0 else "trap 'exit 9' TERM; sleep 600"
    script = f'{DAEMON}; if [ "$RANK" = 1 ]; then {ending}; else {others}; fi'
    assert run("--nodes", 3, "--", "sh", "-c", script).finish() == code


def test_the_exit_code_is_the_culprits_even_if_its_victim_ends_first(run):
    script = f'python {PROGRAMS}/one_raises.py; [ "$RANK" = 0 ] && touch gone && exit 1; '
    job = run("--nodes", 2, "--", "sh", "-c", f"{script} until [ -e gone ]; do sleep 0.5; done; exit 42")
    assert job.finish() == 42
    assert re.search("^rallypoint: .*rank 1.*ValueError: a bad batch", job.err, re.M)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_reaches_the_nodes_and_leaves_nothing(run, number):
    script = f"trap 'echo saved; exit' INT TERM; {DAEMON}; echo up; while :; do sleep 0.1; done"
    job = run("--nodes", 2, "--shards", 1, "--", "sh", "-c", script)
    wait_until(lambda: job.out.count("up") == 2, "the nodes")
    job.process.send_signal(number)
    assert job.finish() == 128 + number
    assert job.out.count("saved") == 2
    assert "Traceback" not in job.err


def test_ctrl_c_while_the_store_starts_leaves_nothing(run):
    job = run("--shards", 2, "--", "sleep", 600)
    wait_until(lambda: len(job.processes()) > 1, "a shard")
    job.process.send_signal(signal.SIGINT)
    assert (job.finish(), job.err) == (130, "")


def test_a_reader_that_has_had_enough_ends_the_job_quietly():
    argv = [RALLYPOINT, "run", "--", "yes"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"[node 0] y\n"
        job.stdout.close()
        assert (job.wait(PATIENCE), job.stderr.read()) == (128 + signal.SIGPIPE, b"")


def test_a_sidecar_that_dies_ends_the_job(run):
    job = run("--", "sh", "-c", "echo up; sleep 600")
    wait_until(lambda: job.out, "the node")
    next(one for one in job.processes() if "sidecar" in one.cmdline()).kill()
    assert job.finish() == 1
    assert "rallypoint: sidecar 0 ended with code 137" in job.err


def test_a_missing_rank_is_named_while_it_is_missing_and_at_the_timeout(run):
    script = (
        f'[ "$RANK" = 1 ] && exec python -c "import signal; signal.pause()"; exec python {PROGRAMS}/count.py'
    )
    job = run("--nodes", 2, "--rendezvous-timeout", 8, "--", "sh", "-c", script)
    wait_until(lambda: "rallypoint: waiting for rank 1: " in job.err, "a live message", PATIENCE)
    assert job.finish() == 1
    assert len(re.findall("^rallypoint: .*waiting for rank 1: node 1 ", job.err, re.M)) == 2


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], 2, "give a command"),
        (["--nodes", 0, "--", "true"], 2, "--nodes"),
        (["--nodes", 10**6, "--", "true"], 2, "<=256"),
        (["--shards", "two", "--", "true"], 2, "--shards"),
        (["--rendezvous-timeout", "nan", "--", "true"], 2, "--rendezvous-timeout"),
        (["--", "no-such-program"], 127, "'no-such-program'"),
    ],
)
def test_bad_flags_get_one_line(run, arguments, code, words):
    job = run(*arguments)
    assert job.finish() == code
    [line] = job.err.splitlines()
    assert line.startswith("rallypoint: ")
    assert words in line


def test_without_valkey_only_shards_are_refused(run, tmp_path):
    bare = {"PATH": os.fspath(tmp_path), "XDG_CACHE_HOME": os.fspath(tmp_path)}
    assert run("--", "/bin/true", **bare).finish() == 0
    job = run("--shards", 1, "--", "/bin/true", **bare)
    assert job.finish() == 1
    [line] = job.err.splitlines()
    assert re.search("valkey-server.*install", line)


def test_a_master_that_names_nobody_is_told_of_and_falls_under_the_rendezvous_timeout(run):
    program = (
        "import torch.distributed as d; d.init_process_group('gloo', init_method='tcp://former.invalid:1', "
    )
    program += "rank=0, world_size=1)"
    with Pods(1):  # no name server is in reach
        job = run("--rendezvous-timeout", 1, "--", "python", "-c", program)
        assert job.finish() == 1
    assert "former.invalid, which does not resolve and is not the job's master" in job.err.splitlines()[-1]
