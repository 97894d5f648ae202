"""Whether an attempt has ended, and why: the first rule that applies decides."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from rallypoint_contracts.stalls import STALLED
from rallypoint_contracts.status import Cause, FirstFailure, RestartCause
from rallypoint_contracts.victim_errors import marks_lost_store
from rallypoint_operator.diagnosis import Diagnosis
from rallypoint_operator.diagnosis.failures import LOST_PEER
from rallypoint_operator.gang.conditions import is_true
from rallypoint_operator.gang.losses import SHARD_EVICTED, cause_of_loss, needed_data_lost
from rallypoint_operator.gang.observed import Pod
from rallypoint_operator.lifecycle.facts import Facts

# How long to wait for the worker at fault to be reported in full.
CULPRIT_SECONDS = 5
# And for its own exit code and line, which may reach the roster after its pod has ended.
_LAST_WORD_SECONDS = 2


@dataclass(frozen=True)
class AttemptEnd:
    cause: RestartCause
    message: str
    lacks_data: bool = False


@dataclass(frozen=True)
class _Signs:
    facts: Facts
    diagnosis: Diagnosis

    @property
    def first(self) -> FirstFailure | None:
        return self.facts.first_failure

    @cached_property
    def interrupted(self) -> list[Pod]:
        return [pod for pod in self.facts.pods if pod.interrupted]

    @cached_property
    def given_up(self) -> list[str]:
        return [f"Job {job.name} failed: {job.failure}" for job in self.facts.jobs if job.failure]

    @property
    def job_deleted(self) -> bool:
        return sum(not job.deleting for job in self.facts.jobs) < len(self.facts.job.spec.all_roles)

    @cached_property
    def broken(self) -> bool:
        failed = any(pod.state.failed and not pod.done for pod in self.facts.pods)
        return bool(failed or self.interrupted or self.given_up or self.job_deleted or self.diagnosis.verdict)

    @property
    def start_up_is_stuck(self) -> bool:
        """If a shard has lost its data. Its sidecars then let no more workers start, and no world meet."""
        started = sum(worker.state.started is not None for worker in self.facts.pods)
        ranks = self.facts.status.get("ranks")
        waiting = ranks is not None and ranks.get("joined", 0) > 0
        return waiting or started < sum(role.nodes for role in self.facts.job.spec.all_roles)

    @property
    def was_refused_by_the_store(self) -> bool:
        """The first worker to fail. A shard does not hear of a second init that it cannot serve."""
        return failed_for_want_of_the_store(self.facts) and not self.awaits_culprit

    @cached_property
    def awaits_culprit(self) -> bool:
        """Victims are often reported first, and only a pod that has ended shows a kubelet's eviction."""
        if (first := self.first) is None:
            return False
        pods = self.facts.pods
        unexplained = first["reason"] == LOST_PEER or any(
            pod.name == first.get("pod") and not self._has_told_all(pod) for pod in pods
        )
        failures = [pod.state.failure.at for pod in pods if pod.state.failure and not pod.done]
        roster = self.facts.reports.roster
        unheard = not self.diagnosis.settled and roster is not None and "endings" in roster
        patience = CULPRIT_SECONDS if unexplained else _LAST_WORD_SECONDS if unheard else 0
        return bool(failures) and abs(self.facts.now - min(failures)) < patience

    def _has_told_all(self, pod: Pod) -> bool:
        return pod.ended or pod.gone or pod.interrupted or (pod.ended_by_itself and self.diagnosis.settled)


def failed_for_want_of_the_store(facts: Facts) -> bool:
    if (first := facts.first_failure) is None:
        return False
    ends = {pod.name: pod.state.failure for pod in facts.pods if pod.state.failure}
    earliest = min(ends.values(), key=lambda end: end.at, default=None)
    end = earliest if first["reason"] == LOST_PEER else ends.get(first.get("pod", ""))
    return end is not None and marks_lost_store(end.last_words)


def attempt_end(facts: Facts, diagnosis: Diagnosis) -> AttemptEnd | None:
    """`facts.status` holds the diagnosis already."""
    signs = _Signs(facts, diagnosis)
    return next(filter(None, (rule(signs) for rule in _RULES)), None)


def _worker_evicted(signs: _Signs) -> AttemptEnd | None:
    if not (evicted := [pod for pod in signs.interrupted if pod.disrupted]):
        return None
    if signs.first and signs.first["reason"] == Cause.DISRUPTED:
        return AttemptEnd(RestartCause.DISRUPTION, signs.first["message"])
    return AttemptEnd(RestartCause.DISRUPTION, f"pod {evicted[0].name} was evicted")


def _job_saw_an_eviction(signs: _Signs) -> AttemptEnd | None:
    if not any(job.disrupted for job in signs.facts.jobs):
        return None
    return AttemptEnd(RestartCause.DISRUPTION, signs.first["message"] if signs.first else signs.given_up[0])


def _store_lost(signs: _Signs) -> AttemptEnd | None:
    """Training may never need the lost keys, and neither may a program that never joins."""
    reports = signs.facts.reports
    if signs.diagnosis.running:
        missed = signs.broken and (reports.needed or signs.was_refused_by_the_store)
    else:
        missed = reports.needed or signs.start_up_is_stuck or signs.was_refused_by_the_store
    if not (reports.emptied and missed):
        return None
    message = needed_data_lost(reports.needed or reports.emptied)
    return AttemptEnd(cause_of_loss(signs.facts.status), message, lacks_data=True)


def _evicted_shard_is_away(signs: _Signs) -> AttemptEnd | None:
    """A rank that needs a shard which finds no new node fails at its own timeout."""
    status = signs.facts.status
    away = is_true(status, SHARD_EVICTED) and not is_true(status, "StoreReady")
    if not (away and signs.broken and signs.first and signs.was_refused_by_the_store):
        return None
    return AttemptEnd(RestartCause.DISRUPTION, f"an evicted shard is not back yet: {signs.first['message']}")


def _ranks_cannot_meet(signs: _Signs) -> AttemptEnd | None:
    verdict = signs.diagnosis.verdict
    return AttemptEnd(RestartCause.RENDEZVOUS_FAILED, verdict["message"]) if verdict else None


def _stalled(signs: _Signs) -> AttemptEnd | None:
    first = signs.first
    return (
        AttemptEnd(RestartCause.STALLED, first["message"]) if first and first["reason"] == STALLED else None
    )


def _job_deleted(signs: _Signs) -> AttemptEnd | None:
    return AttemptEnd(RestartCause.POD_LOST, "the workers' Job was deleted") if signs.job_deleted else None


def _worker_failed(signs: _Signs) -> AttemptEnd | None:
    if not (signs.broken and signs.first) or signs.awaits_culprit:
        return None
    taken_away = signs.first["reason"] == Cause.DISRUPTED
    return AttemptEnd(
        RestartCause.POD_LOST if taken_away else RestartCause.WORKER_FAILED, signs.first["message"]
    )


def _pod_deleted(signs: _Signs) -> AttemptEnd | None:
    if signs.first or not signs.interrupted:
        return None
    return AttemptEnd(RestartCause.POD_LOST, f"pod {signs.interrupted[0].name} was deleted")


def _job_gave_up(signs: _Signs) -> AttemptEnd | None:
    if signs.first or not signs.given_up:
        return None
    return AttemptEnd(RestartCause.WORKER_FAILED, signs.given_up[0])


_RULES: tuple[Callable[[_Signs], AttemptEnd | None], ...] = (
    _worker_evicted,
    _job_saw_an_eviction,
    _store_lost,
    _evicted_shard_is_away,
    _ranks_cannot_meet,
    _stalled,
    _job_deleted,
    _worker_failed,
    _pod_deleted,
    _job_gave_up,
)
