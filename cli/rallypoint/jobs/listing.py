"""Finds the DistributedJobs and injected workloads of a namespace or a cluster, and gives each a row."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import cast
from urllib.parse import quote

from rallypoint.status.source import DISTRIBUTED_JOB, Source, Target, shown_status
from rallypoint.status.view import ShownJob
from rallypoint_contracts.status import PROGRESSING
from rallypoint_operator import names
from rallypoint_operator.control.api import PAGE_SIZE, RESOURCES, ApiError
from rallypoint_operator.diagnosis.text import epoch, plain
from rallypoint_operator.gang.conditions import is_true
from rallypoint_operator.injection.record import SELECTOR, recorded_owner
from rallypoint_operator.names import Json

_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


class ListedJob(ShownJob):
    creationTimestamp: str


def all_jobs(
    source: Source, everywhere: bool, selector: str | None, warn: Callable[[str], None]
) -> list[ListedJob]:
    """A selector leaves injected workloads out, since their records do not have their labels."""
    found = source.run(_all_jobs(source, everywhere, selector, warn), Target(DISTRIBUTED_JOB, ""))
    return sorted(found, key=lambda job: (job["namespace"], job["name"], job.get("group", 0)))


async def _all_jobs(
    source: Source, everywhere: bool, selector: str | None, warn: Callable[[str], None]
) -> list[ListedJob]:
    jobs = [
        _listed(body, names.KIND, body["metadata"]["name"], body.get("status") or {})
        async for body in _items(source, names.KIND, everywhere, selector or "")
    ]
    if selector:
        return jobs
    try:
        async for record in _items(source, "ConfigMap", everywhere, SELECTOR):
            if owner := recorded_owner(record):
                jobs.append(_listed(record, owner.kind, owner.name, dict(shown_status(record, owner.group))))
    except ApiError as error:
        if error.code != 403:
            raise
        warn("injected workloads are left out, since you may not list ConfigMaps")
    return jobs


async def _items(source: Source, kind: str, everywhere: bool, selector: str) -> AsyncIterator[Json]:
    scope = quote(source.namespace, safe="")
    path = RESOURCES[kind].path(scope)
    path = path.replace(f"/namespaces/{scope}", "", 1) if everywhere else path
    query = {"labelSelector": selector, "limit": str(PAGE_SIZE)}
    while True:
        page = await source.api.request("GET", path, None, **query)
        for item in page.get("items", ()):
            yield item
        if not (token := page.get("metadata", {}).get("continue")):
            return
        query["continue"] = token


def _listed(holder: Json, kind: str, name: str, status: Json) -> ListedJob:
    metadata = holder["metadata"]
    whose = {"kind": kind, "namespace": metadata["namespace"], "name": name}
    return cast(ListedJob, whose | {"creationTimestamp": metadata["creationTimestamp"]} | status)


def reference(job: ShownJob) -> str:
    """As the other commands take it."""
    return job["name"] if job["kind"] == names.KIND else f"{job['kind'].lower()}/{job['name']}"


def table(jobs: Sequence[ListedJob], now: float, everywhere: bool, wide: bool) -> list[str]:
    """The header, and then a line for each job."""
    cells = [_cells(job, now, everywhere, wide) for job in jobs]
    rows = [list(cells[0]), *([plain(str(cell), 500) or "-" for cell in row.values()] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cells(job: ListedJob, now: float, everywhere: bool, wide: bool) -> dict[str, object]:
    ranks = job.get("ranks")
    cells: dict[str, object] = {"NAMESPACE": job["namespace"]} if everywhere else {}
    cells |= {
        "NAME": reference(job) + (f"[{job['group']}]" if "group" in job else ""),
        "PHASE": job.get("phase", "Unknown"),
        "RANKS": f"{ranks.get('joined', '?')}/{ranks['expected']}" if ranks else "",
        "RESTARTS": job.get("restarts", job.get("attempt", "")),
        "PROGRESS": _progress(job, now),
        "AGE": duration(now - epoch(job["creationTimestamp"])),
    }
    more = {"ATTEMPT": job.get("attempt", ""), "REASON": job.get("reason", "")}
    return cells | more | {"MESSAGE": job.get("message", "")} if wide else cells


def _progress(job: ShownJob, now: float) -> str:
    if stall := job.get("stall"):
        return f"{duration(now - epoch(stall['since']))} ago"
    return "no stall" if is_true(job, PROGRESSING) else ""


def duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    return next((f"{whole // size}{unit}" for unit, size in _UNITS if whole >= 2 * size), f"{whole}s")
