"""Starts `rallypoint run`, and checks that it leaves nothing behind."""

import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from support.jobs import PATIENCE, base_environment
from support.processes import RALLYPOINT, has_ended

# It ignores SIGTERM, in a session of its own, with no parent.
DAEMON = "(setsid sh -c 'trap \"\" TERM; exec sleep 600' &)"


class Run:
    """Its TMPDIR is a folder of its own, which also marks all its processes."""

    def __init__(self, arguments, folder, command=RALLYPOINT, **env):
        self._folder, self.temporary = folder, Path(tempfile.mkdtemp(prefix="run-"))
        environment = {**base_environment(), "TMPDIR": str(self.temporary), **env}
        # PyTorch's compiler cache is the program's own, and is meant to outlast it.
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
        with (folder / "out").open("wb") as out, (folder / "err").open("wb") as err:
            argv = [command, "run", *map(str, arguments)]
            self.process = subprocess.Popen(argv, env=environment, stdout=out, stderr=err, cwd=folder)

    @property
    def out(self):
        return (self._folder / "out").read_bytes().decode(errors="replace")

    @property
    def err(self):
        return (self._folder / "err").read_text(errors="replace")

    def processes(self):
        every = psutil.process_iter(["environ"])
        marked = [one for one in every if (one.info["environ"] or {}).get("TMPDIR") == str(self.temporary)]
        return [one for one in marked if not has_ended(one)]

    def finish(self):
        """The exit code, given that nothing is left behind."""
        code = self.process.wait(PATIENCE)
        assert self.processes() == []
        assert list(self.temporary.iterdir()) == []
        return code


@pytest.fixture
def run(tmp_path):
    runs = []

    def start(*arguments, **options):
        runs.append(Run(arguments, tmp_path, **options))
        return runs[-1]

    yield start
    for one in runs:
        one.process.terminate()
        one.process.wait()
        subprocess.run(["rm", "-r", one.temporary], check=True)
        print(one.out[-3000:], one.err[-6000:])
