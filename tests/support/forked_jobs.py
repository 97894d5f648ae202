"""Many real Gloo jobs at once, each on a sidecar of its own. All are forked, so they cost little."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from rallypoint_contracts import stalls, wire
from rallypoint_operator.worker_env import JobShape, Role, process_environment, worker_variables
from rallypoint_sidecar.gateway.delivery import deliver
from support.jobs import PATIENCE, PYTHON, base_environment
from support.processes import RALLYPOINT, free_port, has_ended, http_get, wait_until

PROGRAMS = Path(__file__).parents[1] / "stalls" / "programs"
_FOR_RANKS = ("torch.distributed", "torch._dynamo")  # DDP would load the second in every rank
_FOR_SIDECARS = ("rallypoint.main", "rallypoint.commands.sidecar", "rallypoint_sidecar.app", "aiohttp.web")


def marked_line(program, mark):
    """The number of the line that ends in this comment."""
    lines = program.read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"  # {mark}"))
    return number


def kill_tree(leader):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [*leader.children(recursive=True), leader]:
            process.kill()
    wait_until(lambda: has_ended(leader), "a killed process to end")


class ForkedJob:
    def __init__(self, forker, folder):
        self._forker, self.folder, self.hook_dir = forker, folder, folder / "hook"
        self.ranks, self.port, self.http_port = [], free_port(), free_port()
        self.start_sidecar()

    def start_sidecar(self):
        flags = ["--listen", f"127.0.0.1:{self.port}", "--hook-dir", self.hook_dir, "--node", "node-0"]
        flags += ["--metrics-host", "127.0.0.1", "--metrics-port", str(self.http_port)]
        self.sidecar = self._forker.sidecars.fork(
            [RALLYPOINT, "sidecar", *flags], {}, self.folder / "sidecar"
        )

    def start(self, argv, size=4, variables=None):
        """`variables` are by rank. Ranks wait for their sidecar by themselves."""
        shape = JobShape([Role("node", size, 1)], "127.0.0.1", free_port())
        for rank in range(size):
            own = worker_variables(shape, shape.roles[0], rank, str(self.hook_dir))
            own |= {"RALLYPOINT_MASTER_PORT": own["MASTER_PORT"], "FOLDER": str(self.folder)}
            own |= (variables or {}).get(rank, {})
            self.ranks.append(self._forker.ranks.fork(argv, own, self.folder / "ranks"))
        return self

    def log(self, name="ranks"):
        return (self.folder / name).read_text() if (self.folder / name).exists() else ""

    def report(self):
        status, body = http_get(self.http_port, stalls.PATH)
        return wire.decode(body, stalls.ProgressReport, "it") if status == 200 else stalls.ProgressReport()

    def await_report(self, condition, what="the report"):
        """The first true result of `condition(report)`."""

        def holds():
            assert "Traceback" not in self.log() + self.log("sidecar")
            return condition(self.report())

        try:
            return wait_until(holds, what, PATIENCE / 2)
        finally:
            print(self.report(), self.log(), self.log("sidecar"), sep="\n")

    def exit_statuses(self):
        """As waitpid gives them. The forker leaves its children unreaped for this."""
        wait_until(lambda: all(map(has_ended, self.ranks)), "the ranks to end", PATIENCE)
        print(self.log())
        return [int(Path(f"/proc/{rank.pid}/stat").read_text().split()[-1]) for rank in self.ranks]

    def kill(self):
        for process in *self.ranks, self.sidecar:
            kill_tree(process)


class _Origin:
    def __init__(self, stack, python, modules, environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([python, PROGRAMS / "forker.py", *modules], env=environment, **pipes)
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def fork(self, argv, variables, log):
        print(json.dumps([argv, variables, log], default=str), file=self._process.stdin, flush=True)
        return psutil.Process(int(self._process.stdout.readline()))


class Forker:
    def __enter__(self):
        self._stack = contextlib.ExitStack()
        # Not pytest's folder: the path of a Unix socket must be short.
        self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="forks-")))
        deliver(self._folder)
        hooked = process_environment(base_environment(), {"RALLYPOINT_HOOK_DIR": str(self._folder)})
        self.ranks = _Origin(self._stack, PYTHON, _FOR_RANKS, hooked)
        self.sidecars = _Origin(self._stack, sys.executable, _FOR_SIDECARS, None)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def job(self):
        job = ForkedJob(self, Path(tempfile.mkdtemp(dir=self._folder)))
        self._stack.callback(job.kill)
        return job
