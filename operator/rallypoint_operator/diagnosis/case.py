"""What every rule is given."""

from dataclasses import dataclass
from functools import cached_property

from rallypoint_contracts.status import Cause, DiagnosedStatus, TimelineEntry
from rallypoint_operator.diagnosis.attendance import attendance
from rallypoint_operator.diagnosis.findings import Attendance
from rallypoint_operator.diagnosis.observation import Observation
from rallypoint_operator.diagnosis.timeline import reached

# Python loads the hook as it starts, and the roster lags by a moment.
HOOK_GRACE_SECONDS = 3.0


@dataclass(frozen=True)
class Case:
    seen: Observation
    now: float
    earlier: DiagnosedStatus
    """The last status of this attempt, or empty."""
    entry: TimelineEntry
    """This attempt's timeline, up to now."""

    @cached_property
    def complete(self) -> bool:
        return reached(self.entry, "Complete")

    @cached_property
    def present(self) -> Attendance:
        return attendance(self.seen)

    def held_for(self) -> float | None:
        return self.now - self.seen.held_since if self.seen.held_since else None

    @cached_property
    def store_forgot(self) -> bool:
        """The roster lacks the init that it once showed, so what else it lacks means nothing."""
        return self.complete and self.seen.sealed_join is None

    def lacks_hook(self, node: str) -> bool:
        seen, started = self.seen, self.seen.by_node[node].started
        if started is None or self.now - started <= HOOK_GRACE_SECONDS:
            return False
        unlinked = seen.by_node[node].obstacle is Cause.STORE_UNREACHABLE
        unheard = self.store_forgot or unlinked or node in seen.silent_sidecars
        return node in seen.stepped_aside or (seen.hooks.lacks(node) and not unheard)
