"""What the coordinator sees at one moment. None of it outlasts its process."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from rallypoint_contracts.restarts import Holder, SupervisorReport
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.stalls import ProgressReport, Stall


@dataclass(frozen=True)
class Sight:
    now: float
    reports: Mapping[str, SupervisorReport]
    """The last from each slot."""
    roster: Callable[[], Roster | None] = lambda: None
    silent: Mapping[str, float] | None = None
    """The slots that have not been heard lately, and since when."""
    unreachable: Collection[str] = ()
    """Of those, the ones at whose address nothing answers, not even with a refusal."""
    progress: ProgressReport | None = None
    watched_for: float = float("inf")
    """Seconds since the coordinator started."""
    alarmed_for: float = 0
    """Seconds since it first saw this attempt in trouble."""

    def overdue(self, timeout: float | None) -> Stall | None:
        return self.progress.overdue(timeout) if self.progress else None

    @property
    def stalled_for(self) -> float:
        return self.progress.stall.seconds if self.progress and self.progress.stall else 0

    def report_of(self, holder: Holder) -> SupervisorReport | None:
        report = self.reports.get(holder.slot)
        return report if report and report.pod == holder.pod else None

    def is_succeeded(self, holder: Holder) -> bool:
        """A Job makes another pod for an index only once the last one has ended."""
        return holder.slot in self.reports and self.reports[holder.slot].pod != holder.pod

    def silent_since(self, slot: str) -> float | None:
        return (self.silent or {}).get(slot)
