import subprocess
import sys
from pathlib import Path

import pytest

JOB = next((Path(__file__).parents[2]).rglob("examples/ddp.yaml"))


def shell(line):
    command = ["sh", "-c", f'"$0" -m rallypoint {line}', sys.executable, JOB]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("line", ["explain <&-", "explain - <&-", "render - <&-"])
def test_reading_a_closed_input_is_an_error_of_one_line(line):
    result = shell(line)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "standard input is closed" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        'explain "$1" >&-',
        'render "$1" <&- >&-',
        "--help >&-",
        "run -- sh -c 'echo out; echo err >&2' <&- >&- 2>&-",
    ],
)
def test_a_command_runs_without_the_streams_that_it_does_not_need(line):
    result = shell(line)
    assert (result.returncode, result.stderr) == (0, "")
