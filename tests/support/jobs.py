"""PyTorch jobs on real sidecars and shards, with each node started and watched by the test itself."""

import contextlib
import itertools
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil

from rallypoint_operator import worker_env
from support.processes import Services, free_port, http_get, wait_until

PYTHON = os.environ.get("RALLYPOINT_TEST_PYTHON") or sys.executable
PATIENCE = 240
_attempts = itertools.count(1)


@cache
def torch_release():
    """That of the workers' interpreter, as in (2, 7), without the cost of importing it."""
    code = "import importlib.metadata as m; print(m.version('torch'))"
    version = subprocess.check_output([PYTHON, "-c", code], text=True)
    return tuple(int(part) for part in version.split(".")[:2])


def base_environment():
    """`python` and `torchrun` are the workers'."""
    path = f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


class Node:
    """One run of a shell command. Its output has stdout and stderr together."""

    def __init__(self, argv, environment, log):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                argv, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def code(self):
        return self.process.poll()

    def wait(self):
        return self.process.wait(PATIENCE)

    def await_output(self, text):
        wait_until(lambda: self.code is not None or text in self.output, repr(text), PATIENCE)
        assert text in self.output

    def kill(self):
        if self.code is None:
            leader = psutil.Process(self.process.pid)
            for process in [leader, *leader.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()


def succeed(nodes):
    """Wait until all have ended well, or one has not. Returns their output."""
    wait_until(lambda: any(n.code for n in nodes) or all(n.code == 0 for n in nodes), "the nodes", PATIENCE)
    assert [node.code for node in nodes] == [0] * len(nodes)
    return "".join(node.output for node in nodes)


class Job:
    """A sidecar for each node. Jobs may share shards, one after the other: each is a higher attempt.

    `prefixes` has a command prefix for each node, such as one that enters its namespaces. `env` goes to all
    nodes. With `shards=None` the nodes get the same variables but run on stock PyTorch.
    """

    def __init__(self, shards, nodes=2, procs=1, *, prefixes=None, env=None, flags=(), **gang):
        self.shards, self.attempt, self._flags = shards, next(_attempts), flags
        self.role = worker_env.Role("node", nodes, procs)
        self.gang = worker_env.JobShape(
            [self.role], **{"master_addr": "127.0.0.1", "master_port": free_port(), **gang}
        )
        self.prefixes, self.env = prefixes or [()] * nodes, env or {}
        self.started, self.sidecars = [], {}
        # Not pytest's folder: the path of a Unix socket must be short.
        self._temporary = tempfile.TemporaryDirectory(prefix="job-", ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name)
        self._services = Services(self.folder)

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            if self.shards:
                for index in range(self.role.nodes):
                    self.start_sidecar(index)
                for index in range(self.role.nodes):
                    self.await_sidecar(index)
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for number, node in enumerate(self.started):
            node.kill()
            print(f"--- command {number}, exit code {node.code}\n{node.output}")
        for index, sidecar in self.sidecars.items():
            print(f"--- sidecar {index}\n{sidecar.log()[-3000:]}")
        self._services.__exit__()
        self._temporary.cleanup()

    def hook_dir(self, index):
        return self.folder / f"hook-{index}"

    def start_sidecar(self, index):
        flags = ["--attempt", self.attempt, "--hook-dir", self.hook_dir(index), "--node", f"node-{index}"]
        self.sidecars[index] = self._services.sidecar(
            self.shards, *flags, *self._flags, prefix=self.prefixes[index], env=self.env
        )

    def await_sidecar(self, index):
        """Through the roster, since a sidecar's own ports may be in another namespace."""
        sidecar = self.sidecars[index]

        def registered():
            assert sidecar.process.poll() is None, sidecar.log()
            roster = self.roster()
            return "serving" in sidecar.log() and roster and roster["sidecars"]["nodes"]["count"] > index

        wait_until(registered, f"sidecar {index}")

    def roster(self):
        """None until shard 0 has heard of this job."""
        status, body = http_get(self.shards[0].metrics_port, "/roster")
        roster = json.loads(body) if status == 200 else None
        return roster if roster and roster.get("attempt") == self.attempt else None

    def await_roster(self, condition, what="the roster"):
        """The first true result of `condition(roster)`."""
        return wait_until(lambda: (roster := self.roster()) and condition(roster), what, PATIENCE)

    def await_held(self, count):
        def held(roster):
            return any(join["sealed_at"] is None and join["joined"] == count for join in roster["joins"])

        self.await_roster(held, f"{count} held ranks")

    def stored_spaces(self, shards):
        """The names of this job's key spaces that have keys on these shards."""
        names = []
        for shard in shards:
            with socket.create_connection((shard.host, shard.port)) as link, link.makefile("rb") as replies:
                link.sendall(b"KEYS rp/%d/space/*\r\nQUIT\r\n" % self.attempt)
                names += re.findall(rb"/space/([^/]+)/", replies.read())
        return set(names)

    def variables(self, index):
        gang = self.gang
        if gang.connect == "Environment":
            gang = replace(gang, master_port=self.sidecars[index].port)
        variables = worker_env.worker_variables(gang, self.role, index, str(self.hook_dir(index)))
        return {name: value for name, value in variables.items() if self.shards or "RALLYPOINT" not in name}

    def start(self, index, command, variables=None, **env):
        """`command` is a line for sh, or a list of words. `variables` replace those of a worker."""
        line = command if isinstance(command, str) else shlex.join(map(str, command))
        inherited = {**base_environment(), "TMPDIR": str(self.folder), **self.env, **env}
        environment = worker_env.process_environment(inherited, variables or self.variables(index))
        environment |= {name: value for name, value in env.items() if name != "PYTHONPATH"}
        log = self.folder / f"command-{len(self.started)}.log"
        self.started.append(Node([*self.prefixes[index], "sh", "-c", line], environment, log))
        return self.started[-1]

    def start_all(self, command, **env):
        return [self.start(index, command, **env) for index in range(self.role.nodes)]

    def run(self, command, **env):
        """Run it on every node, to success. Returns the output of all."""
        return succeed(self.start_all(command, **env))
