"""Reads a job's status from the API server that kubectl would use."""

import asyncio
import os
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast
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
from rallypoint_operator.injection.record import SELECTOR, recorded_owner, recorded_status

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


class Source:
    """A context manager. One login serves all its reads, so a watch does not run a plug-in each second."""

    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        self._namespace, self._host = namespace or "", ""

        async def configure(settings: client.Configuration) -> None:
            default_namespace = await _configure(settings, kubeconfig, context)
            self._namespace, self._host = namespace or default_namespace, settings.host

        self._login, self._stack, self._runner = Login(configure), AsyncExitStack(), asyncio.Runner()
        self._api = Api(self._login, _TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        try:
            self._runner.run(self._stack.enter_async_context(self._login))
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
        try:
            found = self._runner.run(reader(target))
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
        return [
            {"kind": kind, "namespace": self._namespace, "name": name, **status}
            for kind, name, status in found
        ]

    async def _distributed_job(self, target: Target) -> list[tuple[str, str, InjectedStatus]]:
        path = RESOURCES[names.KIND].path(quote(self._namespace, safe=""), quote(target.name, safe=""))
        job = await self._api.request("GET", path)
        if job.get("kind") != names.KIND:
            raise self._not_kubernetes()
        status = job.get("status") or {}
        # Only checked: `-o json` also shows the fields of a later release.
        wire.convert(status, InjectedStatus, f"the status of {target.name}")
        return [(names.KIND, target.name, cast(InjectedStatus, status))]

    async def _injected(self, target: Target) -> list[tuple[str, str, InjectedStatus]]:
        path = RESOURCES["ConfigMap"].path(quote(self._namespace, safe=""))
        records = await self._api.request("GET", path, labelSelector=SELECTOR)
        if records.get("kind") != "ConfigMapList":
            raise self._not_kubernetes()
        found = [
            (owner.kind, owner.name, _shown_status(record, owner.group))
            for record in records["items"]
            if (owner := recorded_owner(record)) and Target(owner.kind.lower(), owner.name) == target
        ]
        if not found:
            raise NotFoundError(
                f"no status for {plain(target.kind)}/{plain(target.name)} in namespace {self._namespace}: "
                'it must exist and have pods with the label rallypoint.dev/inject: "true". '
                "If it has no pods, look for FailedCreate Events"
            )
        return sorted(found, key=lambda gang: gang[2].get("group", 0))

    def _not_kubernetes(self) -> SetupError:
        return SetupError(f"{self._host} does not answer as a Kubernetes API server")

    def _refusal(self, target: Target, error: ApiError) -> SetupError:
        if error.code == 404 and target.kind != DISTRIBUTED_JOB:
            return self._not_kubernetes()  # a list of ConfigMaps is never absent
        if error.code == 404 and not error.explained:
            return SetupError("this cluster does not know DistributedJobs: is Rallypoint installed?")
        if error.code == 404:
            return NotFoundError(
                f"no DistributedJob {plain(target.name)} in namespace {self._namespace} "
                "(for another kind of job, use KIND/NAME)"
            )
        passing = error.code == 429 or error.code >= 500
        return (UnreachableError if passing else SetupError)(f"{self._host}: {plain(str(error), 500)}")


def _shown_status(record: names.Json, group: int | None) -> InjectedStatus:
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
