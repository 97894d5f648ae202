"""The operator is killed, upgraded, uninstalled, or confined to one namespace."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter

import pytest

from support.cluster import (
    KUBECONFIG,
    ON_TEST_CLUSTER,
    ROOT,
    SYSTEM_NAMESPACE,
    Namespace,
    active_operator,
    djob,
    eventually,
    helm,
    request,
    run,
)
from support.injected import INJECT, Injected, indexed_job
from support.processes import free_port

pytestmark = pytest.mark.disruptive
SYSTEM = Namespace(SYSTEM_NAMESPACE)
RELEASE = ("rallypoint", "--namespace", SYSTEM_NAMESPACE)
CRASHES_ONCE = "join(); print('count', add('count')); raise SystemExit(ATTEMPT == 0)"


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Installs or upgrades the release with its present values and more flags, and restores it at the end."""
    values = tmp_path_factory.mktemp("helm") / "values.json"
    values.write_text(helm("get", "values", *RELEASE, "-o", "json").stdout)

    def install(*flags, source=ROOT):
        helm("upgrade", "--install", *RELEASE, source / "charts/rallypoint", "-f", values, "--wait", *flags)

    install.image = SYSTEM.kubectl("get", "deploy/rallypoint-operator", "-o", "jsonpath={..image}").stdout
    yield install
    install()


def identities(job):
    kinds = ("Pod", "Job", "StatefulSet", "Secret", "Service")
    found = [one["metadata"] for kind in kinds for one in job.children(kind)]
    return sorted((one["uid"], one.get("generation")) for one in found)


PAUSES_AND_CRASHES_ONCE = """join(); add('count')
if ATTEMPT == 0:
    pause(); raise ValueError(f"count {add('count')}")
"""


@pytest.mark.starts(djob("upgraded", PAUSES_AND_CRASHES_ONCE))
def test_helm_upgrade_under_a_running_job(job, install):
    helm("test", *RELEASE)
    job.wait(lambda status: job.condition("StoreTuned", status), phase="Running")
    before = identities(job)
    # The test cluster has the image under a second tag.
    install("--set", "imagePullSecrets[0].name=added-later" + ",image.tag=dev" * ON_TEST_CLUSTER)
    job.namespace.patch("ServiceAccount", "default", {"imagePullSecrets": [{"name": "the-teams"}]})
    job.namespace.apply(djob("newer", "join()"))
    (newer,) = eventually(lambda: job.namespace.job("newer").children("Job"), "the new operator")
    secrets = newer["spec"]["template"]["spec"]["imagePullSecrets"]
    assert secrets == [{"name": "the-teams"}, {"name": "added-later"}]
    assert identities(job) == before
    assert max(Counter(event["reason"] for event in job.events()).values()) == 1

    job.proceed()
    status = job.wait(phase="Succeeded", attempt=1, restarts=1)
    assert "count 2" in status["firstFailure"]["message"]
    (worker,) = job.children("Pod", component="worker")
    assert worker["spec"]["initContainers"][0]["image"] == install.image


@pytest.fixture
def uninstalled(namespace, install):
    if helm("status", *RELEASE, check=False).returncode == 0:
        if namespace.get("DistributedJob", "orphan"):
            namespace.job("orphan").wait(phase="Running")
        helm("uninstall", *RELEASE, "--wait")
    operators = ("get", "pods", "-l", "app.kubernetes.io/component=operator", "-o", "name")
    eventually(lambda: not SYSTEM.kubectl(*operators).stdout, "the operator to stop")


@pytest.mark.starts(djob("orphan", "join(); add('count'); pause(); print('count', add('count'))"))
def test_helm_uninstall_leaves_jobs_running(job, uninstalled):
    assert job.status()["phase"] == "Running"
    job.proceed()
    job.wait_for_logs("count 2", pods=1)


def test_operator_is_killed_after_every_write(own_cluster, uninstalled, install, new_namespace, tmp_path):
    namespace = new_namespace()
    namespace.apply(djob("survivor", CRASHES_ONCE, maxRestarts=1))
    job, writes = namespace.job("survivor"), tmp_path / "writes"
    flags = ["--kubeconfig", KUBECONFIG, "-n", namespace.name, "--image", install.image]
    argv = [sys.executable, ROOT / "tests/cluster/programs/dying_operator.py", *flags]
    with writes.open("w") as out:
        operator = subprocess.Popen(
            [*argv, "--metrics-port", str(free_port())], stdout=out, start_new_session=True
        )
    try:
        job.wait(phase="Succeeded", attempt=1, restarts=1, restartsByCause={"WorkerFailed": 1}, timeout=250)
        job.wait_for_release()
    finally:
        os.killpg(operator.pid, signal.SIGKILL)
        operator.wait()
    assert "count 1" in job.logs()[0]
    created = Counter(line for line in writes.read_text().splitlines() if line.startswith("POST"))
    assert max(created.values()) == 1
    assert {"Restarting", "Succeeded"} <= {event["reason"] for event in job.events()}
    assert sorted(line.split()[-1] for line in created if "/jobs " in line) == ["survivor-0", "survivor-1"]


def test_operator_is_confined_to_one_namespace(install, new_namespace):
    served, other = new_namespace(), new_namespace()
    install("--set", f"watchNamespace={served.name}")
    other.apply(djob("ignored", "join()"), indexed_job("labelled", "pass", pods=1))
    served.apply(djob("served", "join()"), indexed_job("labelled", "join()", pods=1))
    served.job("served").wait(phase="Succeeded", attempt=0)
    Injected(served, "labelled").wait(phase="Succeeded")
    other.kubectl("wait", "--for=condition=Complete", "job/labelled", "--timeout=120s")
    assert (other.job("ignored").status(), other.job("labelled").children("Pod")) == ({}, [])

    def may(verb, resource, where):
        account = f"--as=system:serviceaccount:{SYSTEM_NAMESPACE}:rallypoint-operator"
        return where.kubectl("auth", "can-i", verb, resource, account, check=False).stdout.strip()

    assert [may("list", "pods", served), may("list", "pods", other), may("get", "secrets", served)] == [
        "yes",
        "no",
        "no",
    ]


@pytest.fixture
def released(own_cluster, install, tmp_path):
    """Release 0.1.0 is installed, with its own chart, CRD and image."""
    run("git", "-C", ROOT, "archive", "--output", tmp_path / "release.tar", "acee838", "charts")
    run("tar", "--extract", "--file", tmp_path / "release.tar", "--directory", tmp_path)
    helm("uninstall", *RELEASE, "--wait", "--ignore-not-found")
    install("--set", "image.tag=released", source=tmp_path)


def test_a_job_of_the_release_trains_on_through_an_upgrade_and_restarts(released, install, new_namespace):
    namespace = new_namespace()
    namespace.apply(djob("old", PAUSES_AND_CRASHES_ONCE, nodes=2))
    job = namespace.job("old")
    job.wait(lambda status: job.condition("StoreTuned", status), phase="Running")
    job.wait_for_logs("paused", pods=2)
    before = identities(job)
    install()
    eventually(active_operator, "an operator of this release")
    namespace.apply(djob("new", "join()"))
    namespace.job("new").wait(phase="Succeeded")
    assert identities(job) == before
    assert (job.status()["phase"], job.status()["attempt"]) == ("Running", 0)

    job.proceed(job.workers()[0])  # its crash takes the other pod away
    status = job.wait(phase="Succeeded", attempt=1, restarts=1)
    assert re.search("count 3", status["firstFailure"]["message"])
    workers = job.children("Pod", component="worker")
    assert [pod["spec"]["initContainers"][0]["image"] for pod in workers] == 2 * [
        "localhost/rallypoint:released"
    ]


@pytest.mark.full
def test_the_webhook_admits_pods_after_an_upgrade_from_the_release_and_a_rollback(
    released, install, new_namespace
):
    namespace = new_namespace()
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "owner", "uid": "0-1", "controller": True}
    metadata = {"name": "trial", "labels": INJECT, "ownerReferences": [owner]}
    pod = {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "any"}]}}

    def injects_through(*configurations):
        def answer():
            return request("POST", f"/api/v1/namespaces/{namespace.name}/pods", pod, dryRun="All")[1]

        # The pods of the revision before would answer too.
        SYSTEM.kubectl("rollout", "status", "deployment/rallypoint-webhook", "--timeout=60s")
        eventually(lambda: "initContainers" in json.loads(answer()).get("spec", {}), answer, timeout=60)
        ours = ("mutatingwebhookconfigurations", "-l", "app.kubernetes.io/instance=rallypoint", "-o", "json")
        found = json.loads(SYSTEM.kubectl("get", *ours).stdout)["items"]
        assert [one["metadata"]["name"] for one in found if one.get("webhooks")] == list(configurations)

    injects_through("rallypoint-webhook")
    install()
    injects_through("a-rallypoint-webhook", "rallypoint-webhook")
    helm("rollback", *RELEASE, "--wait", "--timeout=120s")
    injects_through("rallypoint-webhook")


def test_plain_install_file_is_accepted_with_client_side_apply():
    text = (ROOT / "manifests/install.yaml").read_text().replace("REGISTRY/", "registry.example.com/")
    applied = SYSTEM.kubectl("apply", "--dry-run=server", "-f", "-", stdin=text).stdout
    assert "deployment.apps/rallypoint-operator" in applied
    assert "distributedjobs.rallypoint.dev" in applied
