"""Waits for a job to reach a phase, through short outages of the API server."""

import itertools
import math
import time
from collections.abc import Collection, Iterator, Sequence

from rallypoint import options
from rallypoint.jobs.suspension import suspended_type
from rallypoint.status.source import DISTRIBUTED_JOB, NotFoundError, Source, Target, UnreachableError
from rallypoint.status.view import ShownJob
from rallypoint_common.errors import SetupError
from rallypoint_contracts.status import FINISHED, JobStatus, Phase
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.names import Json

OUTAGE_SECONDS = 60.0
_FIRST_POD_SECONDS = 20.0
_POLL_SECONDS = 0.5
_UNSTARTED: JobStatus = {
    "phase": Phase.SUSPENDED,
    "message": "it is suspended or queued, and has had no pods",
}


def present_status(job: Json) -> JobStatus:
    """Without its phase while a request waits for the operator, since that phase is about to end."""
    status: JobStatus = job.get("status") or {}
    is_served = job["spec"].get("restartToken") in (None, status.get("restartToken"))
    if is_served or status.get("phase") == Phase.SUCCEEDED:
        return status
    return {"message": "the operator has not yet begun the restart. Old pods may still be stopping"}


def has_reached(statuses: Sequence[JobStatus], wanted: Collection[str]) -> bool:
    """Raises SetupError if it never will."""
    for status in statuses:
        if (phase := status.get("phase")) in FINISHED and phase not in wanted:
            raise SetupError(f"the job has {str(phase).lower()}: {plain(status.get('message', ''), 2000)}")
    return all(status.get("phase") in wanted for status in statuses)


def wait_for(source: Source, target: Target, wanted: Collection[str], timeout: float | None) -> None:
    deadline = time.monotonic() + (timeout or math.inf)
    unstarted = ([_UNSTARTED] for jobs in _first_looks(source, target) if not jobs)
    for statuses in itertools.chain(unstarted, _polled(source, target)):
        if has_reached(statuses, wanted):
            return
        if time.monotonic() >= deadline:
            at = next(one for one in statuses if one.get("phase") not in wanted)
            words = [at.get("phase"), at.get("message", "it has no status. Try `rallypoint doctor`")]
            raise SetupError(f"timed out after {timeout:g} s: {plain(': '.join(filter(None, words)), 2000)}")


def await_first_status(source: Source, target: Target) -> Sequence[ShownJob]:
    looks = _first_looks(source, target)
    if not (jobs := next(looks)):
        options.warn(f"waiting for {target}: {_UNSTARTED['message']}")
    return jobs or next(filter(None, looks))


def _first_looks(source: Source, target: Target) -> Iterator[Sequence[ShownJob]]:
    """Empty while an injected workload is suspended before its first pod. It has no status until then."""
    deadline = time.monotonic() + (0 if target.kind == DISTRIBUTED_JOB else _FIRST_POD_SECONDS)
    while True:
        try:
            yield source.read(target)
            return
        except NotFoundError:
            if source.run(suspended_type(source, target), target):
                yield []
                deadline = time.monotonic() + _FIRST_POD_SECONDS
            elif time.monotonic() >= deadline:
                raise
        time.sleep(_POLL_SECONDS)


def _statuses(source: Source, target: Target) -> Sequence[JobStatus]:
    if target.kind == DISTRIBUTED_JOB:
        return [present_status(source.run(source.job(target), target))]
    return source.read(target)


def _polled(source: Source, target: Target) -> Iterator[Sequence[JobStatus]]:
    answered_at = time.monotonic()
    while True:
        try:
            yield _statuses(source, target)
            answered_at = time.monotonic()
        except NotFoundError:
            raise SetupError(f"{plain(target.name)} was deleted") from None
        except UnreachableError as error:
            if time.monotonic() - answered_at > OUTAGE_SECONDS:
                raise
            yield [{"message": str(error)}]
        time.sleep(_POLL_SECONDS)
