"""Starts the operator. kopf watches, and each handler only notes what it saw and wakes a loop.

There are no kopf change handlers, timers or daemons, so kopf writes nothing and adds no finalizer.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any

import aiohttp
import kopf
import yaml
from kubernetes.aio import client, config
from prometheus_client.core import Metric

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import listening_socket
from rallypoint_common.web import serving_http
from rallypoint_operator import names
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.control.api import RESOURCES, Api, ApiError
from rallypoint_operator.control.cluster import MIRRORED_KINDS, Cluster
from rallypoint_operator.control.injected import InjectionController
from rallypoint_operator.control.jobs import JobController
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.injection import record
from rallypoint_operator.names import Json

SWEEP_SECONDS = 60


class Watches:
    """Registers kopf handlers. A kind has one watch, so its selectors hold for all its handlers."""

    def __init__(self) -> None:
        self.registry = kopf.OperatorRegistry()
        self.settings = _settings()
        self._count = 0

    def add(
        self, kind: str, notice: Callable[[Json, bool], object], labels: str = "", fields: str = ""
    ) -> None:
        """`notice(body, deleted)` runs in the event loop, and must not block."""
        resource = RESOURCES[kind]
        group, _, version = resource.api_version.rpartition("/")
        selector = group, version, resource.plural
        if labels:
            self.settings.watching.label_selectors[selector] = labels
        if fields:
            self.settings.watching.field_selectors[selector] = fields

        async def handle(event: kopf.RawEvent, **_: Any) -> None:
            notice(dict(event["object"]), event["type"] == "DELETED")

        self._count += 1
        kopf.on.event(*selector, id=f"{kind}-{self._count}", registry=self.registry)(handle)


class _NoDiffBase(kopf.DiffBaseStorage):
    """Saves kopf from copying every pod to compare it for change handlers, of which there are none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # needs no right to watch namespaces and CRDs
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 30
    settings.watching.chunk_size = 200
    # kopf holds each object's last event for this long.
    settings.queueing.idle_timeout = 0.1
    return settings


async def _configuration(kubeconfig: str | None) -> client.Configuration:
    configuration = client.Configuration()
    try:
        if kubeconfig:
            await config.load_kube_config(kubeconfig, client_configuration=configuration)
        else:
            config.load_incluster_config(configuration)
    except (config.ConfigException, yaml.YAMLError) as error:
        hint = "" if kubeconfig else " Outside a cluster, pass --kubeconfig."
        raise SetupError(f"cannot find the cluster: {plain(str(error))}{hint}") from None
    return configuration


def _log_in_as(configuration: client.Configuration, registry: kopf.OperatorRegistry) -> None:
    """Gives kopf the credentials that our own client uses. It asks again when a token has expired."""

    async def login(**_: Any) -> kopf.ConnectionInfo:
        scheme, _space, token = (await configuration.get_api_key_with_prefix("BearerToken") or "").partition(
            " "
        )
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            scheme=scheme or None,
            token=token.strip() or None,
        )

    kopf.on.login(registry=registry)(login)


def _watch_children(watches: Watches, cluster: Cluster) -> None:
    def notice_child(body: Json, deleted: bool) -> None:
        cluster.loops.wake(cluster.mirror.note(body, deleted))

    def notice_rejection(event: Json, deleted: bool) -> None:
        for key in [] if deleted else cluster.mirror.note_rejection(event):
            cluster.loops.wake(key)

    for kind in MIRRORED_KINDS:
        watches.add(kind, notice_child, labels=names.GANG_LABEL)
    watches.add("Event", notice_rejection, fields="reason=FailedCreate")


async def _why_unready(api: Api, namespace: str | None) -> str | None:
    scope = f"namespaces/{namespace}/" if namespace else ""
    try:
        await api.request("GET", f"/apis/{names.API_VERSION}/{scope}{names.PLURAL}", None, limit="1")
    except (ApiError, aiohttp.ClientError, TimeoutError) as error:
        return f"cannot list DistributedJobs (is the CRD installed?): {error}"
    return None


async def _sweep(cluster: Cluster) -> None:
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        cluster.mirror.sweep()


async def run_operator(
    installation: Installation,
    namespace: str | None,
    kubeconfig: str | None,
    metrics_address: Address,
    injection: bool,
) -> None:
    """Runs until SIGTERM or SIGINT."""
    logging.getLogger("kopf").setLevel(logging.WARNING)
    configuration = await _configuration(kubeconfig)
    listener = listening_socket(metrics_address)
    async with AsyncExitStack() as stack:
        api = Api(await stack.enter_async_context(client.ApiClient(configuration)))
        # kopf looks for the CRD only once. Exiting makes the kubelet try again.
        if problem := await _why_unready(api, namespace):
            raise SetupError(problem)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        cluster, metrics, watches = Cluster(api, http, installation), JobMetrics(), Watches()
        stack.push_async_callback(cluster.loops.close)
        stack.callback(asyncio.create_task(_sweep(cluster)).cancel)

        _log_in_as(configuration, watches.registry)
        _watch_children(watches, cluster)
        watches.add(names.KIND, JobController(cluster, metrics).notice)
        if injection:
            injected = InjectionController(cluster, metrics)
            watches.add("Pod", injected.notice_pod)
            watches.add("ConfigMap", injected.notice_record, labels=record.SELECTOR)

        async def collect() -> Iterable[Metric]:
            return metrics.collect()

        await stack.enter_async_context(
            serving_http(listener, lambda: _why_unready(api, namespace), collect, {})
        )
        logging.getLogger(__name__).info(
            "serving %s", f"namespace {namespace}" if namespace else "all namespaces"
        )
        await kopf.operator(
            registry=watches.registry,
            settings=watches.settings,
            standalone=True,
            clusterwide=namespace is None,
            namespaces=[namespace] if namespace else [],
        )
