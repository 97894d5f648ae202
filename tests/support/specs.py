"""Good and bad DistributedJobs, on which the API server and `rallypoint render` must agree."""

CONTAINER = {"name": "main", "image": "trainer", "command": ["python", "train.py"]}


def template(container=None, **pod):
    return {"spec": {"containers": [CONTAINER | (container or {})], **pod}}


def role(name, **fields):
    return {"name": name, "nodes": 1, "template": template(), **fields}


def document(name="job", **spec):
    spec = spec if "roles" in spec else {"nodes": 2, "template": template()} | spec
    return {
        "apiVersion": "rallypoint.dev/v1alpha1",
        "kind": "DistributedJob",
        "metadata": {"name": name},
        "spec": spec,
    }


GOOD = {
    "least": document(),
    "longest name": document("a" * 63),
    "null for absent": document(shmSize=None, store={"shards": None}),
    "numbers as quantities": document(shmSize=1024, template=template({"resources": {"limits": {"cpu": 2}}})),
    "roles": document(roles=[role("server"), role("trainer", procsPerNode=4, workerContainers=["main"])]),
    "spares": document(restartStrategy="InPlace", spares=2, minNodes=2),
    "shm on one pod": document(nodes=1, rpc={"transports": ["shm"]}),
    "everything": document(
        procsPerNode=8,
        maxRestarts=0,
        failurePolicy={
            "rules": [
                {"action": "FailJob", "onExitCodes": [42]},
                {"name": "oom", "action": "FailJob", "onExceptions": ["torch.OutOfMemoryError"]},
                {"action": "RestartAndIgnoreMaxRestarts", "onReasons": ["PodLost", "OOMKilled"]},
            ],
            "backoffSeconds": 10,
            "maxBackoffSeconds": 60,
            "resetAfterSeconds": 3600,
            "sameFailureLimit": 2,
        },
        stallTimeoutSeconds=300,
        startDeadlineSeconds=60,
        rendezvousTimeoutSeconds=60,
        activeDeadlineSeconds=3600,
        ttlSecondsAfterFinished=0,
        suspend=True,
        shmSize="0.5Gi",
        connect="Hook",
        sidecar={"resources": {"requests": {"cpu": "100m"}}},
        rpc={"transports": ["shm", "uv"], "channels": ["basic"], "maxConcurrentDials": 4},
        store={
            "shards": 4,
            "backlog": 8192,
            "tuning": "Off",
            "storage": {"size": "1Gi", "storageClassName": "fast"},
            "resources": {"limits": {"memory": "2Gi"}},
            "nodeSelector": {"pool": "cpu"},
            "tolerations": [{"key": "pool", "operator": "Exists"}],
            "affinity": {"nodeAffinity": {}},
        },
    ),
}

NO_COMMAND = {"spec": {"containers": [{"name": "main", "image": "trainer"}]}}


def with_rule(**rule):
    return document(failurePolicy={"rules": [{"action": "FailJob"} | rule]})


# Each with the field that its refusal must name.
BAD = [
    ("metadata.name", document("a" * 64)),
    ("metadata.name", document("7b")),
    ("metadata.name", document("llama-3.1")),
    ("spec.nodes", document(nodes=None)),
    ("spec.nodes", document(nodes=0)),
    ("spec.nodes", document(nodes="2")),
    ("spec.nodes", document(nodes=True)),
    ("spec.nodes", document(nodes=100_001)),
    ("spec.nodes", document(nodes=2, roles=[role("a")])),
    ("spec.procsPerNode", document(procsPerNode=2, roles=[role("a")])),
    ("spec.procPerNode", document(procPerNode=2)),
    ("spec.procs_per_node", document(procs_per_node=2)),
    ("spec.template", document(template=None)),
    ("spec.template", document(template=template(), roles=[role("a")])),
    ("spec.template.spec", document(template={})),
    ("spec.template.spec.containers", document(template={"spec": {"containers": []}})),
    ("spec.template.spec.containers", document(template={"spec": {"containers": [CONTAINER] * 2}})),
    ("spec.template.spec.containers", document(template=template({"name": "rallypoint"}))),
    ("spec.template.spec.containers[0].image", document(template=template({"image": None}))),
    ("spec.template.spec.containers[0].comand", document(template=template({"comand": ["x"]}))),
    ("containers[0].env[0].value", document(template=template({"env": [{"name": "N", "value": 1}]}))),
    ("resources.limits.memory", document(template=template({"resources": {"limits": {"memory": "8GB"}}}))),
    ("resources.limits.cpu", document(template=template({"resources": {"limits": {"cpu": 0.5}}}))),
    (
        "spec.template.spec.initContainers",
        document(template=template(initContainers=[CONTAINER | {"name": "rallypoint"}])),
    ),
    ("spec.template.spec.volumes", document(template=template(volumes=[{"name": "rallypoint-hook"}]))),
    ("spec.template.spec.volumes", document(template=template(volumes=[{"name": "rallypoint-shm"}]))),
    ("spec.template.spec.restartPolicy", document(template=template(restartPolicy="OnFailure"))),
    ("spec.template.spec.dnsPolicy", document(template=template(dnsPolicy="Default"))),
    ("spec.template.spec.hostname", document(template=template(hostname="mine"))),
    (
        "spec.roles[0].template.spec.subdomain",
        document(roles=[role("a", template=template(subdomain="mine"))]),
    ),
    ("spec.workerContainers", document(workerContainers=["other"])),
    ("spec.workerContainers", document(workerContainers=["main"], roles=[role("a")])),
    ("spec.roles[0].workerContainers", document(roles=[role("a", workerContainers=["other"])])),
    ("spec.roles", document(roles=[])),
    ("spec.roles", document(roles=[role("a"), role("a")])),
    ("spec.roles", document(connect="Environment", roles=[role("a"), role("b", template=NO_COMMAND)])),
    ("spec.roles[0].name", document(roles=[role("Server")])),
    ("spec.maxRestarts", document(maxRestarts=-1)),
    ("spec.restartStrategy", document(restartStrategy="inplace")),
    ("spec.spares", document(spares=1)),
    ("spec.spares", document(restartStrategy="InPlace", spares=1, roles=[role("a")])),
    ("spec.minNodes", document(minNodes=1)),
    ("spec.minNodes", document(restartStrategy="InPlace", minNodes=3)),
    ("spec.stallTimeoutSeconds", document(connect="Environment", stallTimeoutSeconds=60)),
    ("spec.failurePolicy.rules[0].action", with_rule(action="Ignore")),
    ("spec.failurePolicy.rules[0].onExitCodes[0]", with_rule(onExitCodes=[0])),
    ("spec.failurePolicy.rules[0].onExitCodes", with_rule(onExitCodes=[])),
    ("spec.failurePolicy.rules[0].onReasons[0]", with_rule(onReasons=["OomKilled"])),
    ("spec.failurePolicy.rules[0].onExceptions[0]", with_rule(onExceptions=["CUDA out of memory"])),
    ("spec.failurePolicy.sameFailureLimit", document(failurePolicy={"sameFailureLimit": 1})),
    ("spec.activeDeadlineSeconds", document(activeDeadlineSeconds=0)),
    ("spec.shmSize", document(shmSize="lots")),
    ("spec.shmSize", document(shmSize="0Gi")),
    ("spec.shmSize", document(shmSize="512m")),
    ("spec.connect", document(connect="hook")),
    ("spec.rpc", document(connect="Environment", rpc={"channels": ["basic"]})),
    ("spec.rpc.transports", document(rpc={"transports": ["uv", "shm"]})),
    ("spec.rpc.transports", document(rpc={"transports": ["tcp"]})),
    ("spec.store.shards", document(store={"shards": 0})),
    ("spec.store.tuning", document(store={"tuning": False})),
    ("spec.store.storage.size", document(store={"storage": {}})),
]
