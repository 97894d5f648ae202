"""Reads the evidence of a failure from the logs of a job's pods, with the caller's own rights."""

from collections.abc import Iterator
from urllib.parse import quote

from rallypoint.logs.failed import as_lines, failed_attempts, of_first_failure, printable
from rallypoint.logs.pods import worker_containers
from rallypoint.status.source import Source, Target
from rallypoint_common.errors import SetupError
from rallypoint_contracts import evidence
from rallypoint_contracts.status import JobStatus
from rallypoint_operator import names
from rallypoint_operator.control.api import RESOURCES, ApiError
from rallypoint_operator.diagnosis.text import plain

_LAST_LINES = "200"
_MAX_BYTES = str(64 << 20)


def failure_report(source: Source, target: Target, attempt: int | None) -> Iterator[str]:
    """For each gang of the target that has failed. Without `attempt`, of the latest one that did."""
    gangs = zip(source.gangs(target), source.read(target), strict=False)
    failed = [(gang, status) for gang, status in gangs if failed_attempts(status)]
    if not failed:
        raise SetupError(f"no attempt of {plain(target.name)} has failed")
    for gang, status in failed:
        yield from source.run(_report(source, gang, status, attempt), target)


async def _report(source: Source, gang: names.Gang, status: JobStatus, attempt: int | None) -> list[str]:
    failures, shard = failed_attempts(status), f"{gang.store_name}-0"
    attempt = max(failures) if attempt is None else attempt
    kept = [
        found
        for previous in ("false", "true")
        for found in evidence.in_log(
            await _log(source, gang, shard, container=names.SHARD, previous=previous)
        )
    ]
    found = of_first_failure(kept, status, attempt)
    if found is None and attempt not in failures:
        raise SetupError(f"no failure of attempt {attempt} is on record, only of {sorted(failures)}")
    heading = f"Attempt {attempt}: {plain(failures.get(attempt, 'failed'), 2000)}"
    if found:
        return [heading, *as_lines(found)]
    first = status.get("firstFailure")
    if (
        first
        and first["attempt"] == attempt
        and (log := await _last_lines(source, gang, first.get("pod", "")))
    ):
        return [heading, "", f"Last lines of pod {plain(first['pod'])}:", printable(log.rstrip())]
    raise SetupError(
        f"{heading}; its traceback is gone: pod {shard} keeps one only until the job ends or is suspended"
    )


async def _last_lines(source: Source, gang: names.Gang, pod: str) -> str:
    """The store goes when a job ends, but the pods of its last attempt stay."""
    body = await source.api.get("Pod", gang.namespace, quote(pod, safe="")) if pod else None
    if body is None:
        return ""
    container = worker_containers(body)[0]
    states = body.get("status", {}).get("containerStatuses", ())
    again = any(
        one["name"] == container and one["restartCount"] and "running" in one["state"] for one in states
    )
    return await _log(
        source, gang, pod, container=container, tailLines=_LAST_LINES, previous=str(again).lower()
    )


async def _log(source: Source, gang: names.Gang, pod: str, **query: str) -> str:
    """Empty if there is no such pod or container."""
    path = RESOURCES["Pod"].path(quote(gang.namespace, safe=""), quote(pod, safe=""))
    try:
        return await source.api.text(f"{path}/log", limitBytes=_MAX_BYTES, **query)
    except ApiError as error:
        if error.code == 403:
            raise SetupError(
                f"you may not read this: that takes the right get on pods/log in namespace {gang.namespace}"
            ) from error
        if error.code not in (400, 404):
            raise
        return ""
