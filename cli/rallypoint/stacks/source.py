"""Fetches a job's stacks by running `rallypoint stacks --shard` in shard 0's pod, which has the password."""

import asyncio
from collections.abc import Iterator

from rallypoint.stacks.pod_exec import exec_in_pod
from rallypoint.stacks.view import ShownStacks, shown
from rallypoint.status.source import Source, Target
from rallypoint_common.errors import SetupError
from rallypoint_contracts import wire
from rallypoint_contracts.stacks import ANSWER_SECONDS
from rallypoint_operator import names
from rallypoint_operator.control.api import ApiError
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.gang.observed import Pod, record

_COMMAND = ["rallypoint", "stacks", "--shard", f"127.0.0.1:{names.SHARD_PORT}", "-o", "json"]
_TIMEOUT_SECONDS = ANSWER_SECONDS + 50


def job_stacks(source: Source, target: Target) -> Iterator[ShownStacks]:
    """Those of each gang of the target."""
    for gang in source.gangs(target):
        yield source.run(_gang_stacks(source, gang), target)


async def _gang_stacks(source: Source, gang: names.Gang) -> ShownStacks:
    pages = source.api.pages("Pod", gang.namespace, f"{names.GANG_LABEL}={gang.id}")
    children = [record(body) async for page in pages for body in page["items"]]
    pods = [pod for pod in children if isinstance(pod, Pod) and pod.running]
    shard = f"{gang.store_name}-0"
    if not any(pod.name == shard for pod in pods):
        raise SetupError(f"{gang.name} has no stacks to show: its shard {shard} is not running")
    stacks = await _ask(source, gang.namespace, shard)
    # Of a pod and its replacement, the replacement.
    workers = sorted((pod.state for pod in pods), key=lambda worker: worker.created or 0)
    return shown(stacks, gang.name, {worker.roster_name: (worker.name, worker.host) for worker in workers})


async def _ask(source: Source, namespace: str, shard: str) -> ShownStacks:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            done = await exec_in_pod(source.login.client, namespace, shard, names.SHARD, _COMMAND)
    except ApiError as error:
        if error.code == 403:
            raise SetupError(
                f"you may not read these stacks: that takes the rights get and create on pods/exec "
                f"for pod {shard} in namespace {namespace}"
            ) from error
        raise SetupError(f"cannot run a command in pod {shard}: {error}") from error
    if "No such command" in done.problem:
        raise SetupError(f"pod {shard} is of an earlier release, which takes no stacks")
    if done.problem:
        raise SetupError(f"pod {shard}: {plain(done.problem, 500)}")
    return wire.decode(done.stdout, ShownStacks, f"the answer of pod {shard}")
