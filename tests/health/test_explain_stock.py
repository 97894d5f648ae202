"""`rallypoint explain` on what stock PyTorch really prints."""

import subprocess
from pathlib import Path

import pytest

from support.jobs import PYTHON
from support.processes import RALLYPOINT, free_port


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    ports = [str(free_port()) for _ in range(12)]
    subprocess.run([PYTHON, Path(__file__).with_name("stock_failures.py"), folder, *ports], check=True)
    return folder


def explain(logs, case):
    files = sorted(logs.glob(f"{case}.*.log"))
    assert files
    log = b"".join(file.read_bytes() for file in files)
    print(log.decode())
    return subprocess.run([RALLYPOINT, "explain"], input=log, capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize(
    ("case", "error_class", "words"),
    [
        ("raises", "program", "KeyError: 'learning_rate'"),
        ("missing", "store", "Only 1 of 2 ranks"),
        ("no-rank-0", "network", "Nothing serves the store"),
        ("second-rank-0", "network", "by a second rank 0"),
        ("bad-interface", "backend", "GLOO_SOCKET_IFNAME names nowhere0"),
        ("few-descriptors", "backend", "ran out of file descriptors"),
    ],
)
def test_finds_the_first_cause(logs, case, error_class, words):
    first = explain(logs, case).partition("\n\n")[0]
    assert first.startswith("First cause")
    assert f"Class:  {error_class}" in first
    assert words in first


@pytest.mark.parametrize(("case", "rank"), [("raises", 2), ("leaves", 1), ("sleeps", 2)])
def test_names_the_rank_at_fault_and_no_victim(logs, case, rank):
    assert explain(logs, case).splitlines()[0].endswith(f", rank {rank})")


def test_lists_the_victims_as_followers(logs):
    assert "by peer" in explain(logs, "raises").partition("Errors that followed")[2]


@pytest.mark.parametrize("case", ["healthy", "healthy-rpc"])
def test_finds_nothing_in_a_healthy_job(logs, case):
    assert explain(logs, case).startswith("Found nothing")
