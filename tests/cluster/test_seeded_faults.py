"""A DistributedJob that restarts in place ends with the weights of an undisturbed run."""

import contextlib
import os

import pytest

from support import faults
from support.cluster import SYSTEM_NAMESPACE, Namespace, djob, eventually, run, template, with_torch

pytestmark = pytest.mark.disruptive
FULL = [pytest.mark.full, pytest.mark.timeout(3600)]
SYSTEM = Namespace(SYSTEM_NAMESPACE)


class ClusterGang:
    def __init__(self, job):
        self._job, self._namespace = job, job.namespace
        self._checks = 0

    def check(self):
        self._checks += 1
        if self._checks % 100 == 0:
            assert self._job.status().get("phase") != "Failed", self._job.describe()

    def delete(self, pod):
        self._namespace.delete("Pod", pod)

    def kill(self, pod):
        """Its container, as the kernel does for want of memory."""
        self._kill(pod, "containerStatuses")

    def kill_sidecar(self, pod):
        self._await_return(pod, "initContainerStatuses")

    def kill_shard(self, index):
        self._await_return(f"{self._job.name}-store-{index}", "containerStatuses")

    def _kill(self, pod, kind):
        container = eventually(lambda: self._running(pod, kind), f"{pod} to run")
        run("ctr", "tasks", "kill", "--signal", "KILL", container.removeprefix("containerd://"))
        return container

    def _await_return(self, pod, kind):
        killed = self._kill(pod, kind)
        eventually(lambda: self._running(pod, kind) not in (None, killed), f"{pod} to come back")

    def _running(self, pod, kind):
        (status,) = self._namespace.get("Pod", pod)["status"][kind]
        return status["containerID"] if status["ready"] else None

    @contextlib.contextmanager
    def without_operator(self):
        deployment = "deploy/rallypoint-operator"
        replicas = SYSTEM.kubectl("get", deployment, "-o", "jsonpath={.spec.replicas}").stdout
        SYSTEM.kubectl("scale", deployment, "--replicas=0")
        try:
            pods = ("get", "pods", "-o", "name")
            eventually(
                lambda: "rallypoint-operator" not in SYSTEM.kubectl(*pods).stdout, "the operator to go"
            )
            yield
        finally:
            SYSTEM.kubectl("scale", deployment, f"--replicas={replicas}")


@pytest.mark.parametrize(
    ("launcher", "schedule"),
    [
        pytest.param("torchrun", faults.schedule(0, 2, ("deleted pod", "operator down")), id="short"),
        pytest.param("python", faults.schedule(3, len(faults.CAUSES)), marks=FULL, id="each-once"),
        pytest.param("python", faults.schedule(1, 20), marks=FULL, id="python"),
        pytest.param("torchrun", faults.schedule(2, 20), marks=FULL, id="torchrun"),
    ],
)
def test_the_weights_are_those_of_an_undisturbed_run(
    own_cluster, new_namespace, tmp_path, launcher, schedule
):
    steps = faults.prepare(tmp_path, schedule)
    container = {
        "command": [launcher, "/shared/faulty.py"],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    volumes = [{"name": "shared", "hostPath": {"path": os.fspath(tmp_path)}}]
    spec = {
        "nodes": faults.NODES,
        "spares": 1,
        "maxRestarts": 20,
        "stallTimeoutSeconds": faults.STALL_TIMEOUT,
        "store": {"shards": 2},
        "template": with_torch(template("", container, volumes=volumes, terminationGracePeriodSeconds=20)),
    }
    namespace = new_namespace()
    namespace.apply(djob("faults", restartStrategy="InPlace", **spec))
    job = namespace.job("faults")
    restarts = faults.inflict(ClusterGang(job), tmp_path, schedule)
    status = job.wait(phase="Succeeded", attempt=len(restarts))
    assert [(one["cause"], one.get("rank")) for one in status["history"]] == restarts[-10:]
    assert faults.weights_in("".join(job.logs())) == [faults.undisturbed(tmp_path, steps)] * faults.NODES
    assert not (tmp_path / "overlap").exists()
    assert not (tmp_path / "stale keys").exists()
