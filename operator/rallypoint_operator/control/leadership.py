"""Lets one of several operators act, by a Lease. No two clocks are compared.

The holder writes only within _VALID seconds of asking for its last renewal. Another takes over only after it
has seen the Lease unchanged for _DURATION. So one that was frozen is silent when it wakes.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime

from rallypoint_common.errors import SetupError
from rallypoint_operator.control.api import REQUEST_ERRORS, RESOURCES, Api, ApiError
from rallypoint_operator.names import Json

_DURATION = 12
_VALID = 9
_RENEW_EVERY = 2
_LOOK_EVERY = 1
REQUEST_TIMEOUT = 3

logger = logging.getLogger(__name__)


class Leadership:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self.won, self.lost = asyncio.Event(), asyncio.Event()
        self._api, self._namespace, self._name = api, namespace, name
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._valid_until = -math.inf
        self._lease: Json | None = None
        self._unchanged_since = 0.0
        self._claiming = False

    def may_write(self) -> bool:
        return time.monotonic() < self._valid_until

    async def run(self) -> None:
        """Until cancelled, and then it frees the Lease. Raises SetupError if it has no right to that."""
        try:
            while True:
                try:
                    await self._step()
                except REQUEST_ERRORS as error:
                    if isinstance(error, ApiError) and error.code in (403, 404):
                        raise SetupError(
                            f"cannot use the Lease {self._namespace}/{self._name}: {error}"
                        ) from None
                    if not (isinstance(error, ApiError) and error.code == 409):
                        logger.warning("the Lease %s/%s: %r", self._namespace, self._name, error)
                await asyncio.sleep(_RENEW_EVERY if self.may_write() else _LOOK_EVERY)
        finally:
            await self._resign()

    async def _step(self) -> None:
        lease = await self._api.get("Lease", self._namespace, self._name)
        now = time.monotonic()
        if lease != self._lease:
            self._lease, self._unchanged_since = lease, now
        holder = _holder_of(lease)
        if holder and holder != self._identity:
            self._stand_by(holder)
            if now - self._unchanged_since < _DURATION:
                return
        self._claiming = True
        await self._write(self._identity)
        self._valid_until = now + _VALID
        if not self.won.is_set():
            logger.info("this operator is the active one, as %s", self._identity)
            self.lost.clear()
            self.won.set()

    def _stand_by(self, holder: str) -> None:
        self._valid_until, self._claiming = -math.inf, False
        if not self.lost.is_set():
            logger.info("standing by, since %s is the active operator", holder)
            self.won.clear()
            self.lost.set()

    async def _write(self, holder: str) -> None:
        """Fails with 409 if the Lease has changed since it was read."""
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": _DURATION,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if self._lease is None:
            metadata = {"name": self._name, "namespace": self._namespace}
            kind = {"apiVersion": RESOURCES["Lease"].api_version, "kind": "Lease"}
            self._lease = await self._api.create(kind | {"metadata": metadata, "spec": spec})
        else:
            patch = {
                "metadata": {"resourceVersion": self._lease["metadata"]["resourceVersion"]},
                "spec": spec,
            }
            path = RESOURCES["Lease"].path(self._namespace, self._name)
            try:
                self._lease = await self._api.request("PATCH", path, patch)
            except ApiError as error:  # one that was deleted meanwhile is made again next time
                raise ApiError(409, {}) if error.code == 404 else error from None

    async def _resign(self) -> None:
        self._valid_until = -math.inf
        if self._claiming:
            with suppress(*REQUEST_ERRORS):
                await self._free()

    async def _free(self) -> None:
        """A write that was cancelled may land all the same, even after the Lease has been read again."""
        for _ in range(2):
            self._lease = await self._api.get("Lease", self._namespace, self._name)
            if _holder_of(self._lease) != self._identity:
                return
            try:
                await self._write("")
                return
            except ApiError as error:
                if error.code != 409:
                    raise


def _holder_of(lease: Json | None) -> str:
    return (lease or {}).get("spec", {}).get("holderIdentity") or ""
