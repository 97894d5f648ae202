"""Runs a command in a pod, as `kubectl exec` does."""

import json
from collections import defaultdict
from dataclasses import dataclass

import aiohttp
from kubernetes.aio.client import ApiClient

from rallypoint_operator.control.api import RESOURCES, ApiError

_PROTOCOL = "v4.channel.k8s.io"
_STDOUT, _STDERR, _OUTCOME = 1, 2, 3


@dataclass(frozen=True)
class ExecResult:
    stdout: bytes
    problem: str
    """Empty if the command succeeded."""


async def exec_in_pod(
    client: ApiClient, namespace: str, pod: str, container: str, command: list[str]
) -> ExecResult:
    """Raises one of the API's REQUEST_ERRORS."""
    query = [("container", container), ("stdout", "true"), ("stderr", "true")]
    _, url, headers, _, _ = await client.param_serialize(
        "GET",
        f"{RESOURCES['Pod'].path(namespace, pod)}/exec",
        query_params=[*query, *(("command", word) for word in command)],
        auth_settings=["BearerToken"],
    )
    streams, settings = defaultdict[int, bytearray](bytearray), client.configuration
    try:
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(
                url,
                headers=headers,
                protocols=[_PROTOCOL],
                ssl=client.rest_client.ssl_context,
                server_hostname=settings.tls_server_name,
                proxy=settings.proxy,
            ) as socket,
        ):
            async for message in socket:
                if message.type is aiohttp.WSMsgType.BINARY and message.data:
                    streams[message.data[0]] += message.data[1:]
    except aiohttp.WSServerHandshakeError as error:
        raise ApiError(error.status, {}) from error
    return ExecResult(bytes(streams[_STDOUT]), _problem(streams[_OUTCOME], streams[_STDERR]))


def _problem(outcome: bytearray, stderr: bytearray) -> str:
    try:
        status = json.loads(outcome)
    except ValueError:
        return "the connection broke"
    if status.get("status") == "Success":
        return ""
    last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line.removeprefix("rallypoint: ") or str(status.get("message", "it failed"))
