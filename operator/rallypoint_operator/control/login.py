"""The connection to the API server, with credentials that are fetched anew whenever it refuses them."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

import kubernetes.client
import yaml
from kubernetes.aio import client, config
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import kube_config

from rallypoint_common.errors import SetupError
from rallypoint_operator.diagnosis.text import plain

# The least time between two renewals, so that credentials which stay bad cause no flood.
RENEW_SECONDS = 3
_LOAD_SECONDS = 120
# The client does not check a kubeconfig's shape before it reads it.
BAD_KUBECONFIG = (
    config.ConfigException, kube_config.ConfigException, yaml.YAMLError,
    OSError, ValueError, TypeError, AttributeError, KeyError,
)  # fmt: skip

Configure = Callable[[client.Configuration], Awaitable[object]]
"""Fills in the server and the credentials: reads token files, and runs exec plug-ins. Raises SetupError."""

logger = logging.getLogger(__name__)


class Login:
    def __init__(self, configure: Configure) -> None:
        self._configure = configure
        self._renewing = asyncio.Lock()
        self._renewed_at = -math.inf

    async def __aenter__(self) -> Self:
        self.client = await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.client.close()

    async def renew(self, refused: client.ApiClient) -> None:
        """Replaces the client, unless another caller has just tried. The next refusal tries again."""
        refused_at = time.monotonic()
        async with self._renewing:
            if refused is not self.client or self._renewed_at > refused_at:
                return
            await asyncio.sleep(self._renewed_at + RENEW_SECONDS - time.monotonic())
            self._renewed_at = time.monotonic()
            try:
                fresh = await self._connect()
            except SetupError as error:
                logger.warning("cannot renew the credentials: %s", error)
                return
            # A plug-in that fails is only logged. Anonymous requests would get 403, and no further renewal.
            if _has_credentials(fresh) or not _has_credentials(refused):
                self.client = fresh
                await refused.close()

    async def _connect(self) -> client.ApiClient:
        # aiohttp would otherwise send a netrc's password in place of the token.
        configuration = client.Configuration(client_session_kwargs={"trust_env": False})
        try:
            async with asyncio.timeout(_LOAD_SECONDS):
                await self._configure(configuration)
            if token := configuration.api_key.get("BearerToken"):
                configuration.api_key["BearerToken"] = token.strip()  # a token file often ends in a newline
            return client.ApiClient(configuration)
        except TimeoutError:
            raise SetupError(f"the kubeconfig's plug-in gave no credentials in {_LOAD_SECONDS} s") from None
        except OSError as error:
            raise SetupError(f"cannot use the kubeconfig's certificates: {plain(str(error))}") from None


def _has_credentials(one: client.ApiClient) -> bool:
    return bool(one.configuration.api_key or one.configuration.cert_file)


async def use_kubeconfig(
    configuration: client.Configuration, paths: str, context: str | None = None, save: bool = False
) -> str:
    """Returns the context's namespace. Raises one of BAD_KUBECONFIG, or SetupError.

    The package's blocking loader reads it, since its asyncio one fails on OIDC tokens and on many plug-ins.
    With `save`, a refreshed OIDC token is written back, so that the next renewal can use its refresh token.
    """
    loader, read = _loader(paths, context, save), kubernetes.client.Configuration()
    await asyncio.to_thread(loader.load_and_set, read)
    for name in "host", "api_key", "ssl_ca_cert", "cert_file", "key_file", "verify_ssl", "tls_server_name":
        setattr(configuration, name, getattr(read, name))
    configuration.proxy = None if should_bypass_proxies(read.host, read.no_proxy or "") else read.proxy
    return str(loader.current_context["context"].get("namespace") or "default")


def _loader(paths: str, context: str | None, save: bool) -> Any:
    """As kubectl does and the client does not, skips empty files and takes the first current-context."""
    used = [path for path in paths.split(os.pathsep) if not os.path.isfile(path) or os.path.getsize(path)]
    merger = kube_config.KubeConfigMerger(os.pathsep.join(used))
    if merger.config is None:
        raise SetupError(f"no kubeconfig at {paths}")
    contexts = [context, *(file.get("current-context") for file in merger.config_files.values())]
    return kube_config.KubeConfigLoader(
        merger.config,
        active_context=next(filter(None, contexts), None),
        config_base_path=None,
        config_persister=merger.save_changes if save else None,
    )


def operator_login(kubeconfig: str | None) -> Login:
    async def configure(configuration: client.Configuration) -> None:
        try:
            if kubeconfig:
                await use_kubeconfig(configuration, kubeconfig, save=True)
            else:
                config.load_incluster_config(configuration)
        except BAD_KUBECONFIG as error:
            hint = "" if kubeconfig else " Outside a cluster, pass --kubeconfig."
            raise SetupError(f"cannot find the cluster: {plain(str(error))}{hint}") from None

    return Login(configure)
