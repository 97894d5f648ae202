"""A Gloo thread that is still busy when Python ends aborts the process, so the examples must leave none."""

import subprocess
import sys

import pytest
import yaml

from support.faults import ROOT
from support.jobs import base_environment

# A thread that has been joined stays in /proc for a moment. Those of a group that lives stay for good.
COUNT_THREADS = """
import contextlib, glob, time
left, deadline = "some", time.monotonic() + 30
while left and time.monotonic() < deadline:
    with contextlib.suppress(OSError):
        left = sum("gloo" in open(name).read() for name in glob.glob("/proc/self/task/*/comm"))
print(left, "left")
"""
ALONE = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}


def first_object(name):
    return next(yaml.safe_load_all((ROOT / "manifests/examples" / name).read_text()))


SCRIPTS = {
    "train.py": (ROOT / "examples/train.py").read_text(),
    "resume.py": (ROOT / "examples/resume.py").read_text(),
    "ddp.yaml": first_object("ddp.yaml")["spec"]["template"]["spec"]["containers"][0]["args"][0],
    "torchrun.yaml": first_object("torchrun.yaml")["data"]["train.py"],
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_example_stops_gloos_threads_before_it_ends(tmp_path, name):
    argv = [sys.executable, "-c", SCRIPTS[name] + COUNT_THREADS, tmp_path / "checkpoint.pt"]
    environment = base_environment() | ALONE | {"GLOO_SOCKET_IFNAME": "lo"}
    assert subprocess.check_output(argv, env=environment, text=True).splitlines()[-1] == "0 left"
