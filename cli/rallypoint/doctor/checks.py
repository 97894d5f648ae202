"""Asks the cluster whether a job could run. It reads, and creates only as a dry run."""

import json
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from urllib.parse import quote

from rallypoint.doctor import room, verdicts
from rallypoint.doctor.verdicts import Checkup
from rallypoint.jobs.draft import validated
from rallypoint_operator import names
from rallypoint_operator.children import store, workers
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.control.api import RESOURCES, Api, ApiError, Resource
from rallypoint_operator.control.namespaces import read_limits
from rallypoint_operator.names import Json
from rallypoint_operator.spec.defaults import parse_defaults

_OPERATORS = "app.kubernetes.io/name=rallypoint,app.kubernetes.io/component=operator"
_KUEUE = "kueue.x-k8s.io"
_STAND_IN_UID = "00000000-0000-0000-0000-000000000000"


class Examination:
    def __init__(self, api: Api, namespace: str, document: Json) -> None:
        self._api, self._namespace = api, quote(namespace, safe="")
        metadata = {key: value for key, value in document["metadata"].items() if key != "resourceVersion"}
        self._document = document | {"metadata": metadata | {"namespace": namespace}}
        job = validated(self._document)
        self._job = replace(job, gang=replace(job.gang, id=_STAND_IN_UID, owner=None))
        self._installation = Installation(f"rallypoint:{version('rallypoint')}")
        self._workers: room.PodCounts = []
        self._shards: room.PodCounts = []

    async def run(self) -> list[Checkup]:
        found = [await self._api_takes_it()]
        if found[0].check == "namespace":
            return found
        # Each learns what the next needs.
        for check, ask in (
            ("operator", self._operator),
            ("webhook", self._webhook),
            ("admission", self._admission),
            ("quota", self._quotas),
            ("queue", self._queue),
        ):
            found += await _if_allowed(check, ask())
        return list(dict.fromkeys(found))

    async def _api_takes_it(self) -> Checkup:
        path = RESOURCES[names.KIND].path(self._namespace)
        try:
            await self._api.request("POST", path, self._document, dryRun="All", fieldValidation="Strict")
        except ApiError as error:
            if error.code == 401:
                raise
            return _job_refused(error)
        return Checkup("job", "ok", f"you may create this DistributedJob in namespace {self._namespace}")

    async def _operator(self) -> list[Checkup]:
        found = await self._api.request("GET", "/apis/apps/v1/deployments", labelSelector=_OPERATORS)
        deployment, lease = verdicts.serving(found["items"], self._namespace), None
        if deployment:
            image = verdicts.flag_of(deployment, "--image") or self._installation.image
            openshift = "--openshift" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]
            defaults = parse_defaults(json.loads(verdicts.flag_of(deployment, "--defaults") or "{}"))
            self._installation = Installation(image, openshift=openshift, defaults=defaults)
            with suppress(ApiError):  # the Deployment says most of it
                metadata = deployment["metadata"]
                lease = await self._api.get("Lease", metadata["namespace"], metadata["name"])
        return [verdicts.of_operator(deployment, lease, self._namespace, time.time())]

    async def _webhook(self) -> list[Checkup]:
        pod = {"containers": [{"name": "main", "image": self._installation.image}]}
        _, refusal = await self._try({"metadata": {"labels": {names.INJECT_LABEL: "true"}}, "spec": pod})
        return [verdicts.of_webhook(refusal)]

    async def _admission(self) -> list[Checkup]:
        """Without sysctls, since the operator does without those where they are refused."""
        job, shards = self._job, workers.shard_count(self._job)
        limits = await read_limits(self._api, self._namespace)
        settings = workers.AttemptSettings(0, shards, self._installation, sysctls_refused=True, limits=limits)
        found, admitted = [], []
        for role, body in zip(job.spec.all_roles, workers.worker_jobs(job, settings), strict=True):
            pod, refusal = await self._try(body["spec"]["template"])
            admitted.append((pod, body["spec"]["parallelism"]))
            found.append(verdicts.of_pod(f"a {role.name} pod", refusal))
        request = replace(workers.store_request(job, shards), limits=limits)
        pod, refusal = await self._try(store.trial_pod(request, self._installation, {}))
        self._workers, self._shards = admitted, [(pod, shards)]
        return [*found, verdicts.of_pod("a shard pod", refusal)]

    async def _try(self, template: Json) -> tuple[Json, str | None]:
        """The pod's spec with what admission has added, or else as it was and with the refusal."""
        where = {"generateName": "rallypoint-doctor-", "namespace": self._namespace}
        metadata = {key: template["metadata"].get(key, {}) for key in ("labels", "annotations")} | where
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        try:
            return (await self._api.create(pod, dry_run=True))["spec"], None
        except ApiError as error:
            return template["spec"], str(error)

    async def _quotas(self) -> list[Checkup]:
        quotas = await self._api.request("GET", RESOURCES["ResourceQuota"].path(self._namespace))
        objects = {"services": 2, "count/services": 2, "secrets": 1, "count/secrets": 1}
        objects |= {"count/statefulsets.apps": 1, "count/jobs.batch": len(self._job.spec.all_roles)}
        return room.of_quotas(quotas["items"], [*self._workers, *self._shards], objects)

    async def _queue(self) -> list[Checkup]:
        wanted = workers.queue_name(self._job)
        if (group := await self._api.get_at(f"/apis/{_KUEUE}")) is None:
            return [verdicts.of_queue(wanted, None)]
        api_version = group["preferredVersion"]["groupVersion"]
        path = Resource(api_version, "localqueues").path(self._namespace)
        queues = (await self._api.request("GET", path))["items"]
        found = [verdicts.of_queue(wanted, queues)]
        for queue in (one for one in queues if one["metadata"]["name"] == (wanted or names.DEFAULT_QUEUE)):
            with suppress(ApiError):  # few may read a ClusterQueue
                name = quote(queue["spec"].get("clusterQueue", "-"), safe="")
                body = await self._api.request("GET", f"/apis/{api_version}/clusterqueues/{name}")
                found += room.of_cluster_queue(body, self._workers)
        return found


def _job_refused(error: ApiError) -> Checkup:
    if error.code == 404 and error.explained:
        return Checkup("namespace", "problem", str(error), "create it, or name another with -n")
    if error.code == 404:
        return Checkup("job", "problem", "this cluster does not know DistributedJobs", "install the chart")
    if error.already_exists:
        return Checkup("job", "warning", str(error), "delete that job first, or choose another name")
    rights = "have the role `edit` bound to you in this namespace"
    cure = rights if "cannot create resource" in str(error) else "change the job as this says"
    return Checkup("job", "problem", str(error), cure)


async def _if_allowed(check: str, asking: Awaitable[list[Checkup]]) -> list[Checkup]:
    try:
        return await asking
    except ApiError as error:
        return [Checkup(check, "unknown", str(error), "have an administrator run this. Jobs may still work")]
