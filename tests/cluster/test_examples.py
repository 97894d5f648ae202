"""The examples, with real PyTorch in an image that holds no Rallypoint code."""

import re

import pytest

from rallypoint_operator.gang.conditions import is_true
from rallypoint_operator.names import SHARD_METRICS_PORT
from support.cluster import eventually, example


def lingering_torchrun():
    objects = example("torchrun")
    linger = (
        "import os, time, own_module\n"
        "os.write(1, f'{own_module.GREETING}\\n'.encode())\n"
        "dist.barrier()\n"
        "os.write(1, b'paused\\n')\n"
        "while not os.path.exists('/tmp/proceed'): time.sleep(0.1)\n"
    )
    script = objects[0]["data"]
    script["train.py"] = script["train.py"].replace("dist.destroy", f"{linger}dist.destroy")
    return objects


def ddp_without_command():
    objects = example("ddp")
    container = objects[-1]["spec"]["template"]["spec"]["containers"][0]
    container["args"] = container.pop("command")[1:] + container["args"]
    return objects


def losses(logs):
    return [float(loss) for log in logs for loss in re.findall(r"loss ([\d.]+)", log)]


@pytest.mark.starts(*lingering_torchrun())
def test_torchrun_trains_on_two_shards_with_one_connection_per_pod(job, namespace):
    logs = job.wait_for_logs("paused", pods=2, container="trainer")
    assert "".join(logs).count("from the image") == 4
    assert len(losses(logs)) == 4
    assert max(losses(logs)) < 1e-3
    assert len(set(re.findall(r"weights (.*)", "".join(logs)))) == 1

    status = job.wait(
        lambda status: status["ranks"]["joined"] == 4 and is_true(status, "StoreReady"), phase="Running"
    )
    for kind in ("HookActive", "RendezvousComplete"):
        assert job.condition(kind, status)["status"] == "True"
    for shard in ("torchrun-store-0", "torchrun-store-1"):
        assert namespace.metric(shard, SHARD_METRICS_PORT, "rallypoint_shard_open_connections") == 2
        assert namespace.metric(shard, SHARD_METRICS_PORT, "rallypoint_shard_keys") > 0
    shm = namespace.kubectl("exec", job.workers()[0], "-c", "trainer", "--", "df", "-m", "/dev/shm").stdout
    assert shm.split()[-5] == "1024"
    assert re.search(r"torchrun +Running +4 +4 +0", namespace.kubectl("get", "djob").stdout)

    job.proceed(container="trainer")
    assert job.condition("Complete", job.wait(phase="Succeeded", attempt=0))["status"] == "True"
    job.wait_for_release()
    assert losses(job.logs("trainer")) == losses(logs)

    namespace.kubectl("delete", "djob", "torchrun")
    kinds = ("Pod", "Job", "StatefulSet", "Service", "Secret", "NetworkPolicy", "PodDisruptionBudget")
    eventually(lambda: not any(map(job.children, kinds)), "every child to go")


@pytest.mark.starts(*ddp_without_command())
def test_container_without_a_command_still_loads_the_hook(job):
    status = job.wait(phase="Succeeded", attempt=0)
    assert status["ranks"]["joined"] == 3
    assert job.condition("HookActive", status)["status"] == "True"
    assert len(losses(job.logs("trainer"))) == 3
    assert max(losses(job.logs("trainer"))) < 1e-3


@pytest.mark.starts(*example("parameter-server"))
def test_parameter_server_is_reached_across_pods(job):
    assert job.wait(phase="Succeeded", attempt=0)["ranks"]["joined"] == 3
    logs = job.logs(role="trainer")
    assert [re.search(r"with rank (\d)", log)[1] for log in logs] == ["1", "2"]
    assert max(losses(logs)) < 1e-2
