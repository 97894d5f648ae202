"""Provides, reads and releases the store of any gang."""

import asyncio
import json
import secrets
import time
from collections.abc import Mapping
from typing import cast

import aiohttp

from rallypoint_common.address import Address
from rallypoint_contracts.roster import Roster
from rallypoint_operator import names
from rallypoint_operator.children import store
from rallypoint_operator.children.store import StoreRequest
from rallypoint_operator.control.api import ApiError
from rallypoint_operator.control.cluster import ChildRejected, Cluster
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.gang.store_state import StoreReports, sysctl_refusal, tuning_advice
from rallypoint_operator.names import Gang, Json

MAX_REPORT_BYTES = 16 * 2**20
ROSTER_GRACE_SECONDS = 5
_TIMEOUT = aiohttp.ClientTimeout(total=2)


def store_is_whole(cluster: Cluster, request: StoreRequest) -> bool:
    observed = cluster.observed(request.gang)
    surroundings = store.store_surroundings(request, cluster.installation)
    return observed.shard_set is not None and all(map(observed.has, surroundings))


async def provide_password(cluster: Cluster, gang: Gang, co_owner: Json | None = None) -> None:
    secret = store.password_secret(gang, secrets.token_hex(32))
    if co_owner:
        secret["metadata"]["ownerReferences"].append(co_owner)
    try:
        await cluster.create(gang, secret)
    except ChildRejected:
        # A full quota answers before "already exists" can. Every other child is made after the password.
        if not cluster.observed(gang).others:
            raise


async def provide_store(cluster: Cluster, request: StoreRequest) -> None:
    """Creates what is missing, and drops sysctls that the cluster refuses. Call it on every pass.

    Raises ChildRejected. Nothing that exists is rebuilt, so a new operator leaves running shards alone.
    """
    gang, observed = request.gang, cluster.observed(request.gang)
    if observed.shard_set is None:
        await provide_password(cluster, gang, request.password_co_owner)
    for body in store.store_surroundings(request, cluster.installation):
        if not observed.has(body):
            await cluster.create(gang, body)
    if observed.shard_set is None:
        refusal = await admission_refusal(cluster, request, store.shard_sysctls(request.options))
        _insist_if_required(request, refusal)
        await cluster.create(gang, store.shard_set(request, cluster.installation, refusal))
    elif observed.shard_set.tuned and (refusal := sysctl_refusal(observed)):
        _insist_if_required(request, refusal)
        await cluster.patch(gang, observed.shard_set, store.untune_patch(refusal))


def _insist_if_required(request: StoreRequest, refusal: str) -> None:
    if refusal and request.options.tuning == "Required":
        message = f"store.tuning is Required, but {refusal}. {tuning_advice()}"
        raise ChildRejected("SysctlForbidden", message, final=True)


async def admission_refusal(cluster: Cluster, request: StoreRequest, sysctls: Mapping[str, str]) -> str:
    """Why admission would refuse pods for these sysctls. Only a real pod shows the kubelet's view."""

    async def verdict(asked: Mapping[str, str]) -> str:
        try:
            await cluster.api.create(store.trial_pod(request, cluster.installation, asked), dry_run=True)
        except ApiError as error:
            if error.code >= 500:  # such as someone's webhook being down
                raise ChildRejected("Rejected", f"cannot create pods: {error}") from None
            if error.code not in (400, 403, 422):
                raise
            return str(error).partition(" is forbidden: ")[2] or str(error)
        return ""

    refusal = await verdict(sysctls) if request.options.tuning != "Off" else ""
    if refusal and ("sysctl" in refusal.lower() or not await verdict({})):
        return f"admission refuses the sysctls: {plain(refusal)}"
    return ""


async def release_store(cluster: Cluster, gang: Gang) -> None:
    """Deletes all of the store but its password, which goes with the owner."""
    observed = cluster.observed(gang)
    for child in [*filter(None, [observed.shard_set]), *observed.others]:
        if child.component == names.SHARD:
            await cluster.delete(gang, child)


class StoreReader:
    """Asks each running shard of one gang for its status, and shard 0 for the roster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._roster: Json | None = None
        self._roster_expires = 0.0

    async def read(self, gang: Gang) -> StoreReports:
        """A shard that does not answer is left out. The last roster stands in for a few seconds."""
        http, observed = self._cluster.http, self._cluster.observed(gang)
        shards = [pod for pod in observed.shards if pod.running and pod.address and not pod.gone]
        first = [pod for pod in shards if pod.name == f"{gang.store_name}-0"][:1]
        answers = await asyncio.gather(
            *(_get(http, pod, "/status") for pod in shards), *(_get(http, pod, "/roster") for pod in first)
        )
        if first and answers[-1]:
            self._roster, self._roster_expires = answers[-1], time.monotonic() + ROSTER_GRACE_SECONDS
        elif time.monotonic() > self._roster_expires:
            self._roster = None
        statuses = {
            pod.name: status for pod, status in zip(shards, answers, strict=False) if status is not None
        }
        return StoreReports(statuses, cast(Roster | None, self._roster))


async def _get(http: aiohttp.ClientSession, pod: Pod, path: str) -> Json | None:
    url = f"http://{Address(pod.address, names.SHARD_METRICS_PORT)}{path}"
    try:
        async with http.get(url, timeout=_TIMEOUT, allow_redirects=False, auto_decompress=False) as response:
            if response.status != 200 or not 0 < (response.content_length or 0) <= MAX_REPORT_BYTES:
                return None
            report = json.loads(await response.read())
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return None
    return report if isinstance(report, dict) else None
