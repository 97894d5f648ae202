"""Real ranks end in each way, with real sidecars, and `run`'s own watch names the first failure."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from rallypoint.local.children import LocalProcess
from rallypoint.local.watch import Watch
from rallypoint.logs.failed import of_first_failure
from rallypoint_contracts import evidence
from rallypoint_operator.worker_env import process_environment
from rallypoint_sidecar.gateway.delivery import deliver
from support.jobs import PATIENCE, PYTHON, base_environment
from support.processes import http_get, wait_until

ENDS = Path(__file__).with_name("programs") / "ends.py"
AT = {
    found[1]: f"at ends.py:{number}"
    for number, line in enumerate(ENDS.read_text().splitlines(), 1)
    if (found := re.search(r"# here: (\w+)", line))
}
BAD_ROW = f"crashed (exit code 1: ValueError: bad row) {AT['raises']}"
LEFT = "exited while other ranks still needed it"


class Forked:
    def __init__(self, path, argv, variables, log):
        self.log, self.state = log, LocalProcess(None, time.time())
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE)
        self._socket.connect(path)
        self._socket.sendall(json.dumps([list(map(str, argv)), variables, str(log)]).encode() + b"\n")
        self._answers = self._socket.makefile("rb", buffering=0)
        self.pid = int(self._answers.readline())

    def poll(self):
        if self.state.code is None and select.select([self._socket], [], [], 0)[0]:
            code = int(self._answers.readline())
            self.state.code, self.state.ended_at = code if code >= 0 else 128 - code, time.time()
        return self.state.code

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            leader = psutil.Process(self.pid)
            for process in [leader, *leader.children(recursive=True)] if self.poll() is None else ():
                process.kill()
        wait_until(lambda: self.poll() is not None)
        print(self.log.read_text())
        self._answers.close()
        self._socket.close()


@pytest.fixture(scope="module")
def nursery():
    with tempfile.TemporaryDirectory(prefix="nursery-") as folder:
        deliver(Path(folder))
        path, environment = (
            f"{folder}/s",
            process_environment(base_environment(), {"RALLYPOINT_HOOK_DIR": folder}),
        )
        with socket.create_server(path, family=socket.AF_UNIX) as listener:
            argv = [PYTHON, "-u", ENDS.with_name("nursery.py"), str(listener.fileno())]
            process = subprocess.Popen(argv, env=environment, pass_fds=[listener.fileno()])
        yield path
        process.kill()
        process.wait()


@contextlib.contextmanager
def started(nursery, job, *argv, **env):
    with contextlib.ExitStack() as stack:
        nodes = []
        for index in range(job.role.nodes):
            variables = process_environment(base_environment(), job.variables(index)) | env
            variables["RALLYPOINT_MASTER_PORT"] = variables["MASTER_PORT"]
            log = job.folder / f"node-{index}-{time.monotonic_ns()}.log"
            nodes.append(stack.enter_context(contextlib.closing(Forked(nursery, argv, variables, log))))
        yield nodes


def verdict(job, nodes):
    """The exit code of `run`, and its last word."""
    watch = Watch(job.gang, [node.state for node in nodes], 600)

    def ended():
        for node in nodes:
            node.poll()
        step = watch.step(job.roster() | {"attempt": 0}, time.time())
        return step.exit_code is not None and (step.exit_code, step.lines[-1])

    return wait_until(ended, "a verdict", PATIENCE)


@pytest.mark.parametrize("_", [0, *(pytest.param(again, marks=pytest.mark.full) for again in range(1, 10))])
def test_the_rank_that_ends_first_is_named_however_it_ends(nursery, new_job, _):
    job = new_job(3)
    ways = {
        "raises": (1, BAD_ROW),
        "cleans-up": (1, BAD_ROW),
        "wraps": (1, BAD_ROW),
        "catches": (3, BAD_ROW.replace("code 1", "code 3")),
        "loader": (1, f"crashed (exit code 1: KeyError: 'label') {AT['loader']}"),
        "download": (1, "crashed (exit code 1: ConnectionResetError: [Errno 104]"),
        "exits": (42, f"crashed (exit code 42) {AT['exits']}"),
        "segfault": (139, "crashed (exit code 139, SIGSEGV)"),
        "killed": (137, "crashed (exit code 137, SIGKILL)"),
        "returns": (1, LEFT),
        "destroys": (1, f"{LEFT} (it left {AT['destroys']})"),
    }
    for way, (code, words) in ways.items():
        with started(nursery, job, ENDS, way) as nodes:
            found, line = verdict(job, nodes)
            assert (way, found, line[: len(words) + 17]) == (way, code, f"rank 2 in node 2 {words}")


@pytest.mark.needs_torch(2, 3)
def test_a_rank_that_raised_is_named_although_it_never_ends(nursery, new_job):
    job = new_job(2)
    with started(nursery, job, ENDS, "hangs-at-exit", TIMEOUT="3") as nodes:
        assert verdict(job, nodes)[1] == f"rank 1 in node 1 crashed (ValueError: bad row) {AT['raises']}"


@pytest.mark.needs_torch(2, 3)
def test_ranks_that_time_out_name_the_one_that_did_not(nursery, new_job):
    job = new_job(3)
    with started(nursery, job, ENDS, "sleeps", TIMEOUT="1", RALLYPOINT_WATCH="0") as nodes:
        assert verdict(job, nodes) == (
            1,
            "rank 2 in node 2 kept the other ranks waiting until they timed out",
        )


@pytest.mark.full
@pytest.mark.needs_torch(2, 3)
def test_ranks_that_time_out_name_the_line_that_the_watchers_saw(nursery, new_job):
    job = new_job(1, 2)
    with started(nursery, job, "torchrun", ENDS, "sleeps", TIMEOUT="30") as nodes:
        expected = f"rank 1 in node 0 kept the other ranks waiting {AT['sleeps']} until they timed out"
        assert verdict(job, nodes) == (1, expected)


OWN_ENDS = {
    "exits": (42, "crashed (exit code 42)"),
    "segfault": (139, "crashed (exit code 139, SIGSEGV)"),
    "killed": (137, "crashed (exit code 137, SIGKILL)"),
    "raises": (1, BAD_ROW),
}


@pytest.mark.parametrize(
    ("way", "when"),
    [
        *((way, "early") for way in OWN_ENDS),
        ("segfault", "training"),
        *(pytest.param(way, "training", marks=pytest.mark.full) for way in ("exits", "killed", "raises")),
    ],
)
def test_torchrun_gives_the_ranks_own_end_and_not_that_of_one_it_stops(nursery, new_job, way, when):
    job, (code, words) = new_job(1, 2), OWN_ENDS[way]
    with started(nursery, job, "torchrun", ENDS, way, when) as nodes:
        found, line = verdict(job, nodes)
        assert (found, line[: len(words) + 17], nodes[0].poll()) == (code, f"rank 1 in node 0 {words}", 1)


@pytest.mark.parametrize("way", [pytest.param("segfault", marks=pytest.mark.old_torch), "raises"])
@pytest.mark.parametrize("parent", ["prompt", "late"])
def test_so_does_torch_multiprocessing(nursery, new_job, way, parent):
    job, (code, words) = new_job(1, 2), OWN_ENDS[way]
    with started(nursery, job, ENDS, way, "spawn", parent) as nodes:
        assert verdict(job, nodes) == (code, f"rank 1 in node 0 {words}")
    assert all("rank" in ending for ending in job.roster()["endings"])


def test_an_exception_before_init_has_its_text_and_line(nursery, new_job):
    job = new_job(1)
    with started(nursery, job, ENDS, "raises", "early") as nodes:
        assert verdict(job, nodes) == (1, f"rank 0 in node 0 {BAD_ROW}")


def test_a_frozen_sidecar_holds_up_no_exit_and_changes_no_output(nursery, new_job, tmp_path):
    job, script = new_job(1), tmp_path / "waits.py"
    script.write_text(
        "import os, signal, sys, torch.distributed as d\n"
        "d.init_process_group('gloo')\n"
        "os.kill(os.getpid(), signal.SIGSTOP)\n"
        "for _ in range(2000):\n"  # until the socket is full
        "    try: sys.exit(1)\n"
        "    except SystemExit: pass\n"
        "sys.exit('goodbye')\n"
    )
    with started(nursery, job, script) as (node,):
        wait_until(lambda: psutil.Process(node.pid).status() == psutil.STATUS_STOPPED, "init", PATIENCE)
        job.sidecars[0].process.send_signal(signal.SIGSTOP)
        try:
            os.kill(node.pid, signal.SIGCONT)
            assert (wait_until(node.poll), node.log.read_text().splitlines()[-1]) == (1, "goodbye")
            assert "rallypoint" not in node.log.read_text()
        finally:
            job.sidecars[0].process.send_signal(signal.SIGCONT)


def kept_for(job, rank):
    status = {"firstFailure": {"attempt": job.attempt, "rank": rank}}
    return wait_until(lambda: of_first_failure(evidence.in_log(job.shards[0].log()), status, job.attempt))


def open_to_all(job):
    port = job.shards[0].metrics_port
    return "".join(str(http_get(port, path)[1]) for path in ("/roster", "/status", "/progress", "/metrics"))


@pytest.mark.parametrize("way", ["raises", pytest.param("killed", marks=pytest.mark.old_torch), "returns"])
def test_the_evidence_is_in_the_shards_log_and_on_no_open_port(nursery, new_job, way):
    job = new_job(2)
    with started(nursery, job, ENDS, way) as nodes:
        verdict(job, nodes)
    kept = kept_for(job, 1)
    assert "the last words of rank 1\n" in kept.output
    assert ("in end\n" in kept.traceback and kept.traceback.endswith("private table")) == (way == "raises")
    assert not re.search("last words|private table|Traceback", open_to_all(job))


@pytest.mark.parametrize(
    ("env", "shown"),
    [
        ({}, "OSError: *** was refused by https://***@host/x?***"),
        ({"RALLYPOINT_EXCEPTION_TEXT": "0"}, "OSError"),
    ],
)
def test_the_status_shows_no_secret(nursery, new_job, env, shown):
    job = new_job(1)
    with started(nursery, job, ENDS, "secret", HF_TOKEN="hf_0123456789", **env) as nodes:
        assert f"(exit code 1: {shown}) at" in verdict(job, nodes)[1]
    assert not re.search("hf_0123|hunter2|sig=", open_to_all(job))
