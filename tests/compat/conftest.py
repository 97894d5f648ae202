import subprocess
import sys
from pathlib import Path

import pytest

_NOT_IN_HISTORY = 3
# A prefix for `rallypoint`. It fails, instead of testing the current code against itself.
_AS_RELEASED = """
import importlib, sys
release = sys.argv.pop(1)
del sys.argv[1]
sys.path.insert(0, release)
for name in "rallypoint", "rallypoint_hook", "rallypoint_operator", "rallypoint_sidecar":
    assert importlib.import_module(name).__file__.startswith(release + "/"), name
importlib.import_module("rallypoint.main").main()
"""


@pytest.fixture(scope="session")
def release():
    """The folder with the release's packages."""
    done = subprocess.run([Path(__file__).parents[2] / "dev/release.sh"], capture_output=True, text=True)
    if done.returncode == _NOT_IN_HISTORY:
        pytest.skip(done.stderr.strip())
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


@pytest.fixture(scope="session")
def versions(release):
    """The options that start a sidecar or a shard of each."""
    return {"old": {"prefix": [sys.executable, "-c", _AS_RELEASED, str(release)]}, "new": {}}
