"""A worker's command in a PID namespace of its own, signalled as the kubelet does it."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from rallypoint_operator import worker_env
from rallypoint_sidecar.gateway.delivery import BUSYBOX, deliver, deliver_supervisor
from rallypoint_supervisor import names

pytestmark = pytest.mark.skipif(not BUSYBOX.exists(), reason="needs Debian's busybox-static")

WAITS = "import time; print('up', flush=True); time.sleep(600)"
SAVES = f"""import os, signal, sys, time
def save(*_):
    time.sleep(0.5)
    os.write(1, b'saved\\n')  # the signal may have come inside print
    sys.exit(7)
signal.signal(signal.SIGTERM, save)
{WAITS}"""


class Container:
    def __init__(self, hook_dir, command, wrapped, init):
        variables = {"RALLYPOINT_HOOK_DIR": str(hook_dir), "RALLYPOINT_INIT": init}
        start = [hook_dir / "busybox", "sh", hook_dir / "start.sh"] if wrapped else []
        self.process = subprocess.Popen(
            ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child", *start, *command],
            env=worker_env.process_environment(os.environ, variables),
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )

    def first_process(self):
        assert self.process.stdout.readline() == "up\n"
        return psutil.Process(self.process.pid).children()[0]

    def outcome(self, text=""):
        output, errors = self.process.communicate(text, timeout=60)
        return self.process.returncode, output + errors


@pytest.fixture
def contain(tmp_path):
    deliver(tmp_path / "hook")
    started = []

    def start(program, wrapper=(), wrapped=True, init="1"):
        started.append(Container(tmp_path / "hook", [*wrapper, sys.executable, "-c", program], wrapped, init))
        return started[-1]

    yield start
    for container in started:
        container.process.kill()
        container.process.wait()


SHELL_THAT_STAYS = ["sh", "-c", '"$@"; echo after', "sh"]


@pytest.mark.parametrize(
    ("program", "wrapper", "wrapped", "outcome"),
    [
        (WAITS, (), True, (143, "")),
        (SAVES, (), True, (7, "saved\n")),
        (WAITS, SHELL_THAT_STAYS, True, (143, "")),
        (SAVES, SHELL_THAT_STAYS, True, (143, "saved\n")),
        (WAITS, (), False, (15, "")),
        (SAVES, (), False, (7, "saved\n")),
    ],
    ids=["plain", "handler", "shell", "handler under a shell", "no command", "handler and no command"],
)
def test_sigterm_reaches_the_program_and_its_handler_may_finish(contain, program, wrapper, wrapped, outcome):
    container = contain(program, wrapper, wrapped)
    container.first_process().terminate()
    assert container.outcome() == outcome


def test_a_signal_that_comes_as_the_program_starts_is_not_lost(tmp_path):
    deliver(tmp_path)
    command = [BUSYBOX, "sh", "-c", f"kill 1; exec {BUSYBOX} sleep 20"]
    for _ in range(100):
        assert Container(tmp_path, command, wrapped=True, init="1").outcome() == (143, "")


def test_other_signals_are_passed_on(contain):
    container = contain(WAITS)
    container.first_process().send_signal(signal.SIGINT)
    code, output = container.outcome()
    assert (code, output.splitlines()[-1]) == (130, "KeyboardInterrupt")


def test_a_signal_that_the_program_survives_changes_nothing(contain):
    container = contain(
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); print('up', flush=True)\n"
        "signal.sigwait([signal.SIGUSR1]); raise SystemExit(42)"
    )
    container.first_process().send_signal(signal.SIGUSR1)
    assert container.outcome() == (42, "")


def test_the_program_starts_as_it_would_alone(contain):
    program = (
        "import os, signal; print(input(), sorted(os.listdir('/proc/self/fd')), "
        "[str(signal.getsignal(number)) for number in (1, 3, 10, 12, 15)], callable(signal.getsignal(2)))"
    )
    alone = contain(program, wrapped=False, init="0").outcome("typed")
    assert contain(program).outcome("typed") == contain(program, wrapped=False).outcome("typed") == alone
    assert alone[1].startswith("typed")


def test_a_crash_gives_its_code_and_adds_no_line_and_waits_for_nobody(contain):
    program = "import os, subprocess; subprocess.Popen(['sleep', '600']); os.kill(os.getpid(), 9)"
    assert contain(program).outcome() == (137, "")


def test_orphans_are_reaped(contain):
    program = """import os, subprocess, time
orphan = subprocess.check_output(['sh', '-c', 'sleep 0.1 & echo $!'], text=True).strip()
while os.path.exists(f'/proc/{orphan}'): time.sleep(0.05)"""
    assert contain(program).outcome() == (0, "")


def test_a_program_that_must_be_pid_1_can_be(contain):
    assert contain("import os; print(os.getpid())", init="0").outcome() == (0, "1\n")


@pytest.mark.parametrize("wrapped", [True, False], ids=["start script", "hook"])
@pytest.mark.parametrize(("own", "printed"), [(None, "step 1\n"), ("", "")], ids=["default", "own value"])
def test_output_is_not_held_back_unless_the_user_says_so(contain, monkeypatch, wrapped, own, printed):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    if own is not None:
        monkeypatch.setenv("PYTHONUNBUFFERED", own)
    assert contain("import os; print('step 1'); os._exit(0)", wrapped=wrapped).outcome() == (0, printed)


def test_what_is_written_to_the_first_processs_streams_reaches_the_log(contain):
    program = f"""import os, signal, sys
def tell(*_):
    for stream in 1, 2:
        os.write(os.open(f'/proc/1/fd/{{stream}}', os.O_WRONLY), b'to %d;' % stream)
    sys.exit(0)
signal.signal(signal.SIGTERM, tell)
{WAITS}"""
    for wrapper, code in ((), 0), (SHELL_THAT_STAYS, 143):
        container = contain(program, wrapper)
        container.first_process().terminate()
        assert container.outcome() == (code, "to 1;to 2;")


def test_a_segmentation_fault_adds_no_line(contain):
    program = (
        "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.kill(os.getpid(), 11)"
    )
    assert contain(program).outcome() == (139, "")


def test_an_image_without_python_says_so_in_its_termination_message(tmp_path):
    deliver_supervisor(tmp_path)
    busybox = shutil.copy(BUSYBOX, tmp_path)
    script = f"""for at in /usr/local/bin /usr/bin /dev; do {busybox} mount -t tmpfs - $at || exit; done
: >/dev/termination-log
{busybox} sh {tmp_path / names.SCRIPT} true
{busybox} cat /dev/termination-log"""
    unshare = [shutil.which("unshare"), "--map-root-user", "--mount"]
    done = subprocess.run(
        [*unshare, busybox, "sh", "-c", script], env={"PATH": "/usr/bin"}, capture_output=True
    )
    assert done.stdout.decode().strip() == done.stderr.decode().strip() == names.NO_PYTHON
