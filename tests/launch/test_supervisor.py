"""The supervisor as PID 1 of its own namespace, with the test as its sidecar."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from rallypoint_contracts import wire
from rallypoint_contracts.restarts import Directive, SupervisorReport
from rallypoint_sidecar.gateway.delivery import BUSYBOX, deliver, deliver_supervisor
from rallypoint_supervisor import names
from support.jobs import PATIENCE, Node, base_environment
from support.processes import wait_until

AS_INIT = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
# They ignore SIGTERM: one has a session of its own and no parent, and one is stopped.
HARD_TO_END = """trap '' TERM; (setsid sleep 600 &); sleep 600 & kill -STOP $!; echo up; wait"""
SAVES = """import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), print("saved"), sys.exit(0)))
signal.signal(signal.SIGUSR1, lambda *_: print("poked"))
print("up")
time.sleep(600)
"""


class Container:
    def __init__(self, folder, command, grace, script, env):
        deliver(folder)
        deliver_supervisor(folder)
        self._path = folder / names.SOCKET_FILE
        told = {names.SOCKET: str(self._path), names.SLOT: "w-0", names.POD: "p", names.GRACE: str(grace)}
        argv = [*AS_INIT, *(script or [BUSYBOX, "sh", folder / names.SCRIPT]), *command]
        self.node = Node(argv, base_environment() | told | env, folder / "log")

    def listen(self):
        self._path.unlink(missing_ok=True)
        with socket.create_server(str(self._path), family=socket.AF_UNIX) as listener:
            listener.settimeout(PATIENCE)
            self._connection, _ = listener.accept()
        self._connection.settimeout(PATIENCE)
        self._lines = self._connection.makefile()
        (self.supervisor,) = psutil.Process(self.node.process.pid).children()
        return self

    def hang_up(self):
        self._lines.close()
        self._connection.close()

    def direct(self, *fields):
        self._connection.sendall(wire.encode(Directive(*fields)) + b"\n")

    def start(self, attempt=0, **variables):
        self.direct("prepare", attempt)
        self.report(activity="idle", ready=attempt)
        self.direct("run", attempt, "w-0", variables)

    def report(self, **fields):
        """The next that has these."""
        while True:
            said = json.loads(self._lines.readline())
            assert said.keys() <= set(SupervisorReport.__struct_fields__)
            report = wire.convert(said, SupervisorReport, "a report")
            if all(getattr(report, name) == value for name, value in fields.items()):
                return report


@pytest.fixture
def container():
    started = []
    with tempfile.TemporaryDirectory(prefix="pod-") as folder:

        def start(*command, grace=60, script=None, **env):
            started.append(Container(Path(folder), command, grace, script, env))
            return started[-1]

        yield start
        for one in started:
            one.node.kill()
            print(one.node.output)


def impatient(constant, value):
    """What starts a supervisor that has another value for one of its limits."""
    module, name = constant.split(".")
    code = f"import sys; from rallypoint_supervisor import supervisor, tree; {module}.{name} = {value}; "
    return [sys.executable, "-c", code + "sys.exit(supervisor.main(sys.argv[1:]))"]


@pytest.mark.old_torch
def test_no_process_is_left_when_the_next_attempt_starts_and_the_supervisor_stays_small(container):
    pod = container("sh", "-c", HARD_TO_END, grace=0.2).listen()
    for attempt in range(2):
        pod.start(attempt)
        wait_until(lambda attempt=attempt: pod.node.output.count("up") > attempt)
        assert len(pod.supervisor.children(recursive=True)) == 3
    pod.direct("prepare", 2)
    assert pod.report(activity="idle", ready=2).code is None
    assert pod.supervisor.children(recursive=True) == []
    peak = Path(f"/proc/{pod.supervisor.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    assert int(peak) < 16 * 1024


def test_each_start_gets_its_variables_in_arguments_and_in_other_variables(container):
    program = 'echo "$1 $RANK $COPY $MASTER_ADDR $LC_CTYPE."; env | grep -c SUPERVISOR; '
    program += "grep SigIgn /proc/self/status"
    env = {"COPY": "r$(RANK)", "MASTER_ADDR": "mine", names.KEPT: "MASTER_ADDR", "LANG": "C", "LC_ALL": ""}
    pod = container("sh", "-c", program, "-", "$(RANK)/$(OTHER)/$(MASTER_ADDR)", **env).listen()
    for attempt, rank in enumerate("37"):
        pod.start(attempt, RANK=rank, MASTER_ADDR="ours")
        pod.report(attempt=attempt, code=0)
    lines = pod.node.output.splitlines()
    assert lines[::3] == [f"{rank}/$(OTHER)/$(MASTER_ADDR) {rank} r{rank} mine ." for rank in "37"]
    assert lines[1] == "0"
    assert not int(lines[2].split()[1], 16) & 1 << (signal.SIGPIPE - 1)


@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", '"$@"; echo more', "-")], ids=["direct", "in a shell"])
def test_a_handler_gets_its_grace_period_and_the_pod_does_not_count_as_done(container, wrapper):
    pod = container(*wrapper, "python", "-c", SAVES).listen()
    pod.start()
    pod.node.await_output("up")
    pod.supervisor.terminate()
    assert pod.report(activity="idle", attempt=0).left_at
    assert pod.node.wait() == 143
    assert pod.node.output == "up\nsaved\n"


def test_other_signals_are_passed_on(container):
    pod = container("python", "-c", SAVES).listen()
    pod.start()
    pod.node.await_output("up")
    pod.supervisor.send_signal(signal.SIGUSR1)
    pod.node.await_output("poked")


@pytest.mark.parametrize(
    ("command", "code"),
    [(["sh", "-c", "sleep 600 & exit 42"], 42), (["sh", "-c", "kill -SEGV $$"], 139), (["no-such"], 127)],
)
def test_the_programs_exit_code_is_reported_and_kept(container, command, code):
    pod = container(*command).listen()
    pod.start()
    pod.report(activity="idle", code=code)
    pod.direct("quit", 0)
    assert pod.node.wait() == code


def test_without_its_sidecar_it_leaves_the_program_alone_and_ends_with_it(container, tmp_path):
    program = f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 9"
    pod = container("sh", "-c", program, script=impatient("supervisor.PATIENCE_SECONDS", 0)).listen()
    pod.start()
    pod.node.await_output("up")
    for _ in range(3):
        pod.hang_up()
        assert pod.listen().report().activity == "running"
        pod.direct("run", 0, "w-0")
    pod.hang_up()
    (tmp_path / "go").touch()
    assert pod.node.wait() == 9
    assert pod.node.output == "up\n"


def test_a_process_that_outlives_sigkill_is_reported_and_nothing_starts_beside_it(container):
    script = impatient("tree.KILL_SECONDS", "0.2; tree._send = lambda *_: None")
    pod = container("sh", "-c", "echo up; sleep 600", grace=0, script=script).listen()
    pod.start()
    pod.direct("prepare", 1)
    pod.direct("run", 1, "w-0")
    assert pod.report(activity="stuck").attempt == 0
    pod.direct("quit", 1)
    assert pod.node.wait() == 143


def test_an_image_without_python_says_so(tmp_path):
    deliver_supervisor(tmp_path)
    busybox = shutil.copy(BUSYBOX, tmp_path)
    hide = f"for bin in /usr/local/bin /usr/bin; do {busybox} mount -t tmpfs - $bin; done"
    script = f"{hide}; exec {busybox} sh {tmp_path / names.SCRIPT} true"
    done = subprocess.run(
        [*AS_INIT, BUSYBOX, "sh", "-c", script], env={"PATH": "/usr/bin"}, capture_output=True
    )
    assert (done.returncode, done.stderr.decode().strip()) == (127, names.NO_PYTHON)
