"""The HTTP port of a sidecar or a shard: /healthz, /readyz, /metrics and JSON documents."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric


class _Snapshot:
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


@asynccontextmanager
async def serving_http(
    listener: socket.socket,
    unready: Callable[[], Awaitable[str | None]],
    metrics: Callable[[], Awaitable[Iterable[Metric]]],
    documents: Mapping[str, Callable[[], object]],
) -> AsyncIterator[None]:
    process = ProcessCollector(registry=CollectorRegistry())

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        reason = await unready()
        return web.Response(text=f"{reason or 'ok'}\n", status=503 if reason else 200)

    async def exposition(request: web.Request) -> web.Response:
        body = generate_latest(_Snapshot([*await metrics(), *process.collect()]))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def document(request: web.Request) -> web.Response:
        content = documents[request.path]()
        if content is None:
            raise web.HTTPNotFound(text="nothing to report yet\n")
        return web.json_response(content)

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", exposition)]
    )
    app.add_routes(web.get(path, document) for path in documents)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
