"""Reads a job's status from the API server that kubectl would use."""

import asyncio
import os
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote

from kubernetes.aio import client, config

from rallypoint.status.view import ShownJob
from rallypoint_common.errors import SetupError
from rallypoint_contracts import wire
from rallypoint_contracts.status import InjectedStatus
from rallypoint_operator import names
from rallypoint_operator.control.api import REQUEST_ERRORS, RESOURCES, Api, ApiError, NotKubernetes
from rallypoint_operator.control.login import BAD_KUBECONFIG, Login, use_kubeconfig
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.injection.placement import Owner
from rallypoint_operator.injection.record import SELECTOR, recorded_owner, recorded_status

T = TypeVar("T")
DISTRIBUTED_JOB = names.KIND.lower()
_SHORT_NAMES = {
    "djob": DISTRIBUTED_JOB,
    "sts": "statefulset",
    "lws": "leaderworkerset",
    "vcjob": "job",
    "vj": "job",
    "trainjob": "jobset",
}
_TIMEOUT_SECONDS = 10
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class UnreachableError(SetupError):
    """The API server did not answer, and may yet."""


class NotFoundError(SetupError):
    pass


@dataclass(frozen=True)
class Target:
    kind: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Target":
        """NAME or KIND/NAME, with the kind spelt in any of kubectl's ways, as in `jobs.batch/NAME`."""
        spelt, slash, name = text.strip().rpartition("/")
        if not name or (slash and not spelt) or "/" in spelt:
            raise ValueError(f"{text!r} is neither NAME nor KIND/NAME")
        kind = spelt.partition(".")[0].lower() or DISTRIBUTED_JOB
        kind = kind if kind in _SHORT_NAMES else kind.removesuffix("s")
        return cls(_SHORT_NAMES.get(kind, kind), name)

    def __str__(self) -> str:
        """As kubectl prints it."""
        kind = f"{self.kind}.{names.GROUP}" if self.kind == DISTRIBUTED_JOB else self.kind
        return plain(f"{kind}/{self.name}", 500)


class Source:
    """A context manager. One login serves all its reads, so a watch does not run a plug-in each second."""

    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        self.namespace, self._host = namespace or "", ""

        async def configure(settings: client.Configuration) -> None:
            default_namespace = await _configure(settings, kubeconfig, context)
            self.namespace, self._host = namespace or default_namespace, settings.host

        self.login, self._stack, self._runner = Login(configure), AsyncExitStack(), asyncio.Runner()
        self.api = Api(self.login, _TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        try:
            self._runner.run(self._stack.enter_async_context(self.login))
        except BaseException:
            self._runner.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._runner:
            self._runner.run(self._stack.aclose())

    def read(self, target: Target) -> list[ShownJob]:
        """The status of each gang of the target, with its kind, namespace and name."""
        reader = self._distributed_job if target.kind == DISTRIBUTED_JOB else self._injected
        return [
            {"kind": kind, "namespace": self.namespace, "name": name, **status}
            for kind, name, status in self.run(reader(target), target)
        ]

    def gangs(self, target: Target) -> list[names.Gang]:
        """A LeaderWorkerSet has one for each group."""
        if target.kind == DISTRIBUTED_JOB:
            uid = self.run(self.job(target), target)["metadata"]["uid"]
            return [names.Gang(self.namespace, target.name, uid)]
        return [owner.gang(self.namespace) for owner, _ in self.run(self.records(target), target)]

    def run(self, requests: Coroutine[Any, Any, T], target: Target) -> T:
        """Raises SetupError."""
        try:
            return self._runner.run(requests)
        except ApiError as error:
            raise self._refusal(target, error) from error
        except NotKubernetes as error:
            raise self._not_kubernetes() from error
        except REQUEST_ERRORS as error:
            raise UnreachableError(
                f"cannot reach {self._host}: {plain(str(error) or 'timed out')}"
            ) from error
        except wire.Unreadable as error:
            raise SetupError(plain(str(error), 500)) from error

    async def job(self, target: Target) -> names.Json:
        path = RESOURCES[names.KIND].path(quote(self.namespace, safe=""), quote(target.name, safe=""))
        job = await self.api.request("GET", path)
        if job.get("kind") != names.KIND:
            raise self._not_kubernetes()
        return job

    async def _distributed_job(self, target: Target) -> list[tuple[str, str, InjectedStatus]]:
        status = (await self.job(target)).get("status") or {}
        # Only checked: `-o json` also shows the fields of a later release.
        wire.convert(status, InjectedStatus, f"the status of {target.name}")
        return [(names.KIND, target.name, cast(InjectedStatus, status))]

    async def _injected(self, target: Target) -> list[tuple[str, str, InjectedStatus]]:
        records = await self.records(target)
        return [(owner.kind, owner.name, shown_status(record, owner.group)) for owner, record in records]

    async def records(self, target: Target) -> list[tuple[Owner, names.Json]]:
        path = RESOURCES["ConfigMap"].path(quote(self.namespace, safe=""))
        records = await self.api.request("GET", path, labelSelector=SELECTOR)
        if records.get("kind") != "ConfigMapList":
            raise self._not_kubernetes()
        found = [
            (owner, record)
            for record in records["items"]
            if (owner := recorded_owner(record)) and Target(owner.kind.lower(), owner.name) == target
        ]
        if not found:
            raise NotFoundError(
                f"no status for {plain(target.kind)}/{plain(target.name)} in namespace {self.namespace}: "
                'it must exist and have pods with the label rallypoint.dev/inject: "true". '
                "If it has had none, it may be suspended or queued, or have FailedCreate Events"
            )
        return sorted(found, key=lambda gang: gang[0].group or 0)

    def _not_kubernetes(self) -> SetupError:
        return SetupError(f"{self._host} does not answer as a Kubernetes API server")

    def _refusal(self, target: Target, error: ApiError) -> SetupError:
        if error.code == 404 and target.kind != DISTRIBUTED_JOB:
            return self._not_kubernetes()  # a list of ConfigMaps is never absent
        if error.code == 404 and not error.explained:
            return SetupError("this cluster does not know DistributedJobs: is Rallypoint installed?")
        if error.code == 404 and target.name:
            return NotFoundError(
                f"no DistributedJob {plain(target.name)} in namespace {self.namespace} "
                "(for another kind of job, use KIND/NAME)"
            )
        passing = error.code == 429 or error.code >= 500
        return (UnreachableError if passing else SetupError)(f"{self._host}: {plain(str(error), 500)}")


def shown_status(record: names.Json, group: int | None) -> InjectedStatus:
    """The operator is about to rewrite one that was spoilt, so that ends no watch."""
    try:
        return recorded_status(record)
    except wire.Unreadable as error:
        return {"message": str(error)} if group is None else {"message": str(error), "group": group}


async def _configure(settings: client.Configuration, kubeconfig: str | None, context: str | None) -> str:
    """Fills in the server and the credentials, and returns the default namespace."""
    chosen = kubeconfig or os.environ.get("KUBECONFIG")
    paths = chosen or os.path.expanduser("~/.kube/config")
    try:
        if not (chosen or context or os.path.exists(paths)) and _OWN_NAMESPACE.exists():
            config.load_incluster_config(settings)
            return _OWN_NAMESPACE.read_text()
        return await use_kubeconfig(settings, paths, context)
    except BAD_KUBECONFIG as error:
        raise SetupError(f"cannot use the kubeconfig {paths}: {plain(str(error))}") from error
