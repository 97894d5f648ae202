"""The HTTP port of a sidecar or a shard: /healthz, /readyz, /metrics and JSON documents.

Every pod starts one before its ranks can meet, and importing a web framework takes as long as all the rest.
"""

import asyncio
import contextlib
import json
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

import h11

if TYPE_CHECKING:
    from prometheus_client.core import Metric

log = logging.getLogger(__name__)
_IDLE_SECONDS = 300


class _Page(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


def _text(status: HTTPStatus, text: str = "") -> _Page:
    return _Page(status, f"{text or status.phrase}\n".encode(errors="replace"))


@dataclass(frozen=True)
class _Site:
    unready: Callable[[], Awaitable[str | None]]
    metrics: "Callable[[], Awaitable[Iterable[Metric]]]"
    documents: Mapping[str, Callable[[], object]]

    async def page(self, request: h11.Request) -> _Page:
        if request.method not in (b"GET", b"HEAD"):
            return _text(HTTPStatus.METHOD_NOT_ALLOWED)
        path = request.target.decode().partition("?")[0]
        try:
            return await self._page_at(path)
        except Exception:
            log.exception("cannot serve %s", path)
            return _text(HTTPStatus.INTERNAL_SERVER_ERROR)

    async def _page_at(self, path: str) -> _Page:
        if path in ("/healthz", "/readyz"):
            reason = await self.unready() if path == "/readyz" else None
            return _text(HTTPStatus.SERVICE_UNAVAILABLE, reason) if reason else _text(HTTPStatus.OK, "ok")
        if path == "/metrics":
            from rallypoint_common.exposition import CONTENT_TYPE, exposition  # most pods are never scraped

            return _Page(HTTPStatus.OK, exposition(await self.metrics()), CONTENT_TYPE)
        if path not in self.documents:
            return _text(HTTPStatus.NOT_FOUND)
        if (content := self.documents[path]()) is None:
            return _text(HTTPStatus.NOT_FOUND, "nothing to report yet")
        return _Page(HTTPStatus.OK, json.dumps(content).encode(), "application/json; charset=utf-8")


async def _read_request(connection: h11.Connection, reader: asyncio.StreamReader) -> h11.Request | None:
    """None if the client has closed. A body is read and dropped."""
    request = None
    while not isinstance(event := connection.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
        if event is h11.NEED_DATA:
            connection.receive_data(await reader.read(2**14))
        elif isinstance(event, h11.Request):
            request = event
    return request


def _encode(connection: h11.Connection, page: _Page, with_body: bool = True) -> bytes:
    headers = [("Content-Type", page.content_type), ("Content-Length", str(len(page.body)))]
    head = h11.Response(status_code=page.status, reason=page.status.phrase, headers=headers)
    events = [head, *([h11.Data(page.body)] if with_body else []), h11.EndOfMessage()]
    return b"".join(connection.send(event) or b"" for event in events)


async def _converse(site: _Site, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    connection = h11.Connection(h11.SERVER)
    while True:
        async with asyncio.timeout(_IDLE_SECONDS):
            try:
                request = await _read_request(connection, reader)
            except h11.RemoteProtocolError as error:
                writer.write(_encode(connection, _Page(HTTPStatus(error.error_status_hint), b""), False))
                return
            if request is None:
                return
            writer.write(_encode(connection, await site.page(request), request.method != b"HEAD"))
            await writer.drain()
        if connection.our_state is not h11.DONE:
            return
        connection.start_next_cycle()
        await asyncio.sleep(0)  # a client that sends many requests at once must not hold up the ranks


@contextlib.asynccontextmanager
async def serving_http(
    listener: socket.socket,
    unready: Callable[[], Awaitable[str | None]],
    metrics: "Callable[[], Awaitable[Iterable[Metric]]]",
    documents: Mapping[str, Callable[[], object]],
) -> AsyncIterator[None]:
    site, clients = _Site(unready, metrics, documents), set[asyncio.StreamWriter]()

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients.add(writer)
        # uvloop raises RuntimeError for a write after the client has gone.
        with contextlib.closing(writer), contextlib.suppress(OSError, RuntimeError, asyncio.CancelledError):
            await _converse(site, reader, writer)
        clients.remove(writer)

    server = await asyncio.start_server(attend, sock=listener)
    try:
        yield
    finally:
        server.close()
        for writer in clients:
            writer.close()
