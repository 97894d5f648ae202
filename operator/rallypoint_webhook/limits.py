"""The namespaces' quotas and limit ranges, which are all that the webhook reads from the API."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rallypoint_common.errors import SetupError
from rallypoint_operator.control.api import REQUEST_ERRORS, Api
from rallypoint_operator.control.login import operator_login
from rallypoint_operator.control.namespaces import read_limits
from rallypoint_operator.namespace_limits import NamespaceLimits

FRESH_SECONDS = 5
_PATIENCE_SECONDS = 2

logger = logging.getLogger(__name__)


class RecentLimits:
    """A job's pods arrive together, and share one reading."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._readings: dict[str, asyncio.Task[NamespaceLimits]] = {}

    async def of(self, namespace: str) -> NamespaceLimits:
        if namespace not in self._readings:
            self._readings[namespace] = asyncio.create_task(self._read(namespace))
            asyncio.get_running_loop().call_later(FRESH_SECONDS, self._readings.pop, namespace)
        return await asyncio.shield(self._readings[namespace])

    async def _read(self, namespace: str) -> NamespaceLimits:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await read_limits(self._api, namespace)
        except REQUEST_ERRORS as error:
            # Most namespaces demand nothing, so this is no reason to refuse a pod.
            logger.warning("cannot read the limits of namespace %s: %r", namespace, error)
            return NamespaceLimits()


@asynccontextmanager
async def limits_of_own_cluster() -> AsyncIterator[RecentLimits]:
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise SetupError("--read-limits works only in a pod, with that pod's service account")
    async with operator_login(kubeconfig=None) as login:
        yield RecentLimits(Api(login))
