"""The Kubernetes API as plain JSON, over the kubernetes package's asyncio client."""

import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import aiohttp
from kubernetes.aio.client import ApiClient

from rallypoint_operator import names
from rallypoint_operator.control.login import Login
from rallypoint_operator.names import Json

PAGE_SIZE = 200


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str

    def path(self, namespace: str, name: str = "") -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        return f"{root}/{self.api_version}/namespaces/{namespace}/{self.plural}/{name}".rstrip("/")


RESOURCES = {
    names.KIND: Resource(names.API_VERSION, names.PLURAL),
    "ConfigMap": Resource("v1", "configmaps"),
    "Event": Resource("v1", "events"),
    "Job": Resource("batch/v1", "jobs"),
    "Lease": Resource("coordination.k8s.io/v1", "leases"),
    "LimitRange": Resource("v1", "limitranges"),
    "NetworkPolicy": Resource("networking.k8s.io/v1", "networkpolicies"),
    "Pod": Resource("v1", "pods"),
    "PodDisruptionBudget": Resource("policy/v1", "poddisruptionbudgets"),
    "ResourceQuota": Resource("v1", "resourcequotas"),
    "Secret": Resource("v1", "secrets"),
    "Service": Resource("v1", "services"),
    "ServiceAccount": Resource("v1", "serviceaccounts"),
    "StatefulSet": Resource("apps/v1", "statefulsets"),
}


class ApiError(Exception):
    def __init__(self, code: int, status: Json) -> None:
        super().__init__(status.get("message") or f"HTTP {code}")
        self.code = code
        self.explained = "message" in status
        """It came as Kubernetes' own Status, and not from a proxy or for a path that no API serves."""
        # Admission can answer a creation with a 409 too, when it loses a race to update a quota.
        self.already_exists = status.get("reason") == "AlreadyExists"
        self.names_a_field = any(
            "field" in cause for cause in (status.get("details") or {}).get("causes", ())
        )


class NotKubernetes(aiohttp.ClientError):
    """A request succeeded, but its answer is no JSON object."""


class NotLeading(aiohttp.ClientError):
    """A write was not sent, since another operator may have taken over."""


REQUEST_ERRORS = (ApiError, aiohttp.ClientError, TimeoutError)


def _parsed(data: bytes) -> Json | None:
    try:
        parsed = json.loads(data)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


class Api:
    def __init__(
        self, login: Login, timeout: float = 30, may_write: Callable[[], bool] = lambda: True
    ) -> None:
        self._login, self._timeout, self._may_write = login, timeout, may_write

    async def request(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        """Raises one of REQUEST_ERRORS."""
        client = self._login.client
        code, answer = await self._send(client, method, path, body, query)
        if code == 401:
            await self._login.renew(client)
            code, answer = await self._send(self._login.client, method, path, body, query)
        if code >= 300:
            raise ApiError(code, answer or {})
        if answer is None:
            raise NotKubernetes(f"{client.configuration.host} does not answer as a Kubernetes API server")
        return answer

    async def text(self, path: str, **query: str) -> str:
        """As of a pod's log. Raises one of REQUEST_ERRORS."""
        code, answer = await self._exchange(self._login.client, "GET", path, None, query)
        if code >= 300:
            raise ApiError(code, _parsed(answer) or {})
        return answer.decode(errors="replace")

    async def _send(
        self, client: ApiClient, method: str, path: str, body: Json | None, query: dict[str, str]
    ) -> tuple[int, Json | None]:
        code, answer = await self._exchange(client, method, path, body, query)
        return code, _parsed(answer)

    async def _exchange(
        self, client: ApiClient, method: str, path: str, body: Json | None, query: dict[str, str]
    ) -> tuple[int, bytes]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, _, _ = await client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        if method != "GET" and not self._may_write():
            raise NotLeading("this operator's Lease has run out")
        response = await client.call_api(method, url, headers, body, _request_timeout=self._timeout)
        return response.status, await response.read()

    async def _unless_missing(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return await self.request(method, path, body)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        return await self.get_at(RESOURCES[kind].path(namespace, name))

    async def get_at(self, path: str) -> Json | None:
        return await self._unless_missing("GET", path)

    async def pages(self, kind: str, namespace: str, selector: str) -> AsyncIterator[Json]:
        """The pages of one consistent list, whose items have their kind filled in."""
        query = {"labelSelector": selector, "limit": str(PAGE_SIZE)}
        while True:
            page = await self.request("GET", RESOURCES[kind].path(namespace), None, **query)
            for item in page["items"]:
                item["kind"] = kind
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def create(self, body: Json, dry_run: bool = False) -> Json:
        path = RESOURCES[body["kind"]].path(body["metadata"]["namespace"])
        return await self.request("POST", path, body, **({"dryRun": "All"} if dry_run else {}))

    async def patch(self, kind: str, namespace: str, name: str, patch: Json) -> Json | None:
        return await self._unless_missing("PATCH", RESOURCES[kind].path(namespace, name), patch)

    async def replace_status(self, body: Json) -> Json:
        """Fails with 409 if the object has changed since `body` was read."""
        path = RESOURCES[body["kind"]].path(body["metadata"]["namespace"], body["metadata"]["name"])
        return await self.request("PUT", f"{path}/status", body)

    async def delete(self, kind: str, namespace: str, name: str, uid: str, foreground: bool = False) -> None:
        """Spares a later object of the same name. In the foreground, it stays until its pods are gone."""
        options = {
            "preconditions": {"uid": uid},
            "propagationPolicy": "Foreground" if foreground else "Background",
        }
        try:
            await self._unless_missing("DELETE", RESOURCES[kind].path(namespace, name), options)
        except ApiError as error:
            if error.code != 409:
                raise
