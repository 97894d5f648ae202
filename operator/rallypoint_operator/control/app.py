"""Starts the operator, and keeps it going through an API server's bad times."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress

import aiohttp
from prometheus_client.core import GaugeMetricFamily, Metric

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import first_to_end, listening_socket
from rallypoint_common.web import serving_http
from rallypoint_operator import names
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.control.api import REQUEST_ERRORS, Api, ApiError
from rallypoint_operator.control.cluster import MIRRORED_KINDS, Cluster
from rallypoint_operator.control.injected import InjectionController
from rallypoint_operator.control.jobs import JobController
from rallypoint_operator.control.leadership import REQUEST_TIMEOUT, Leadership
from rallypoint_operator.control.login import operator_login
from rallypoint_operator.control.metrics import JobMetrics
from rallypoint_operator.control.watches import Watches
from rallypoint_operator.injection import record
from rallypoint_operator.names import Json

SWEEP_SECONDS = 60
RETRY_SECONDS = 2

logger = logging.getLogger(__name__)


def _watch_children(watches: Watches, cluster: Cluster) -> None:
    def notice_child(body: Json, deleted: bool) -> None:
        cluster.loops.wake(cluster.mirror.note(body, deleted))

    def notice_rejection(event: Json, deleted: bool) -> None:
        for key in [] if deleted else cluster.mirror.note_rejection(event):
            cluster.loops.wake(key)

    for kind in MIRRORED_KINDS:
        watches.add(kind, notice_child, labels=names.GANG_LABEL)
    watches.add("Event", notice_rejection, fields="reason=FailedCreate")


async def _listing_error(api: Api, namespace: str | None) -> Exception | None:
    scope = f"namespaces/{namespace}/" if namespace else ""
    try:
        await api.request("GET", f"/apis/{names.API_VERSION}/{scope}{names.PLURAL}", None, limit="1")
    except REQUEST_ERRORS as error:
        return error
    return None


def _cannot_list(error: Exception) -> str:
    return f"cannot list DistributedJobs (is the CRD installed?): {error}"


async def _await_api(api: Api, namespace: str | None) -> None:
    """kopf looks for the CRD only once. Exiting makes the kubelet try again."""
    while error := await _listing_error(api, namespace):
        if not (isinstance(error, ApiError) and (error.code >= 500 or error.code == 429)):
            raise SetupError(_cannot_list(error))
        logger.warning("waiting for the API server: %s", error)
        await asyncio.sleep(RETRY_SECONDS)


async def _sweep(cluster: Cluster) -> None:
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        cluster.mirror.sweep()


async def _serve(
    cluster: Cluster, watches: Watches, metrics: JobMetrics, namespace: str | None, injection: bool
) -> None:
    """Until the watches fail. Nothing is kept from one call to the next, as if the operator had restarted."""
    _watch_children(watches, cluster)
    watches.add(names.KIND, JobController(cluster, metrics).notice)
    if injection:
        injected = InjectionController(cluster, metrics)
        watches.add("Pod", injected.notice_pod)
        watches.add("ConfigMap", injected.notice_record, labels=record.SELECTOR)
    sweeping = asyncio.create_task(_sweep(cluster))
    try:
        await watches.run(namespace)
    finally:
        sweeping.cancel()
        metrics.clear()
        await cluster.loops.close()


async def _act_while_leading(leadership: Leadership, act: Callable[[], Awaitable[None]]) -> None:
    async def take_turns() -> None:
        while True:
            await leadership.won.wait()
            await first_to_end(act(), leadership.lost.wait())

    await first_to_end(take_turns(), leadership.run())


async def run_operator(
    installation: Installation,
    namespace: str | None,
    kubeconfig: str | None,
    metrics_address: Address,
    injection: bool,
    lease: tuple[str, str] | None = None,
) -> None:
    """Runs until SIGTERM or SIGINT. With a `lease`, by namespace and name, it acts only as its holder."""
    logging.getLogger("kopf").setLevel(logging.WARNING)
    this_task = asyncio.current_task()
    assert this_task is not None

    def take_signals() -> None:
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, this_task.cancel)

    take_signals()
    async with AsyncExitStack() as stack:
        stack.enter_context(suppress(asyncio.CancelledError))
        login = await stack.enter_async_context(operator_login(kubeconfig))
        leadership = Leadership(Api(login, REQUEST_TIMEOUT), *lease) if lease else None
        may_write = leadership.may_write if leadership else lambda: True
        api, metrics = Api(login, may_write=may_write), JobMetrics()
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))

        async def why_unready() -> str | None:
            error = await _listing_error(api, namespace)
            return _cannot_list(error) if error else None

        async def collect() -> Iterable[Metric]:
            meaning = "Whether this operator is the one that acts."
            return [GaugeMetricFamily("rallypoint_operator_active", meaning, may_write()), *metrics.collect()]

        await stack.enter_async_context(
            serving_http(listening_socket(metrics_address), why_unready, collect, {})
        )
        await _await_api(api, namespace)
        logger.info("serving %s", f"namespace {namespace}" if namespace else "all namespaces")

        async def act() -> None:
            while True:
                cluster, watches = Cluster(api, http, installation), Watches(login, take_signals)
                await _serve(cluster, watches, metrics, namespace, injection)
                await asyncio.sleep(RETRY_SECONDS)

        await (_act_while_leading(leadership, act) if leadership else act())
