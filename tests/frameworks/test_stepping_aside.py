"""Where a real release cannot talk to the sidecar, the job runs on PyTorch's own store and is told so."""

import secrets
import subprocess
from pathlib import Path

import pytest

from support.jobs import Job, succeed
from support.scenarios import PROGRAMS

SUBGROUPS = f"{PROGRAMS}/training.py $TMPDIR subgroups"


def assert_runs_on_stock_with_one_warning(shards, command, reason, **env):
    with Job(shards) as job:
        nodes = job.start_all(command, **env)
        assert succeed(nodes).count("PASSED subgroups") == 2
        for node in nodes:
            (warning,) = [line for line in node.output.splitlines() if line.startswith("rallypoint")]
            assert reason in warning
            assert "steps aside" in warning
        assert [sidecar.metric("sidecar_connections_total") for sidecar in job.sidecars.values()] == [0, 0]


@pytest.mark.full
@pytest.mark.timeout(1200)
def test_pytorch_2_1(shared_shards):
    python = subprocess.check_output([Path(__file__).parents[2] / "dev/torch.sh", "2.1"], text=True).strip()
    assert_runs_on_stock_with_one_warning(shared_shards, f"{python} {SUBGROUPS}", "PyTorch 2.1")


@pytest.mark.old_torch
@pytest.mark.needs_torch(2, 16)
def test_a_store_with_tls(shared_shards):
    tls = {"TORCH_TCPSTORE_TLS_PSK": secrets.token_hex(), "TORCH_TCPSTORE_TLS_REQUIRE": "1"}
    assert_runs_on_stock_with_one_warning(shared_shards, f"python {SUBGROUPS}", "TLS", **tls)
