"""Reads a job's status from the API server that kubectl would use."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic
import urllib3
import yaml
from kubernetes import client, config

from rallypoint_common.errors import SetupError
from rallypoint_operator import names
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
# The client does not check a kubeconfig's shape before it reads it.
_BAD_KUBECONFIG = (
    config.ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError, KeyError,
)  # fmt: skip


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
    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        settings = client.Configuration()
        default_namespace = _configure(settings, kubeconfig, context)
        settings.retries = 0
        self._api = client.ApiClient(settings)
        self._namespace = namespace or default_namespace

    def read(self, target: Target) -> list[dict[str, Any]]:
        """The status of each gang of the target, with its kind, namespace and name."""
        try:
            found = (
                self._distributed_job(target) if target.kind == DISTRIBUTED_JOB else self._injected(target)
            )
        except client.ApiException as error:
            raise self._refusal(target, error) from error
        except urllib3.exceptions.HTTPError as error:
            reason = plain(str(getattr(error, "reason", error)))
            raise UnreachableError(f"cannot reach {self._api.configuration.host}: {reason}") from error
        except (pydantic.ValidationError, json.JSONDecodeError) as error:
            raise self._not_kubernetes() from error
        return [
            {"kind": kind, "namespace": self._namespace, "name": name, **status}
            for kind, name, status in found
        ]

    def _distributed_job(self, target: Target) -> list[tuple[str, str, dict[str, Any]]]:
        job = client.CustomObjectsApi(self._api).get_namespaced_custom_object(
            names.GROUP, names.VERSION, self._namespace, names.PLURAL, target.name,
            _request_timeout=_TIMEOUT_SECONDS,
        )  # fmt: skip
        if not isinstance(job, dict) or job.get("kind") != names.KIND:
            raise self._not_kubernetes()
        return [(names.KIND, target.name, job.get("status") or {})]

    def _injected(self, target: Target) -> list[tuple[str, str, dict[str, Any]]]:
        records = client.CoreV1Api(self._api).list_namespaced_config_map(
            self._namespace,
            label_selector=SELECTOR,
            _request_timeout=_TIMEOUT_SECONDS,
        )
        found = [
            (owner.kind, owner.name, recorded_status(record))
            for record in self._api.sanitize_for_serialization(records.items)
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
        return SetupError(f"{self._api.configuration.host} does not answer as a Kubernetes API server")

    def _refusal(self, target: Target, error: Any) -> SetupError:
        if error.status == 404 and target.kind != DISTRIBUTED_JOB:
            return self._not_kubernetes()  # a list of ConfigMaps is never absent
        try:
            message = plain(json.loads(error.body)["message"], 500)
        except (ValueError, TypeError, KeyError):
            if error.status == 404:
                return SetupError("this cluster does not know DistributedJobs: is Rallypoint installed?")
            message = plain(str(error.reason))
        if error.status == 404:
            return NotFoundError(
                f"no DistributedJob {plain(target.name)} in namespace {self._namespace} "
                "(for another kind of job, use KIND/NAME)"
            )
        passing = not error.status or error.status == 429 or error.status >= 500
        return (UnreachableError if passing else SetupError)(f"{self._api.configuration.host}: {message}")


def _configure(settings: Any, kubeconfig: str | None, context: str | None) -> str:
    """Fills in the server and the credentials, and returns the default namespace."""
    chosen = kubeconfig or os.environ.get("KUBECONFIG")
    paths = chosen or os.path.expanduser("~/.kube/config")
    try:
        if not (chosen or context or os.path.exists(paths)) and _OWN_NAMESPACE.exists():
            config.load_incluster_config(settings)
            return _OWN_NAMESPACE.read_text()
        loader = _loader(paths, context)
        loader.load_and_set(settings)
        return str(loader.current_context["context"].get("namespace") or "default")
    except _BAD_KUBECONFIG as error:
        raise SetupError(f"cannot use the kubeconfig {paths}: {plain(str(error))}") from error


def _loader(paths: str, context: str | None) -> Any:
    """As kubectl does and the client does not, skips empty files and takes the first current-context."""
    used = [path for path in paths.split(os.pathsep) if not os.path.isfile(path) or os.path.getsize(path)]
    merger = config.kube_config.KubeConfigMerger(os.pathsep.join(used))
    if merger.config is None:
        raise SetupError(f"no kubeconfig at {paths}")
    contexts = [context, *(file.get("current-context") for file in merger.config_files.values())]
    return config.kube_config.KubeConfigLoader(
        merger.config, active_context=next(filter(None, contexts), None), config_base_path=None
    )
