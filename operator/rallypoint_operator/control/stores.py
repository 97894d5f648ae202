"""Provides and releases the store of any gang."""

import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import replace

from rallypoint_operator import names
from rallypoint_operator.children import kueue, store
from rallypoint_operator.children.store import StoreRequest
from rallypoint_operator.control.api import ApiError
from rallypoint_operator.control.cluster import ChildRejected, Cluster
from rallypoint_operator.control.namespaces import read_limits
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.gang.observed import Child
from rallypoint_operator.gang.store_state import sysctl_refusal, tuning_advice
from rallypoint_operator.names import Gang, Json


def store_is_whole(cluster: Cluster, request: StoreRequest) -> bool:
    observed = cluster.observed(request.gang)
    surroundings = store.store_surroundings(request, cluster.installation)
    return observed.shard_set is not None and all(map(observed.has, surroundings))


async def provide_password(cluster: Cluster, gang: Gang, owners: list[Json] | None = None) -> bool:
    """Whether the gang had none."""
    secret = store.password_secret(gang, secrets.token_hex(32))
    if owners:
        secret["metadata"]["ownerReferences"] = owners
    try:
        return await cluster.create(gang, secret) is not None
    except ChildRejected:
        # A full quota answers before "already exists" can. Every other child is made after the password.
        if not cluster.observed(gang).others:
            raise
        return False


async def provide_store(cluster: Cluster, request: StoreRequest) -> None:
    """Creates what is missing, and drops sysctls that the cluster refuses. Call it on every pass.

    Raises ChildRejected. Nothing that exists is rebuilt, so a new operator leaves running shards alone.
    """
    gang, observed = request.gang, cluster.observed(request.gang)
    if observed.shard_set is None:
        await provide_password(cluster, gang, request.password_owners)
    await _provide_surroundings(cluster, request)
    if observed.shard_set is None:
        request = await _fitted(cluster, request)
        refusal = await admission_refusal(cluster, request, store.shard_sysctls(request.options))
        _insist_if_required(request, refusal)
        await cluster.create(gang, store.shard_set(request, cluster.installation, refusal))
    elif observed.shard_set.tuned and (refusal := sysctl_refusal(observed)):
        _insist_if_required(request, refusal)
        await cluster.patch(gang, observed.shard_set, store.untune_patch(refusal))
    for pod in observed.shards:
        if pod.gates and not (pod.gone or pod.deleting):
            await cluster.patch(gang, pod, kueue.lifting_patch(pod.gates))


async def _fitted(cluster: Cluster, request: StoreRequest) -> StoreRequest:
    """With what the namespace demands of shards. Raises ChildRejected if it surely has no room for one."""
    api, installation = cluster.api, cluster.installation
    request = replace(request, limits=await read_limits(api, request.gang.namespace))
    try:
        pod = await api.create(store.trial_pod(request, installation, {}), dry_run=True)
        return replace(request, beside_kueue=kueue.would_queue(pod))
    except ApiError as error:
        if error.code >= 500 or " quota: " in str(error):
            why = str(error).rpartition(" is forbidden: ")[2]
            raise ChildRejected(
                "Rejected", f"cannot create a pod of {request.gang.store_name}: {why}"
            ) from None
        if error.code in (409, 429):
            raise
    # A policy may refuse our bare pod, and yet accept those of a StatefulSet.
    with contextlib.suppress(ApiError):  # creating it in earnest will say why
        shard_set = await api.create(store.shard_set(request, installation), dry_run=True)
        return replace(request, beside_kueue=kueue.would_queue_set(shard_set))
    return request


async def _provide_surroundings(cluster: Cluster, request: StoreRequest) -> None:
    gang, observed = request.gang, cluster.observed(request.gang)
    for body in store.store_surroundings(request, cluster.installation):
        if not observed.has(body):
            await cluster.create(gang, body)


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


def parts_left(cluster: Cluster, gang: Gang) -> list[Child]:
    """All of the store that is not being deleted yet but its password, which goes with its owners."""
    observed = cluster.observed(gang)
    children = [*filter(None, [observed.shard_set]), *observed.others]
    return [child for child in children if child.component == names.SHARD and not child.deleting]


async def release_store(cluster: Cluster, gang: Gang) -> None:
    for child in parts_left(cluster, gang):
        await cluster.delete(gang, child)
