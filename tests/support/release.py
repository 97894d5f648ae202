"""Release 0.1.0, from the git history, as real processes."""

import subprocess
import sys
from pathlib import Path

NOT_IN_HISTORY = 3
# It fails, instead of running the current code in the release's place.
_AS_RELEASED = """
import importlib, sys
release = sys.argv.pop(1)
del sys.argv[1]
sys.path.insert(0, release)
for name in "rallypoint", "rallypoint_hook", "rallypoint_operator", "rallypoint_sidecar":
    assert importlib.import_module(name).__file__.startswith(release + "/"), name
importlib.import_module("rallypoint.main").main()
"""


def unpack_release():
    """The folder with its packages. Raises CalledProcessError."""
    script = Path(__file__).parents[2] / "dev/release.sh"
    return Path(subprocess.run([script], capture_output=True, text=True, check=True).stdout.strip())


def as_released(folder):
    """A prefix for the command `rallypoint`."""
    return [sys.executable, "-c", _AS_RELEASED, str(folder)]
