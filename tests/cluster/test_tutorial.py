"""Runs the tutorial's commands as they are printed, less the GPUs and with a stand-in for its image."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.cluster import ROOT, WORKER_IMAGE

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]
LOCAL, ON_CLUSTER = (
    re.findall(r"```sh\n(.*?)```", half, re.DOTALL)
    for half in (ROOT / "docs/tutorial.md").read_text().split("## On a cluster")
)


def shell(block, folder, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", block],
        cwd=folder,
        env=os.environ | {"PATH": path} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, (block, done.stdout)
    return done.stdout


def weights(output):
    return set(re.findall(r"weights (\[.*\])", output))


def test_on_a_laptop(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    plain, crash, hang = (shell(block, tmp_path) for block in LOCAL)
    assert len(weights(plain)) == 1
    assert weights(crash) == weights(hang) == weights(plain)
    assert re.search(r"rallypoint: .*rank 1.*a rehearsed crash", crash)
    assert re.search(r"rallypoint: waiting for rank 1.*resume\.py:\d+", hang)
    assert crash.count("starts at step 20") == hang.count("starts at step 20") == 2


def provide(namespace, claim, path, request):
    name, size = f"{namespace.name}-{claim}", {"storage": "1Gi"}
    volume = {
        "capacity": size,
        "accessModes": ["ReadWriteMany"],
        "claimRef": {"namespace": namespace.name, "name": claim},
        "hostPath": {"path": str(path)},
    }
    namespace.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}
    )
    request.addfinalizer(lambda: namespace.kubectl("delete", "pv", name, "--wait=false"))
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": size}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": spec}


def test_on_a_cluster(own_cluster, namespace, tmp_path, request):
    tmp_path.chmod(0o777)
    provide(namespace, "checkpoints", tmp_path, request)
    namespace.apply(
        provide(namespace, "torch", sysconfig.get_path("purelib"), request),
        provide(namespace, "app", ROOT / "examples", request),
    )
    config = json.loads(namespace.kubectl("config", "view", "--raw", "--minify", "-o", "json").stdout)
    config["contexts"][0]["context"]["namespace"] = namespace.name
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    stand_in = f"{WORKER_IMAGE} --volume torch:/opt/torch --volume app:/app"
    _doctor, _claim, crash, hang, retry, _removal = (
        shell(
            block.replace(" --gpus 1", "").replace("registry.example.com/resume", stand_in),
            tmp_path,
            KUBECONFIG=str(tmp_path / "kubeconfig"),
        )
        for block in ON_CLUSTER
    )
    assert crash.count("starts at step 20") == 2
    assert "WorkerFailed" in crash
    assert re.search(r"rank 1.*pod hang-0-1-.*resume\.py:\d+", hang, re.DOTALL)
    assert "starts at step 20" in retry
    assert len(weights(crash)) == 1
    assert weights(retry) == weights(crash)
