"""Decides when `run` speaks of a stall or a slow rank: at each change, and ever more rarely between."""

from rallypoint_contracts.stalls import ProgressReport, Stall, describe

_FIRST_REMINDER_SECONDS = 30.0


class StallNews:
    def __init__(self) -> None:
        self._told: Stall | None = None
        self._slow: int | None = None

    def lines(self, report: ProgressReport | None) -> list[str]:
        if report is None:
            return []
        return self._of_stall(report) + self._of_straggler(report)

    def _of_stall(self, report: ProgressReport) -> list[str]:
        told, stall, still = self._told, report.stall, report.seconds_since_progress
        if stall is None:
            if told is None or still is None or still >= told.seconds:
                return []
            self._told = None
            return ["the job is moving again"]
        if told and _gist(told) == _gist(stall):
            due = max(2 * told.seconds, _FIRST_REMINDER_SECONDS)
            if told.seconds <= stall.seconds < due:
                return []
        self._told = stall
        return [describe(stall, locate)]

    def _of_straggler(self, report: ProgressReport) -> list[str]:
        if report.straggler is None or report.straggler.rank == self._slow:
            return []
        self._slow = report.straggler.rank
        return [describe(report.straggler)]


def locate(node: str) -> str:
    return f"node {node.rpartition('-')[2]}"


def _gist(stall: Stall) -> object:
    """Not the line itself, which keeps changing for a rank that loops."""
    culprit = stall.culprit
    return (culprit.rank, bool(culprit.at), bool(culprit.loader)) if culprit else stall.kind
