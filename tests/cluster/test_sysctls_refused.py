"""The kubelet or Pod Security refuses the unsafe sysctls, or allows them."""

import pytest

from rallypoint_operator.children.store import UNSAFE_SYSCTLS
from rallypoint_operator.names import SHARD_METRICS_PORT
from support.cluster import ROOT, djob, eventually, run, template

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1234,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
PROGRAM = "join(); print(open('/proc/sys/net/ipv4/tcp_keepalive_time').read()); pause()"


def tuned(job):
    return job.condition("StoreTuned", job.wait(lambda status: job.condition("StoreTuned", status)))


def events(namespace, reason):
    return namespace.call("GET", "Event", fieldSelector=f"reason={reason}")["items"]


def backlog(job):
    return job.namespace.metric(f"{job.name}-store-0", SHARD_METRICS_PORT, "rallypoint_shard_listen_backlog")


@pytest.mark.starts(djob("auto", PROGRAM))
def test_kubelet_forbids_them_and_auto_falls_back(own_cluster, job, namespace):
    condition = tuned(job)
    assert (condition["status"], condition["reason"]) == ("False", "SysctlForbidden")
    assert f"granted a backlog of {backlog(job):.0f}, not 65535" in condition["message"]
    assert "--allowed-unsafe-sysctls=net.core.somaxconn" in condition["message"]
    assert "joined\n60\n" in job.wait_for_logs("paused", pods=1)[0]
    refused = [
        event for event in events(namespace, "SysctlForbidden") if "auto" in event["involvedObject"]["name"]
    ]
    # Left alone, the StatefulSet makes four such pods a second.
    assert 1 <= len(refused) <= 10


@pytest.mark.starts(djob("required", PROGRAM, store={"tuning": "Required"}))
def test_kubelet_forbids_them_and_required_fails(own_cluster, job):
    assert "kubelet" in job.wait(phase="Failed", reason="SysctlForbidden")["message"]
    job.wait_for_release()
    eventually(
        lambda: all(pod["status"]["phase"] == "Failed" for pod in job.children("Pod")), "the workers to stop"
    )


@pytest.mark.starts(djob("off", PROGRAM, store={"tuning": "Off"}))
def test_off_asks_for_none(job):
    assert tuned(job)["reason"] == "TuningOff"
    assert not any("sysctls" in pod["spec"].get("securityContext", {}) for pod in job.children("Pod"))


def test_pod_security_restricted_rejects_no_pod(new_namespace):
    strict = new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    pod = template(PROGRAM, {"securityContext": RESTRICTED})
    strict.apply(
        djob("auto", template=pod, shmSize="64Mi"),
        djob("required", template=pod, store={"tuning": "Required"}),
    )
    strict.job("auto").wait(phase="Running", attempt=0)
    assert "PodSecurity" in tuned(strict.job("auto"))["message"]
    assert "PodSecurity" in strict.job("required").wait(phase="Failed", reason="SysctlForbidden")["message"]
    assert events(strict, "FailedCreate") == events(strict, "SysctlForbidden") == []


def test_older_pod_security_refuses_even_the_workers_sysctls(new_namespace):
    policy = "pod-security.kubernetes.io/enforce"
    pinned = new_namespace({policy: "baseline", f"{policy}-version": "v1.28"})
    pinned.apply(djob("auto", PROGRAM))
    pinned.job("auto").wait(phase="Running", attempt=0)
    assert events(pinned, "FailedCreate") == []


@pytest.mark.disruptive
def test_kubelet_allows_them(own_cluster, new_namespace, request):
    run(ROOT / "dev/cluster.sh", "allow-sysctls", ",".join(UNSAFE_SYSCTLS))
    request.addfinalizer(lambda: run(ROOT / "dev/cluster.sh", "allow-sysctls"))
    namespace = new_namespace()
    namespace.apply(djob("allowed", PROGRAM, store={"tuning": "Required"}))
    job = namespace.job("allowed")
    condition = tuned(job)
    assert (condition["status"], condition["message"]) == ("True", "the kernel granted a backlog of 65535")
    assert backlog(job) == 65535
