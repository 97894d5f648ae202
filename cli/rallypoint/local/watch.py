"""Decides what to say about a running local job, and when and how it ends. The words are the diagnosis's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rallypoint.local.children import LocalProcess
from rallypoint.local.stall_news import StallNews, locate
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.stalls import STALLED, ProgressReport, describe
from rallypoint_contracts.status import DiagnosedStatus
from rallypoint_operator.diagnosis import Diagnosis, Exit, Observation, Worker, diagnose
from rallypoint_operator.worker_env import JobShape

_STALL_SECONDS = 5.0
# A victim can be gone before the node that failed first has finished dying.
_CULPRIT_SECONDS = 5.0
# What a rank said as it ended may reach the roster after its exit has reached us.
_LAST_WORD_SECONDS = 2.0


@dataclass
class Step:
    lines: list[str] = field(default_factory=list)
    exit_code: int | None = None


class Watch:
    def __init__(
        self,
        shape: JobShape,
        nodes: Sequence[LocalProcess],
        rendezvous_timeout: float,
        stall_timeout: float | None = None,
    ) -> None:
        self._shape, self._nodes, self._timeout = shape, nodes, rendezvous_timeout
        self._stall_timeout, self._stall_news = stall_timeout, StallNews()
        self._status: DiagnosedStatus = {}
        self._said: set[str] = set()
        self._progress = ""
        self._progress_at = 0.0
        self._reported_at: float | None = None

    def step(
        self,
        roster: Roster | None,
        now: float,
        source: str = "the store",
        progress: ProgressReport | None = None,
    ) -> Step:
        """`source` is the service that was asked for the roster."""
        problem = None if self._is_reporting(roster, now) else f"{source} does not answer"
        seen = Observation(
            self._shape.roles,
            [self._worker(index, node) for index, node in enumerate(self._nodes)],
            roster,
            began=self._nodes[0].started_at,
            store_problem=problem,
            rendezvous_timeout=self._timeout,
            uses_hook=self._shape.connect == "Hook",
            noun="node",
        )
        diagnosis = diagnose(seen, self._status, now)
        self._status = diagnosis.status
        if diagnosis.verdict:
            return Step([diagnosis.verdict["message"]], 1)
        if first := self._first_to_end_badly():
            return self._failure(diagnosis, first, now, problem)
        if all(node.code == 0 for node in self._nodes):
            return Step(exit_code=0)
        news = self._once([problem]) if problem else self._news(diagnosis, seen.held_since, now)
        news += self._stall_news.lines(progress)
        if progress and (stall := progress.overdue(self._stall_timeout)):
            why = f"{STALLED}, and --stall-timeout is {self._stall_timeout:g} s"
            return Step([*news, f"{describe(stall, locate)} ({why})"], 1)
        return Step(self._once(found["message"] for found in diagnosis.status.get("findings", ())) + news)

    def _is_reporting(self, roster: Roster | None, now: float) -> bool:
        if roster or self._reported_at is None:
            self._reported_at = now
        return now - self._reported_at < _STALL_SECONDS

    def _first_to_end_badly(self) -> LocalProcess | None:
        return min(
            (node for node in self._nodes if node.code), key=lambda node: node.ended_at or 0, default=None
        )

    def _failure(self, diagnosis: Diagnosis, first: LocalProcess, now: float, problem: str | None) -> Step:
        failure = diagnosis.failure
        if not (diagnosis.settled or problem) and self._may_learn_more(first, now):
            return Step()
        code = failure.get("exitCode") if failure else None
        message = (failure or diagnosis.status)["message"]
        return Step([f"{problem}, and then {message}" if problem else message], code or first.code)

    def _may_learn_more(self, first: LocalProcess, now: float) -> bool:
        running = any(node.code is None for node in self._nodes)
        return now - (first.ended_at or now) < (_CULPRIT_SECONDS if running else _LAST_WORD_SECONDS)

    def _once(self, warnings: Iterable[str]) -> list[str]:
        lines = [warning for warning in warnings if warning not in self._said]
        self._said.update(lines)
        return lines

    def _news(self, diagnosis: Diagnosis, held_since: float | None, now: float) -> list[str]:
        stalled = (held_since and now - held_since >= _STALL_SECONDS) or diagnosis.status.get("waits")
        message = diagnosis.status["message"]
        due = now - self._progress_at >= _STALL_SECONDS if stalled else self._progress and diagnosis.running
        if not due or message == self._progress:
            return []
        self._progress, self._progress_at = message if stalled else "", now
        return [message]

    def _worker(self, index: int, node: LocalProcess) -> Worker:
        at = node.started_at
        return Worker(
            name=str(index),
            role=self._shape.roles[0].name,
            index=index,
            created=at,
            scheduled=at,
            started=at,
            failure=Exit(node.ended_at, node.code) if node.code and node.ended_at else None,
            succeeded=node.code == 0,
        )
