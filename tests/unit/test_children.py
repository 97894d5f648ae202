"""What the builders give a job, where the test cluster cannot show it: other nodes, a mesh, a registry."""

import copy

from rallypoint_operator.children.installation import Installation
from rallypoint_operator.children.workers import AttemptSettings, all_children, worker_jobs
from rallypoint_operator.spec.validation import parse_job
from support.specs import CONTAINER, GOOD, document, role, template

PROMETHEUS = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
INSTALLATION = Installation("registry/rallypoint:1", pull_secrets=("ours",), metrics_peers=(PROMETHEUS,))
QUEUE = "kueue.x-k8s.io/queue-name"


def children(job, kind, **metadata):
    job = job | {"metadata": job["metadata"] | metadata}
    return [one for one in all_children(parse_job(job), INSTALLATION, "secret") if one["kind"] == kind]


def pod_of(job, kind="Job", **metadata):
    return children(job, kind, **metadata)[0]["spec"]["template"]


def variables(container):
    return {entry["name"]: entry.get("value") for entry in container["env"]}


def test_every_child_is_labelled_and_owned_and_the_spec_is_untouched():
    job = parse_job(document() | {"metadata": {"name": "job", "uid": "1234"}})
    before = copy.deepcopy(job.spec.template)
    for child in all_children(job, INSTALLATION, "secret"):
        assert child["metadata"]["labels"]["rallypoint.dev/job"] == "job"
        assert child["metadata"]["ownerReferences"][0]["uid"] == "1234"
    assert job.spec.template == before


def test_pull_secrets_of_the_chart_and_the_template_reach_workers_and_shards():
    job = document(template=template(imagePullSecrets=[{"name": "theirs"}, {"name": "ours"}]))
    for kind in ("Job", "StatefulSet"):
        assert pod_of(job, kind)["spec"]["imagePullSecrets"] == [{"name": "theirs"}, {"name": "ours"}]


def test_istio_leaves_the_store_alone_and_keeps_the_templates_exclusions():
    key = "traffic.sidecar.istio.io/excludeOutboundPorts"
    job = document(template=template() | {"metadata": {"annotations": {key: "443"}}})
    assert pod_of(job)["metadata"]["annotations"][key] == "443,29410"
    assert pod_of(job, "StatefulSet")["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"


def test_scheduling_fields_survive_and_shards_are_spread():
    assert pod_of(document(template=template(schedulerName="volcano")))["spec"]["schedulerName"] == "volcano"
    shard = pod_of(document(store={"nodeSelector": {"pool": "cpu"}}), "StatefulSet")["spec"]
    assert shard["nodeSelector"] == {"pool": "cpu"}
    assert shard["topologySpreadConstraints"][0]["topologyKey"] == "kubernetes.io/hostname"


def test_every_optional_field_reaches_a_child():
    job = GOOD["everything"]
    asked, shard, worker = job["spec"], pod_of(job, "StatefulSet")["spec"], pod_of(job)["spec"]
    for field in ("nodeSelector", "tolerations", "affinity"):
        assert shard[field] == asked["store"][field]
    assert shard["containers"][0]["resources"] == asked["store"]["resources"]
    assert "--backlog 8192" in " ".join(shard["containers"][0]["args"])
    assert worker["initContainers"][0]["resources"] == asked["sidecar"]["resources"]
    rpc = {name: value for name, value in variables(worker["containers"][0]).items() if "_RPC_" in name}
    assert list(rpc.values()) == ["shm,uv", "basic", "4"]


def test_the_sidecar_changes_neither_a_pods_class_nor_its_budget():
    def resources(pod):
        return pod_of(document(template=pod))["spec"]["initContainers"][0]["resources"]

    pinned = {"limits": {"cpu": 8, "memory": "64Gi"}}
    guaranteed = resources(template({"resources": pinned}))
    assert guaranteed["requests"] == guaranteed["limits"]
    assert guaranteed["limits"].keys() == {"cpu", "memory"}
    assert resources(template(resources=pinned)) == {}
    assert "cpu" not in resources(template())["limits"]


def test_shards_are_as_hard_to_preempt_as_their_workers():
    job = document(template=template(priorityClassName="urgent"))
    assert pod_of(job, "StatefulSet")["spec"]["priorityClassName"] == "urgent"


def test_network_policy_admits_the_gang_to_the_store_and_prometheus_only_to_metrics():
    (policy,) = children(document(), "NetworkPolicy", uid="1234")
    assert policy["spec"]["ingress"] == [
        {
            "ports": [{"port": 29410}, {"port": 29409}],
            "from": [{"podSelector": {"matchLabels": {"rallypoint.dev/gang": "1234"}}}],
        },
        {"ports": [{"port": 29411}], "from": [PROMETHEUS]},
    ]


def test_host_network_gets_cluster_dns_its_own_ports_and_no_sysctls():
    job = document(roles=[role(name, template=template(hostNetwork=True)) for name in "ab"])
    pods = [one["spec"]["template"]["spec"] for uid in "12" for one in children(job, "Job", uid=uid)]
    assert {pod["dnsPolicy"] for pod in pods} == {"ClusterFirstWithHostNet"}
    assert not any("securityContext" in pod for pod in pods)
    assert len({pod["containers"][0]["ports"][0]["hostPort"] for pod in pods}) == 4
    assert len({variables(pod["containers"][0])["MASTER_PORT"] for pod in pods}) == 2
    assert "from" not in children(job, "NetworkPolicy")[0]["spec"]["ingress"][0]


def test_only_worker_containers_are_changed():
    helper = CONTAINER | {"name": "helper"}
    pod = {"spec": {"containers": [helper, CONTAINER]}}
    first, second = pod_of(document(template=pod, workerContainers=["main"], shmSize="1Gi"))["spec"][
        "containers"
    ]
    assert first == helper
    assert variables(second)["MASTER_ADDR"] == "job-0-0.job-workers"
    assert [mount["mountPath"] for mount in second["volumeMounts"]] == ["/rallypoint", "/dev/shm"]
    assert pod_of(document(template=pod))["spec"]["containers"][1] == CONTAINER


def test_own_sysctl_and_own_shm_mount_win():
    own = {"name": "net.ipv4.tcp_keepalive_time", "value": "5"}
    mount = {"name": "mine", "mountPath": "/dev/shm/"}
    job = document(
        shmSize="1Gi", template=template({"volumeMounts": [mount]}, securityContext={"sysctls": [own]})
    )
    pod = pod_of(job)["spec"]
    assert [one for one in pod["securityContext"]["sysctls"] if one["name"] == own["name"]] == [own]
    assert [one["name"] for one in pod["containers"][0]["volumeMounts"]] == ["mine", "rallypoint-hook"]


def test_queue_label_reaches_the_job_of_one_role_only():
    assert children(document(), "Job", labels={QUEUE: "q"})[0]["metadata"]["labels"][QUEUE] == "q"
    several = children(document(roles=[role("a"), role("b")]), "Job", labels={QUEUE: "q"})
    assert not any(QUEUE in job["metadata"]["labels"] for job in several)


def test_long_names_stay_apart_and_leave_room_for_every_index_and_attempt():
    jobs = [parse_job(document("a" * 62 + end, roles=[role("r" * 24, nodes=100_000)])) for end in "bc"]
    names = {worker_jobs(job, AttemptSettings(2**31, 1, INSTALLATION))[0]["metadata"]["name"] for job in jobs}
    assert len(names) == len({job.gang.store_name for job in jobs}) == 2
    assert max(len(f"{name}-99999-xxxxx") for name in names) <= 63
