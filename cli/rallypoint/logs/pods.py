"""Keeps track of a job's worker pods and of its status, with one list and one watch at any size."""

import asyncio
import json
from contextlib import suppress
from urllib.parse import quote

from rallypoint.jobs.waiting import present_status
from rallypoint.logs.seats import LoggedPod, Seating
from rallypoint.logs.streaming import streamed_lines
from rallypoint.status.source import DISTRIBUTED_JOB, Source, Target, shown_status
from rallypoint_contracts.status import FINISHED
from rallypoint_operator import names
from rallypoint_operator.control.api import REQUEST_ERRORS, RESOURCES, ApiError
from rallypoint_operator.names import Json
from rallypoint_operator.worker_env import Role

_INDEX = "batch.kubernetes.io/job-completion-index"


def worker_containers(pod: Json) -> list[str]:
    containers = pod["spec"]["containers"]
    hooked = [
        one["name"]
        for one in containers
        if any(mount["name"] == names.HOOK_VOLUME for mount in one.get("volumeMounts", ()))
    ]
    return hooked or [containers[0]["name"]]


def logged_pod(body: Json) -> LoggedPod:
    metadata, status = body["metadata"], body.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    role, _, index = annotations.get(names.NODE_ANNOTATION, "").rpartition("-")
    role, index = role or labels.get(names.ROLE_LABEL, ""), index or annotations.get(_INDEX, "")
    attempt = labels.get(names.ATTEMPT_LABEL, "")
    return LoggedPod(
        name=metadata["name"],
        uid=metadata["uid"],
        slot=(role, int(index)) if index.isdecimal() else (metadata["name"], 0),
        attempt=int(attempt) if attempt.isdecimal() else 0,
        containers=tuple(worker_containers(body)),
        started=any(one.get("containerID") for one in status.get("containerStatuses", ())),
        ended=status.get("phase") in ("Succeeded", "Failed"),
        indexed=index.isdecimal(),
    )


class WorkerPods:
    def __init__(self, source: Source, target: Target) -> None:
        self._source, self._target, self._selector = source, target, ""
        self._namespace, self._version = quote(source.namespace, safe=""), ""
        self.by_uid: dict[str, LoggedPod] = {}
        self.changed = asyncio.Event()
        self.seating, self.finished = Seating(), False

    async def read_job(self) -> None:
        if self._target.kind == DISTRIBUTED_JOB:
            job = await self._source.job(self._target)
            roles = [
                Role(role.get("name", names.WORKER), role["nodes"], role.get("procsPerNode", 1))
                for role in job["spec"].get("roles") or [job["spec"]]
            ]
            self.seating = Seating(roles, job.get("status") or {})
            gangs, statuses = [job["metadata"]["uid"]], [present_status(job)]
        else:
            records = await self._source.records(self._target)
            gangs = [owner.gang(self._source.namespace).id for owner, _ in records]
            statuses = [shown_status(record, None) for _, record in records]
        self.finished = all(status.get("phase") in FINISHED for status in statuses)
        self._selector = f"{names.GANG_LABEL} in ({','.join(gangs)}),{names.COMPONENT_LABEL}={names.WORKER}"

    async def read_pods(self) -> None:
        found: dict[str, LoggedPod] = {}
        async for page in self._source.api.pages("Pod", self._namespace, self._selector):
            found |= {pod.uid: pod for pod in map(logged_pod, page["items"])}
            self._version = page["metadata"]["resourceVersion"]
        self.by_uid = found
        self.changed.set()

    async def watch(self) -> None:
        """Until cancelled."""
        while True:
            try:
                await self._watch_once()
            except REQUEST_ERRORS as error:
                if isinstance(error, ApiError) and error.code == 403:
                    raise
            await asyncio.sleep(1)
            with suppress(*REQUEST_ERRORS):
                await self.read_pods()

    async def _watch_once(self) -> None:
        query = {"labelSelector": self._selector, "resourceVersion": self._version, "timeoutSeconds": "600"}
        path = RESOURCES["Pod"].path(self._namespace)
        async for line in streamed_lines(self._source.login, path, watch="true", **query):
            event = json.loads(line)
            if event["type"] == "ERROR":
                return
            pod = logged_pod(event["object"])
            self.by_uid[pod.uid] = pod
            if event["type"] == "DELETED":
                del self.by_uid[pod.uid]
            self.changed.set()
