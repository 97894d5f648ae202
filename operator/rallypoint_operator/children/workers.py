"""A DistributedJob's workers: an Indexed Job for each role and attempt, and their Service."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rallypoint_operator import names, sizing, worker_env
from rallypoint_operator.children import store, supervised
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.children.sidecar import Ports, SidecarRequest, with_sidecar
from rallypoint_operator.names import WORKER, Json
from rallypoint_operator.namespace_limits import NamespaceLimits
from rallypoint_operator.spec.cautions import Caution, job_cautions
from rallypoint_operator.spec.model import MAX_NODES, JobSpec, RoleSpec
from rallypoint_operator.spec.validation import DistributedJob

SHM_PATH = "/dev/shm"
# Every kubelet allows these. The keep-alive times reach only sockets that set SO_KEEPALIVE.
SAFE_SYSCTLS = {
    "net.ipv4.ip_local_port_range": "32768 65535",
    "net.ipv4.tcp_keepalive_time": "60",
    "net.ipv4.tcp_keepalive_intvl": "10",
    "net.ipv4.tcp_keepalive_probes": "6",
}


@dataclass(frozen=True)
class AttemptSettings:
    """What an attempt's Jobs depend on, besides the spec."""

    attempt: int
    shards: int
    installation: Installation
    sysctls_refused: bool = False
    account_pull_secrets: Mapping[str, list[Json]] = field(default_factory=dict)
    """By role. Kubernetes gives a pod those of its ServiceAccount only if it lists none, not even ours."""
    limits: NamespaceLimits = field(default_factory=NamespaceLimits)
    inheritance: supervised.Inheritance = field(default_factory=supervised.Inheritance)
    relays: bool = True
    """Whether the store has them."""
    default_queue: bool = False


def shard_count(job: DistributedJob) -> int:
    return job.spec.store.shards or sizing.default_shards(job.spec.ranks)


def store_request(job: DistributedJob, shards: int) -> store.StoreRequest:
    pull_secrets = [
        secret for role in job.spec.all_roles for secret in role.template["spec"].get("imagePullSecrets", ())
    ]
    priority = job.spec.all_roles[0].template["spec"].get("priorityClassName")
    request = store.StoreRequest(
        job.gang, job.spec.store, shards, job.spec.ranks, pull_secrets, _on_host(job), priority
    )
    return replace(request, coordinates=job.spec.restart_strategy == "InPlace")


def rpc_settings(spec: JobSpec) -> worker_env.Rpc:
    return worker_env.Rpc(**spec.rpc.model_dump()) if spec.rpc else worker_env.Rpc()


def queue_name(job: DistributedJob) -> str | None:
    """Kueue's label, from the job or else from its first template."""
    labels = job.spec.all_roles[0].template.get("metadata", {}).get("labels", {}) | job.labels
    return labels.get(names.QUEUE_LABEL) or None


def worker_service(job: DistributedJob) -> Json:
    return store.headless_service(job.gang, _subdomain(job), WORKER, {})


def worker_jobs(job: DistributedJob, settings: AttemptSettings) -> list[Json]:
    spec, roles = job.spec, job.spec.all_roles
    bodies = [_indexed_job(job, role, settings) for role in roles]
    if supervised.is_supervised(spec, settings.inheritance):
        master = _first_roles_pod(job, settings.attempt, "{}")
        port = (Ports.on_host(job.gang) if _on_host(job) else Ports()).metrics
        plan = supervised.plan_of(spec, settings.attempt, settings.inheritance, master, port)
        for body, role in zip(bodies, roles, strict=True):
            supervised.supervise(body, spec, role, plan)
    return bodies


def all_children(job: DistributedJob, installation: Installation, password: str) -> list[Json]:
    """What the first attempt gets on a cluster that refuses nothing."""
    request = store_request(job, shard_count(job))
    return [
        store.password_secret(job.gang, password),
        *store.store_surroundings(request, installation),
        store.shard_set(request, installation),
        worker_service(job),
        *worker_jobs(job, AttemptSettings(0, request.shards, installation)),
    ]


def template_cautions(job: DistributedJob) -> list[Caution]:
    return job_cautions(job.spec, lambda host: _fault_as_master(job, host))


def _fault_as_master(job: DistributedJob, host: str) -> str:
    number = "(0|[1-9][0-9]{0,8})"
    if found := re.fullmatch(rf"([^.]+-{number})-{number}(\.{re.escape(_subdomain(job))}(?:\..*)?)?", host):
        name, attempt, index, domain = found[1], int(found[2]), int(found[3]), found[4]
        if any(name == _job_name(job, role, attempt) and index < role.nodes for role in job.spec.all_roles):
            fault = f"names a pod of attempt {attempt} only"
            return fault if domain else f"{fault}, and resolves only inside that pod"
    return "names no pod of this job"


def _on_host(job: DistributedJob) -> bool:
    return any(role.template["spec"].get("hostNetwork") for role in job.spec.all_roles)


def _subdomain(job: DistributedJob) -> str:
    return f"{names.shorten(job.gang.name, names.MAX_LABEL - len('-workers'))}-workers"


def _job_name(job: DistributedJob, role: RoleSpec, attempt: int) -> str:
    """Short enough that a pod's name, which adds its index and five random characters, is not cut."""
    suffix = f"-{role.name}-{attempt}" if job.spec.roles else f"-{attempt}"
    room = names.MAX_LABEL - len(f"-{MAX_NODES - 1}-xxxxx") - len(suffix)
    return names.shorten(job.gang.name, room) + suffix


def _first_roles_pod(job: DistributedJob, attempt: int, index: str) -> str:
    return f"{_job_name(job, job.spec.all_roles[0], attempt)}-{index}.{_subdomain(job)}"


def _indexed_job(job: DistributedJob, role: RoleSpec, settings: AttemptSettings) -> Json:
    labels = {names.ROLE_LABEL: role.name, names.ATTEMPT_LABEL: str(settings.attempt)}
    metadata = job.gang.metadata(_job_name(job, role, settings.attempt), WORKER)
    metadata["labels"] |= labels
    if settings.default_queue:
        metadata["labels"][names.QUEUE_LABEL] = names.DEFAULT_QUEUE
    # Kueue would admit the Jobs of several roles one by one, and half a gang only holds GPUs.
    if len(job.spec.all_roles) == 1 and (queue := queue_name(job)):
        ours = {key: value for key, value in job.labels.items() if key.startswith("kueue.x-k8s.io/")}
        metadata["labels"] |= ours | {names.QUEUE_LABEL: queue}
    template = _template(job, role, settings)
    template["metadata"]["labels"] |= labels
    disrupted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "completionMode": "Indexed",
            "completions": role.nodes,
            "parallelism": role.nodes,
            "backoffLimit": 0,
            # No pod is replaced even after the operator has lifted backoffLimit to keep the pods' logs.
            "backoffLimitPerIndex": 0,
            "podFailurePolicy": {"rules": [disrupted]},
            "template": template,
        },
    }


def _template(job: DistributedJob, role: RoleSpec, settings: AttemptSettings) -> Json:
    spec, roles = job.spec, job.spec.all_roles
    number = [one.name for one in roles].index(role.name)
    ports = Ports.on_host(job.gang, number) if _on_host(job) else Ports()
    if spec.connect == "Environment":
        # MASTER_PORT is then the sidecar's own, which on a node's network differs from role to role.
        ports = replace(ports, master=ports.listen) if _on_host(job) else replace(ports, listen=ports.master)
    world = worker_env.JobShape(
        roles=[worker_env.Role(one.name, one.nodes, one.procs_per_node) for one in roles],
        master_addr=_first_roles_pod(job, settings.attempt, "0"),
        master_port=ports.master,
        connect=spec.connect,
        rpc=rpc_settings(spec),
    )
    pods = sum(one.nodes for one in roles)
    request = SidecarRequest(
        gang=job.gang,
        shards=settings.shards,
        node=worker_env.node_name(role.name, worker_env.POD_INDEX),
        node_variables=[worker_env.POD_INDEX_VARIABLE],
        attempt=settings.attempt,
        ports=ports,
        resources=spec.sidecar.resources,
        limits=settings.limits,
        pods_per_relay=sizing.pods_per_relay(settings.relays and spec.store.relays, settings.shards, pods),
    )
    workers = role.worker_names
    variables = worker_env.worker_variables(world, world.roles[number], None)
    variables |= {worker_env.ATTEMPT: str(settings.attempt), **worker_env.WITH_INIT}
    template = with_sidecar(role.template, request, settings.installation, workers, variables)
    pod = template["spec"]
    if inherited := settings.account_pull_secrets.get(role.name):
        pod["imagePullSecrets"] = settings.installation.with_pull_secrets(inherited)
    pod |= {"restartPolicy": "Never", "subdomain": _subdomain(job)}
    if spec.shm_size:
        _add_shared_memory(pod, workers, spec.shm_size)
    if spec.store.tuning != "Off" and not settings.sysctls_refused and not pod.get("hostNetwork"):
        sysctls = pod.setdefault("securityContext", {}).setdefault("sysctls", [])
        own = {sysctl["name"].replace("/", ".") for sysctl in sysctls}
        sysctls += [{"name": name, "value": value} for name, value in SAFE_SYSCTLS.items() if name not in own]
    return template


def _add_shared_memory(pod: Json, workers: list[str], size: int | str) -> None:
    pod["volumes"].append({"name": names.SHM_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": size}})
    for container in pod["containers"]:
        if container["name"] in workers:
            mounts = container["volumeMounts"]
            if all(mount["mountPath"].rstrip("/") != SHM_PATH for mount in mounts):
                mounts.append({"name": names.SHM_VOLUME, "mountPath": SHM_PATH})
