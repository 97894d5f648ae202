"""Real PyTorch processes that a test moves step by step. They are forked, so each costs milliseconds."""

import contextlib
import json
import os
import select
import socket
import subprocess

import psutil

from rallypoint_operator.worker_env import process_environment
from rallypoint_sidecar.gateway.delivery import deliver
from support.jobs import PATIENCE, PYTHON, base_environment
from support.processes import has_ended, wait_until

INIT = "init(); store = dist.distributed_c10d._get_default_store()"


class Raised(Exception):
    """In the puppet."""


class Puppet:
    """Code is statements joined by "; ". The value of the last one comes back, with bytes as text."""

    def __init__(self, path, variables):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE)
        self._socket.connect(path)
        self._replies = self._socket.makefile()
        self.process = psutil.Process(self.do(f"os.environ.update({variables!r}); os.getpid()"))

    def begin(self, code):
        self._socket.sendall(json.dumps(code).encode() + b"\n")
        return self

    def result(self):
        reply = json.loads(self._replies.readline())
        if "error" in reply:
            raise Raised(reply["error"])
        return reply["value"]

    def do(self, code):
        return self.begin(code).result()

    @property
    def busy(self):
        return not select.select([self._socket], [], [], 0)[0]

    def kill(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        wait_until(lambda: has_ended(self.process), "a puppet to end")
        self._replies.close()
        self._socket.close()


def together(puppets, code):
    return [puppet.result() for puppet in [puppet.begin(code) for puppet in puppets]]


class Puppeteer:
    def __init__(self, program, folder):
        deliver(folder)
        self._path, self._puppets = str(folder / "puppets.sock"), []
        environment = process_environment(base_environment(), {"RALLYPOINT_HOOK_DIR": os.fspath(folder)})
        with socket.create_server(self._path, family=socket.AF_UNIX) as listener:
            argv = [PYTHON, program, str(listener.fileno())]
            self._process = subprocess.Popen(argv, env=environment, pass_fds=[listener.fileno()])

    def puppet(self, variables):
        # The hook would make this copy as Python starts, but a puppet is forked.
        variables = {"RALLYPOINT_MASTER_PORT": variables["MASTER_PORT"], **variables}
        self._puppets.append(Puppet(self._path, variables))
        return self._puppets[-1]

    def kill_puppets(self):
        while self._puppets:
            self._puppets.pop().kill()

    def close(self):
        self._process.kill()
        self._process.wait()
