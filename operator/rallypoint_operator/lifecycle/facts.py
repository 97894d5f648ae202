"""What is known of a DistributedJob at one moment."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Unpack

from rallypoint_contracts.status import FirstFailure, InjectedStatus, JobStatus, Phase
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.observed import Observed, Pod, WorkerJob
from rallypoint_operator.gang.plan import Rejection
from rallypoint_operator.gang.statuses import changed, status_in
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.spec.validation import DistributedJob


@dataclass(frozen=True)
class Facts:
    job: DistributedJob
    status: JobStatus
    observed: Observed
    now: float
    reports: StoreReports = field(default_factory=StoreReports)
    rejection: Rejection | None = None

    @property
    def attempt(self) -> int:
        return self.status["attempt"]

    @property
    def first_failure(self) -> FirstFailure | None:
        """This attempt's."""
        first = self.status.get("firstFailure")
        return first if first and first.get("attempt") == self.attempt else None

    @cached_property
    def jobs(self) -> list[WorkerJob]:
        """This attempt's."""
        return [job for job in self.observed.jobs if job.attempt == self.attempt]

    @cached_property
    def pods(self) -> list[Pod]:
        """This attempt's workers, without those that went while its Job was held in a queue."""
        resumed_at = max((job.resumed_at for job in self.jobs), default=0)
        return [
            pod
            for pod in self.observed.workers
            if pod.attempt == self.attempt
            and not (resumed_at and (pod.removed_at <= resumed_at if pod.removed_at else pod.gone))
        ]

    @cached_property
    def live_workers(self) -> list[Pod]:
        """Of any attempt."""
        return [pod for pod in self.observed.workers if not pod.gone and not pod.ended]

    def changed(self, /, *removed: str, **fields: Unpack[InjectedStatus]) -> "Facts":
        """These facts with another status."""
        return replace(self, status=changed(self.status, *removed, **fields))

    def without_workers(self) -> "Facts":
        return self.changed(
            "missing", "waits", "findings", ranks={"joined": 0, "expected": self.job.spec.ranks}
        )

    def status_in(
        self,
        phase: Phase,
        reason: str,
        conditions: Iterable[Condition | None] = (),
        /,
        **fields: Unpack[InjectedStatus],
    ) -> JobStatus:
        return status_in(self.status, self.now, phase, reason, conditions, **fields)
