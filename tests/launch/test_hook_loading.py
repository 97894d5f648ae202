"""How the hook gets into a Python, and what it leaves as it was."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rallypoint_operator import worker_env
from rallypoint_sidecar.gateway.delivery import BUSYBOX, deliver
from support.jobs import PYTHON, base_environment
from support.puppets import Raised

# User sites are off in a virtual environment.
SYSTEM_PYTHON = str(Path(sys.base_prefix, "bin", "python3"))
HOOKED = "any(type(finder).__module__ == 'rallypoint_hook.startup' for finder in sys.meta_path)"
GANG = worker_env.JobShape([worker_env.Role("server", 2, 4), worker_env.Role("trainer", 3, 1)], "first")
needs_busybox = pytest.mark.skipif(not BUSYBOX.exists(), reason="needs Debian's busybox-static")


@pytest.fixture
def hook_dir(tmp_path):
    deliver(tmp_path / "hook")
    return tmp_path / "hook"


def hooked_environment(hook_dir, **inherited):
    return worker_env.process_environment(
        base_environment() | inherited, {"RALLYPOINT_HOOK_DIR": str(hook_dir)}
    )


def evaluate(expression, environment, python=PYTHON):
    code = f"import sys; value = {expression}; import json; print(json.dumps(value))"
    done = subprocess.run([python, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return json.loads(done.stdout)


def as_the_kubelet_would(container, hook_dir, index, image):
    """The command and the environment of a container, whose HOOK_DIR is `hook_dir`."""
    environment = dict(image)

    def expand(text):
        text = re.sub(r"\$\((\w+)\)", lambda name: environment.get(name[1], name[0]), text)
        return re.sub(f"^{worker_env.HOOK_DIR}", str(hook_dir), text)

    for entry in container["env"]:
        environment[entry["name"]] = expand(entry["value"]) if "value" in entry else str(index)
    return [expand(word) for word in container.get("command", ())], environment


def wrapped(container, role):
    return worker_env.wrap_container(container, worker_env.worker_variables(GANG, GANG.roles[role], None))


@pytest.mark.old_torch
def test_a_python_without_torch_imports_only_the_hooks_start(hook_dir):
    plain = evaluate("list(sys.modules)", base_environment())
    hooked = evaluate("list(sys.modules)", hooked_environment(hook_dir))
    ours = {"rallypoint_hook", "rallypoint_hook.names", "rallypoint_hook.startup"}
    assert ours <= set(hooked) - set(plain) <= ours | {"sitecustomize", "_socket", "atexit"}


@pytest.mark.old_torch
def test_the_users_own_sitecustomize_still_runs(hook_dir, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.runs = getattr(sys, 'runs', 0) + 1\n")
    environment = hooked_environment(hook_dir, PYTHONPATH=str(tmp_path))
    seen = evaluate(f"[sys.runs, sys.modules['sitecustomize'].__file__, {HOOKED}]", environment)
    assert seen == [1, str(tmp_path / "sitecustomize.py"), True]


def test_an_error_in_the_users_sitecustomize_is_still_shown(hook_dir, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import no_such_module\n")
    environment = hooked_environment(hook_dir, PYTHONPATH=str(tmp_path))
    code = f"import sys; assert {HOOKED}"
    done = subprocess.run([PYTHON, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert "no_such_module" in done.stderr


@needs_busybox
@pytest.mark.parametrize(("role", "expected"), [(0, "1 1 none"), (1, "3 3 9")])
def test_a_wrapped_command_gets_its_ranks_its_words_and_the_images_own_path(hook_dir, role, expected):
    script = 'echo "$NODE_RANK $1 ${RANK-none}"; echo "$2|$3"; echo "$PYTHONPATH"; readlink /proc/$$/exe'
    container = wrapped({"command": ["sh", "-c", script, "sh", "$(NODE_RANK)", "a  'b' *", ""]}, role)
    image = {"PATH": "/usr/bin:/bin", "PYTHONPATH": "/app"}
    command, environment = as_the_kubelet_would(container, hook_dir, 1, image)
    assert subprocess.check_output(command, env=environment, text=True).splitlines() == [
        expected,
        "a  'b' *|",
        f"{hook_dir}/python:/app",
        str(Path("/bin/sh").resolve()),
    ]


@needs_busybox
def test_a_wrapped_command_keeps_variables_that_no_shell_could_name(hook_dir):
    image = {"PATH": "/usr/bin:/bin", "my.dotted-name": "a b"}
    command, environment = as_the_kubelet_would(wrapped({"command": ["env"]}, 1), hook_dir, 0, image)
    assert "my.dotted-name=a b" in subprocess.check_output(command, env=environment, text=True).splitlines()


@needs_busybox
def test_a_wrapped_command_that_does_not_exist_says_so(hook_dir):
    command, environment = as_the_kubelet_would(wrapped({"command": ["nosuch"]}, 0), hook_dir, 0, {})
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (127, "rallypoint: nosuch: executable file not found in $PATH\n")


@pytest.mark.parametrize("own_base", [False, True])
def test_a_container_without_a_command_loads_the_hook_and_keeps_its_user_site(hook_dir, tmp_path, own_base):
    base = tmp_path / ("base" if own_base else ".local")
    site = base / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    site.mkdir(parents=True)
    (site / "users_own.py").write_text("NAME = 'mine'\n")
    container = wrapped({"env": [{"name": "PYTHONUSERBASE", "value": str(base)}] * own_base}, role=1)
    _, environment = as_the_kubelet_would(container, hook_dir, 2, {"HOME": str(tmp_path)})

    facts = f"[{HOOKED}, __import__('users_own').NAME, __import__('os').environ['RANK']]"
    assert evaluate(facts, environment, SYSTEM_PYTHON) == [True, "mine", "10"]
    child = [SYSTEM_PYTHON, "-c", f"import sys; print({facts})"]
    output = evaluate(
        f"__import__('subprocess').check_output({child}, text=True)", environment, SYSTEM_PYTHON
    )
    assert output == "[True, 'mine', '10']\n"


def test_the_hook_is_readable_by_anyone_whatever_the_umask(new_job):
    job = new_job(1, prefixes=[["sh", "-c", 'umask 077; exec "$@"', "sh"]])
    modes = {path: path.stat().st_mode for path in job.hook_dir(0).rglob("*")}
    assert all(mode & 0o004 and (mode & 0o001 or not path.is_dir()) for path, mode in modes.items())
    assert modes[job.hook_dir(0) / "gateway.sock"] & 0o002


def test_the_roster_knows_where_a_python_has_started(new_job):
    job = new_job()
    job.start(0, "python -I -c pass").wait()
    job.start(1, "python -c pass").wait()
    assert job.await_roster(lambda roster: roster["hooks"]["nodes"]["names"]) == {"node-": "1"}


def test_the_override_forces_either_choice_and_refuses_other_words(new_job, rank_of):
    job = new_job(1)
    assert rank_of(job, 0, RALLYPOINT_CAPTURE="never").do("init(); total()") == 1
    assert job.roster()["joins"] == []
    assert (
        rank_of(job, 0, RALLYPOINT_CAPTURE="always", MASTER_ADDR="elsewhere.invalid").do("init(); total()")
        == 1
    )
    with pytest.raises(Raised, match="RALLYPOINT_CAPTURE is 'yes', but must be one of auto, always, never"):
        rank_of(job, 0, RALLYPOINT_CAPTURE="yes").do("init()")


def test_a_master_address_that_a_program_sets_is_not_adopted_by_its_children(hook_dir):
    """Lightning starts its other ranks like this, and their parent's store stays with PyTorch."""
    child = [PYTHON, "-c", "from rallypoint_hook.master import Master; print(Master.find())"]
    start = f"__import__('subprocess').check_output(['env', 'MASTER_ADDR=pod0', *{child}], text=True)"
    assert evaluate(start, hooked_environment(hook_dir)) == "None\n"


def test_a_python_too_old_for_the_hook_still_runs_the_users_sitecustomize(hook_dir, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine')\n")
    code = f"import sys; sys.version_info = (3, 7); import sitecustomize; print({HOOKED})"
    environment = hooked_environment(hook_dir, PYTHONPATH=str(tmp_path))
    assert subprocess.check_output([PYTHON, "-S", "-c", code], env=environment, text=True) == "mine\nFalse\n"
