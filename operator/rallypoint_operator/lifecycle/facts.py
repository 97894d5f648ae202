"""What is known of a DistributedJob at one moment."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from rallypoint_contracts.status import Phase
from rallypoint_operator.gang.conditions import Condition
from rallypoint_operator.gang.observed import Observed, Pod, WorkerJob
from rallypoint_operator.gang.plan import Rejection, status_in
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.names import Json
from rallypoint_operator.spec.validation import DistributedJob


@dataclass(frozen=True)
class Facts:
    job: DistributedJob
    status: Json
    observed: Observed
    now: float
    reports: StoreReports = field(default_factory=StoreReports)
    rejection: Rejection | None = None

    @property
    def attempt(self) -> int:
        return int(self.status["attempt"])

    @cached_property
    def jobs(self) -> list[WorkerJob]:
        """This attempt's."""
        return [job for job in self.observed.jobs if job.attempt == self.attempt]

    @cached_property
    def live_workers(self) -> list[Pod]:
        """Of any attempt."""
        return [pod for pod in self.observed.workers if not pod.gone and not pod.ended]

    def status_in(
        self, phase: Phase, reason: str, conditions: Iterable[Condition | None] = (), **fields: object
    ) -> Json:
        return status_in(self.status, self.now, phase, reason, conditions, **fields)
