"""The webhook's HTTPS server."""

import asyncio
import gc
import logging
import ssl
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import Counter
from prometheus_client.core import Metric

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import listening_socket
from rallypoint_common.web import serving_http
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.names import Json
from rallypoint_operator.namespace_limits import NamespaceLimits
from rallypoint_webhook.admission import advise, respond
from rallypoint_webhook.limits import RecentLimits, limits_of_own_cluster

RELOAD_SECONDS = 1
# The API server takes objects of up to 3 MiB.
MAX_REVIEW_BYTES = 4 * 2**20
_OUTCOMES = ("injected", "unchanged", "refused")

logger = logging.getLogger(__name__)


class Certificate:
    """A TLS context that follows its two files."""

    def __init__(self, cert_file: Path, key_file: Path) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._files = cert_file, key_file
        self._loaded: list[bytes] = []
        self._load()

    def _load(self) -> None:
        try:
            contents = [path.read_bytes() for path in self._files]
            if contents == self._loaded:
                return
            # A load that fails half-way spoils its context, so a spare one goes first.
            for context in ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context:
                context.load_cert_chain(*self._files, password="")
        except OSError as error:
            cert_file, key_file = self._files
            raise SetupError(
                f"{cert_file} and {key_file} are not a PEM certificate and its unencrypted key: {error}"
            ) from None
        self._loaded = contents
        logger.info("loaded the certificate %s", self._files[0])

    async def follow(self) -> None:
        logged = ""
        while True:
            await asyncio.sleep(RELOAD_SECONDS)
            try:
                self._load()
                logged = ""
            except SetupError as error:
                if logged != str(error):
                    logger.warning("keeping the earlier certificate: %s", logged := str(error))


def _route(kind: str, answer: Callable[[Json], Awaitable[Json]]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            response = await answer((await request.json())["request"])
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            logger.warning("cannot read a request: %r", error)
            raise web.HTTPBadRequest(text=f"not an AdmissionReview of a {kind}: {error!r}\n") from None
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    return handle


def _application(
    installation: Installation, admissions: Counter, limits: RecentLimits | None
) -> web.Application:
    async def answer_pod(review: Json) -> Json:
        demands = await limits.of(review["namespace"]) if limits else NamespaceLimits()
        response = respond(review, installation, demands)
        if response["allowed"]:
            admissions.labels("injected" if "patch" in response else "unchanged").inc()
        else:
            admissions.labels("refused").inc()
            logger.info("refused a pod in %s: %s", review["namespace"], response["status"]["message"])
        return response

    async def answer_job(review: Json) -> Json:
        return advise(review)

    application = web.Application(client_max_size=MAX_REVIEW_BYTES)
    application.add_routes(
        [web.post("/mutate", _route("pod", answer_pod)), web.post("/advise", _route("job", answer_job))]
    )
    return application


async def run_webhook(
    installation: Installation,
    listen: Address,
    certificate: Certificate,
    metrics: Address | None,
    read_limits: bool = False,
) -> None:
    """Serves until cancelled."""
    admissions = Counter("rallypoint_webhook_admissions", "Pods reviewed.", ["outcome"], registry=None)
    for outcome in _OUTCOMES:
        admissions.labels(outcome)

    async def unready() -> None:
        return None

    async def collect() -> Iterable[Metric]:
        return admissions.collect()

    async with AsyncExitStack() as stack:
        limits = await stack.enter_async_context(limits_of_own_cluster()) if read_limits else None
        runner = web.AppRunner(
            _application(installation, admissions, limits), access_log=None, shutdown_timeout=2
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listening_socket(listen), ssl_context=certificate.context).start()
        if metrics:
            await stack.enter_async_context(serving_http(listening_socket(metrics), unready, collect, {}))
        # A full collection over what the imports allocated would stall every admission in flight.
        gc.freeze()
        logger.info("serving admissions on %s", listen)
        await certificate.follow()
