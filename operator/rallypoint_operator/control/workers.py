"""Provides the workers of a DistributedJob's attempt, fitted to what their namespace allows."""

from dataclasses import replace
from urllib.parse import quote

from rallypoint_contracts.status import JobStatus
from rallypoint_operator.children import workers
from rallypoint_operator.control import stores
from rallypoint_operator.control.cluster import Cluster
from rallypoint_operator.control.namespaces import read_limits
from rallypoint_operator.lifecycle.in_place import inheritance
from rallypoint_operator.names import Json
from rallypoint_operator.spec.validation import DistributedJob


async def provide_service(cluster: Cluster, job: DistributedJob) -> None:
    await _create_missing(cluster, job, [workers.worker_service(job)])


async def launch(cluster: Cluster, job: DistributedJob, status: JobStatus) -> None:
    """Raises ChildRejected."""
    attempt, shards = status["attempt"], status["shards"]
    # After an upgrade, a new attempt's sidecars stay on the release that its shards run.
    shard_set = cluster.observed(job.gang).shard_set
    installation = replace(cluster.installation, image=shard_set.image) if shard_set else cluster.installation
    limits = await read_limits(cluster.api, job.gang.namespace)
    request = replace(workers.store_request(job, shards), limits=limits)
    refusal = await stores.admission_refusal(cluster, request, workers.SAFE_SYSCTLS)
    inherited = await _account_pull_secrets(cluster, job) if installation.pull_secrets else {}
    details = workers.AttemptSettings(attempt, shards, installation, bool(refusal), inherited, limits)
    details = replace(details, inheritance=inheritance(status), relays=not shard_set or shard_set.relays)
    details = replace(details, default_queue=status.get("defaultQueue", False))
    await _create_missing(cluster, job, workers.worker_jobs(job, details))


async def _account_pull_secrets(cluster: Cluster, job: DistributedJob) -> dict[str, list[Json]]:
    found = {}
    for role in job.spec.all_roles:
        pod = role.template["spec"]
        if not pod.get("imagePullSecrets"):
            name = pod.get("serviceAccountName") or pod.get("serviceAccount") or "default"
            account = await cluster.api.get("ServiceAccount", job.gang.namespace, quote(name, safe=""))
            found[role.name] = (account or {}).get("imagePullSecrets", [])
    return found


async def _create_missing(cluster: Cluster, job: DistributedJob, bodies: list[Json]) -> None:
    observed = cluster.observed(job.gang)
    for body in bodies:
        if not observed.has(body):
            await cluster.create(job.gang, body)
