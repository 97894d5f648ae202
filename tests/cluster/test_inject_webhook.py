"""The webhook behind the real API server: what it admits, its certificate, and life without it."""

import json

import pytest

from support.cluster import ROOT, SYSTEM_NAMESPACE, Namespace, djob, eventually, helm, request, template
from support.injected import CHILD_KINDS, INJECT, Injected, as_env, indexed_job

SYSTEM = Namespace(SYSTEM_NAMESPACE)
CHART = ROOT / "charts/rallypoint"
OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "owner", "uid": "0-1-2-3", "controller": True}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pod(labels=INJECT, **metadata):
    main = {"name": "main", "image": "any", "command": ["train"], "securityContext": RESTRICTED}
    metadata = {"generateName": "trial-", "labels": labels, "ownerReferences": [OWNER]} | metadata
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [main]}}


def dry_run(namespace, body):
    """The pod as it would be stored, or else the Status of its refusal."""
    return json.loads(request("POST", f"/api/v1/namespaces/{namespace.name}/pods", body, dryRun="All")[1])


def scale(component, replicas):
    SYSTEM.kubectl("scale", f"deployment/rallypoint-{component}", f"--replicas={replicas}")
    selector = f"app.kubernetes.io/component={component}"
    SYSTEM.kubectl("rollout", "status", f"deployment/rallypoint-{component}", "--timeout=200s")
    eventually(lambda: len(SYSTEM.call("GET", "Pod", labelSelector=selector)["items"]) == replicas, component)


def test_injection_passes_pod_security_once_and_leaves_no_trace(new_namespace):
    namespace = new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    once = dry_run(namespace, pod())
    assert [container["name"] for container in once["spec"]["initContainers"]] == ["rallypoint"]
    assert dry_run(namespace, once)["spec"] == once["spec"]
    assert not any(namespace.list(kind, job="owner") for kind in CHILD_KINDS)


@pytest.mark.parametrize("labels", [{}, {"rallypoint.dev/inject": "false"}])
def test_unlabelled_pod_is_untouched(namespace, labels):
    stored = dry_run(namespace, pod(labels))
    assert stored["metadata"].get("labels", {}) == labels
    assert stored["spec"]["containers"][0]["command"] == ["train"]
    assert "initContainers" not in stored["spec"]


def test_refusal_reaches_the_user(namespace):
    assert "but it has no controller" in dry_run(namespace, pod(ownerReferences=[]))["message"]
    namespace.apply(indexed_job("refused", annotations={"rallypoint.dev/shards": "many"}))
    message = Injected(namespace, "refused").event("FailedCreate")["message"]
    assert "annotation rallypoint.dev/shards must be a whole number, not 'many'" in message


def test_warnings_reach_kubectl_and_the_events(namespace):
    stale = {"env": [{"name": "MASTER_ADDR", "value": "old-0.old"}]}
    job = djob("stale", template=template("", stale))
    assert "Warning: spec.template.spec.containers[0]: MASTER_ADDR is 'old-0.old'" in (
        namespace.kubectl("apply", "-f", "-", stdin=json.dumps(job)).stderr
    )
    assert Injected(namespace, "stale").event("ForeignMaster")["type"] == "Warning"

    etcd = indexed_job("etcd", "pause()", pods=1)
    etcd["spec"]["template"]["spec"]["containers"][0]["env"] += as_env({"PET_RDZV_BACKEND": "etcd"})
    namespace.apply(etcd)
    assert "meets in etcd" in Injected(namespace, "etcd").event("StoreBypassed")["message"]
    namespace.delete("Job", "etcd")


def labelled_djob():
    return djob("both", template=template("join()") | {"metadata": {"labels": INJECT}})


@pytest.mark.starts(labelled_djob())
def test_distributed_job_with_the_label_gets_no_second_store(job):
    job.wait(phase="Succeeded", attempt=0)
    assert not job.namespace.list("ConfigMap", component="status")


@pytest.mark.disruptive
def test_upgrade_keeps_the_certificate(namespace):
    def trust():
        objects = ("secret/rallypoint-webhook-tls", "mutatingwebhookconfiguration/a-rallypoint-webhook")
        secret, configuration = json.loads(SYSTEM.kubectl("get", *objects, "-o", "json").stdout)["items"]
        return secret["data"], configuration["webhooks"][0]["clientConfig"]["caBundle"]

    before = trust()
    helm("upgrade", "rallypoint", CHART, "--namespace", SYSTEM_NAMESPACE, "--reuse-values", "--wait")
    assert trust() == before
    assert dry_run(namespace, pod())["kind"] == "Pod"


@pytest.mark.disruptive
def test_running_jobs_and_unlabelled_pods_need_neither_webhook_nor_operator(new_namespace):
    job = Injected(new_namespace(), "goes-on")
    job.namespace.apply(indexed_job(job.name, "join(); add('count'); pause(); print('count', add('count'))"))
    job.wait(phase="Running")
    job.wait_for_logs("paused", pods=2)
    try:
        scale("operator", 0)
        scale("webhook", 0)
        assert "inject.rallypoint.dev" in dry_run(job.namespace, pod())["message"]
        assert dry_run(job.namespace, pod({}))["kind"] == "Pod"
        assert job.namespace.call("POST", "DistributedJob", body=djob("unadvised", ""), dryRun="All")
        job.proceed()
        assert job.counts() == ["count 3", "count 4"]
        job.namespace.kubectl("wait", "--for=condition=Complete", f"job/{job.name}", "--timeout=120s")
        job.namespace.kubectl("delete", "pod", *job.workers())
    finally:
        SYSTEM.kubectl("scale", "deployment/rallypoint-webhook", "--replicas=2")
        scale("operator", 2)
        scale("webhook", 2)
    # No pod tells the new operator of this gang.
    job.wait(phase="Succeeded")
    job.wait_for_release()
    # A Service reaches a pod some time after it is ready.
    eventually(lambda: dry_run(job.namespace, pod())["kind"] == "Pod", lambda: dry_run(job.namespace, pod()))
