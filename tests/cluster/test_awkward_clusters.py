"""Quotas, admission rules, names that are long or taken, the node's network, and crowded templates."""

import pytest

from support.cluster import WORKER_IMAGE, djob, eventually, template, with_torch

LONGEST = "a" + "-long" * 12 + "-z"
FINDS_PEERS = """
join()
address = socket.gethostbyname(socket.gethostname())
with socket.create_server((address, 7000)) as server:
    add('listening')
    if RANK == 0:
        print('peer', server.accept()[0].recv(100).decode())
    while RANK == 1:
        try:
            socket.create_connection((os.environ['MASTER_ADDR'], 7000)).send(address.encode())
            break
        except OSError:
            time.sleep(0.2)
"""


def simple(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


# The job's own password fills this, which must not stop it from getting the rest.
ONE_SECRET = {"count/secrets": 1}


def pod_quota(pods, more=None):
    return simple("ResourceQuota", "quota", spec={"hard": {"pods": pods, **ONE_SECRET, **(more or {})}})


def test_quota_rejects_a_child_and_then_the_pods(new_namespace, namespace):
    limited = new_namespace()
    limited.apply(
        simple("ResourceQuota", "quota", spec={"hard": {"count/statefulsets.apps": 0, **ONE_SECRET}})
    )
    eventually(lambda: "used" in limited.kubectl("get", "quota", "-o", "yaml").stdout, "the quota to count")
    limited.apply(djob("limited", "join()"))
    job = limited.job("limited")
    status = job.wait(phase="Pending", reason="Rejected")
    assert "exceeded quota" in status["message"]
    assert "StatefulSet limited-store" in status["message"]

    # StatefulSets stay out, or a pass that has tried its pod under the old quota would make one.
    limited.apply(pod_quota(0, {"count/statefulsets.apps": 0}))
    job.wait(lambda status: "a pod of limited-store: exceeded quota" in status["message"], reason="Rejected")
    assert not job.children("Job")

    limited.apply(pod_quota(1))
    job.wait(lambda status: 'pods "limited-' in status["message"], reason="Rejected")
    limited.apply(pod_quota(10))
    job.wait(phase="Succeeded", restarts=0)


def test_admission_rule_rejects_the_job(new_namespace, request):
    ruled = new_namespace()
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}
    where = {"matchLabels": {"kubernetes.io/metadata.name": ruled.name}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": where},
        "validations": [{"expression": "false", "message": "jobs need a cost centre"}],
    }
    group = "admissionregistration.k8s.io/v1"
    binding = {"policyName": ruled.name, "validationActions": ["Deny"]}
    ruled.apply(
        simple("ValidatingAdmissionPolicy", ruled.name, group, spec=policy),
        simple("ValidatingAdmissionPolicyBinding", ruled.name, group, spec=binding),
    )
    kinds = "validatingadmissionpolicy,validatingadmissionpolicybinding"
    request.addfinalizer(lambda: ruled.kubectl("delete", kinds, ruled.name))
    trial = ("create", "job", "trial", "--image=none", "--dry-run=server")
    eventually(lambda: ruled.kubectl(*trial, check=False).returncode, "the rule to take effect")
    ruled.apply(djob("ruled", "join()"))
    assert "jobs need a cost centre" in ruled.job("ruled").wait(phase="Pending", reason="Rejected")["message"]


def test_someones_webhook_for_pods_is_down(new_namespace, request):
    guarded = new_namespace()
    webhook = {
        "name": "absent.example.com",
        "clientConfig": {"service": {"namespace": guarded.name, "name": "absent"}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": guarded.name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = "ValidatingWebhookConfiguration"
    guarded.apply(simple(kind, guarded.name, "admissionregistration.k8s.io/v1", webhooks=[webhook]))
    request.addfinalizer(lambda: guarded.kubectl("delete", kind, guarded.name))
    trial = ("run", "trial", "--image=none", "--dry-run=server")
    eventually(lambda: guarded.kubectl(*trial, check=False).returncode, "the webhook to take effect")
    guarded.apply(djob("guarded", "join()"))
    assert "absent.example.com" in guarded.job("guarded").wait(phase="Pending", reason="Rejected")["message"]


@pytest.mark.starts(
    djob("invalid", template=template("", {"volumeMounts": [{"name": "absent", "mountPath": "/x"}]}))
)
def test_template_that_kubernetes_finds_invalid_fails_the_job(job):
    assert "volumeMounts[0].name" in job.wait(phase="Failed", reason="InvalidSpec")["message"]
    job.wait_for_release()


@pytest.mark.starts(simple("Service", "taken-store", spec={"ports": [{"port": 80}]}), djob("taken", "join()"))
def test_name_of_a_child_is_taken(job, namespace):
    assert "Service taken-store" in job.wait(phase="Pending", reason="NameTaken")["message"]
    assert "ownerReferences" not in namespace.get("Service", "taken-store")["metadata"]


@pytest.mark.starts(
    djob(
        LONGEST,
        roles=[{"name": f"{'r' * 23}{n}", "nodes": 1, "template": template(FINDS_PEERS)} for n in (0, 1)],
    )
)
def test_longest_names_and_peers_find_each_other_under_any_cluster_domain(job):
    assert len(job.name) == 63
    job.wait(phase="Succeeded", attempt=0)
    (second,) = job.children("Pod", role=f"{'r' * 23}1")
    assert f"peer {second['status']['podIP']}" in "".join(job.logs())


AGAIN = djob("again", "join(); print('count', add('count')); pause()")


@pytest.mark.starts(AGAIN)
def test_job_is_deleted_and_created_again_at_once(job, namespace):
    job.wait_for_logs("paused", pods=1)
    namespace.delete("DistributedJob", "again")
    uid = namespace.call("POST", "DistributedJob", body=AGAIN)["metadata"]["uid"]
    assert "count 1" in job.wait_for_logs("paused", pods=1, gang=uid)[0]
    job.wait(phase="Running", attempt=0)
    eventually(lambda: len(job.children("Secret")) == 1, "the old password to go")


ON_HOST = template("join(); print('count', add('count')); pause()", hostNetwork=True)
COUNTS_WITH_TORCH = """import torch.distributed as dist
dist.init_process_group("gloo")
print("count", dist.distributed_c10d._get_default_store().add("count", 1)); pause()
"""


@pytest.mark.starts(
    djob("host-a", template=with_torch(template(COUNTS_WITH_TORCH, hostNetwork=True))),
    djob("host-b", template=ON_HOST),
)
def test_two_jobs_share_a_nodes_network(own_cluster, namespace):
    jobs = [namespace.job("host-a"), namespace.job("host-b")]
    ports = {job.wait() and eventually(lambda job=job: host_ports(job), "the pod") for job in jobs}
    if len(ports) == 1:
        # One pair of jobs in 500 draws the same ports, and then the scheduler must keep them apart.
        eventually(lambda: any("free ports" in job.status()["message"] for job in jobs), "one job to wait")
        return
    for job in jobs:
        assert "count 1" in job.wait_for_logs("paused", pods=1)[0]
        job.wait(phase="Running", attempt=0)


def host_ports(job):
    pods = job.children("Pod", component="worker")
    return tuple(port["hostPort"] for pod in pods for port in pod["spec"]["containers"][0]["ports"])


ENVIRONMENT = (
    "connect(int(os.environ['MASTER_PORT'])); add('count')\nwhile add('count', 0) < 2: time.sleep(0.1)"
)


@pytest.mark.starts(djob("hookless", ENVIRONMENT, nodes=2, connect="Environment"))
def test_workers_meet_without_the_hook(job):
    assert job.condition("HookActive", job.wait(phase="Succeeded", attempt=0))["status"] == "False"


def furnished():
    mount = [{"name": "data", "mountPath": "/data"}]
    shared = {"volumeMounts": mount, "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}}}
    container = {"env": [{"name": "OWN", "value": "rank-$(RANK)"}], **shared}
    prepare = {"name": "prepare", "image": WORKER_IMAGE, "command": ["sh", "-c", "echo ready >/data/x"]}
    pod = template(
        "print(open('/data/x').read().strip(), os.environ['OWN'])",
        container,
        initContainers=[prepare | shared],
        volumes=[{"name": "data", "emptyDir": {}}],
        imagePullSecrets=[{"name": "registry"}],
        priorityClassName="system-cluster-critical",
        schedulerName="default-scheduler",
        securityContext={"runAsUser": 0},
    )
    return pod | {"metadata": {"labels": {"team": "vision"}, "annotations": {"note": "kept"}}}


@pytest.mark.starts(djob("furnished", template=furnished()))
def test_template_keeps_all_that_is_its_own(job):
    job.wait(phase="Succeeded", attempt=0)
    assert job.logs() == ["ready rank-0\n"]
    (pod,) = job.children("Pod", component="worker")
    assert (pod["metadata"]["labels"]["team"], pod["metadata"]["annotations"]["note"]) == ("vision", "kept")
    assert pod["spec"]["priorityClassName"] == "system-cluster-critical"
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert pod["status"]["qosClass"] == "Guaranteed"
