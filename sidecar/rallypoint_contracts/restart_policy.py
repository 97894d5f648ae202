"""Whether a failed attempt is followed by another, how soon, and whether that counts.

Whoever restarts a gang asks `judge`, once for each attempt that failed, and keeps the tally that it returns.
"""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from hashlib import blake2s

from rallypoint_contracts.status import RestartCause

MAX_BACKOFF_SECONDS = 600
_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")


class FailureAction(StrEnum):
    FAIL_JOB = "FailJob"
    RESTART = "Restart"
    RESTART_UNCOUNTED = "RestartAndIgnoreMaxRestarts"


@dataclass(frozen=True)
class Mishap:
    """An attempt's first failure. Nothing in it comes from a victim."""

    cause: str
    """A RestartCause."""
    reason: str = ""
    """As in status.firstFailure, such as Crashed or OOMKilled."""
    exit_code: int | None = None
    """As in a shell, signal N is 128 + N."""
    exception: str = ""
    """The type's name, with or without its module."""
    detail: str = ""
    """The exception's text or where it was raised, which tells one error of a type from another."""
    healthy_seconds: float = 0
    """How long the attempt ran well, from its init."""


@dataclass(frozen=True)
class FailureRule:
    """It matches if each of its lists does. An empty one matches anything."""

    action: FailureAction
    exit_codes: tuple[int, ...] = ()
    reasons: tuple[str, ...] = ()
    exceptions: tuple[str, ...] = ()
    name: str = ""

    def matches(self, mishap: Mishap) -> bool:
        if mishap.cause == RestartCause.DISRUPTION:
            # An evicted pod's exit code and exception are not its own, and "Disrupted" also covers deletion.
            return mishap.cause in self.reasons and not (self.exit_codes or self.exceptions)
        return (
            (not self.exit_codes or mishap.exit_code in self.exit_codes)
            and (not self.reasons or mishap.cause in self.reasons or mishap.reason in self.reasons)
            and (not self.exceptions or _bare(mishap.exception) in map(_bare, self.exceptions))
        )


@dataclass(frozen=True)
class RestartPolicy:
    max_restarts: int
    rules: tuple[FailureRule, ...] = ()
    backoff_seconds: float = 0
    max_backoff_seconds: float = MAX_BACKOFF_SECONDS
    reset_after_seconds: float | None = None
    same_failure_limit: int | None = None

    def may_fail_next(self, tally: "Tally") -> bool:
        """Whether one more failure could be the last."""
        repeated = self.same_failure_limit is not None and tally.repeats + 1 >= self.same_failure_limit
        fatal = any(rule.action is FailureAction.FAIL_JOB for rule in self.rules)
        return tally.restarts >= self.max_restarts or repeated or fatal


@dataclass(frozen=True)
class Tally:
    restarts: int = 0
    """Those that count against max_restarts."""
    streak: int = 0
    """Failures since the last healthy stretch, counted or not. Each doubles the back-off."""
    signature: str = ""
    """A digest of the program's last error."""
    repeats: int = 0
    """How many attempts in a row that error has ended."""


@dataclass(frozen=True)
class Ruling:
    restart: bool
    tally: Tally
    delay: float = 0
    """Seconds from the failure until the next attempt may start."""
    reason: str = ""
    """Why the job fails, in one word. Empty if that is only for max_restarts."""
    why: str = ""
    """A clause to put after the failure's message, if there is anything to add."""


def judge(policy: RestartPolicy, tally: Tally, mishap: Mishap) -> Ruling:
    if policy.reset_after_seconds is not None and mishap.healthy_seconds >= policy.reset_after_seconds:
        tally = Tally()
    action, source = _action(policy, mishap)
    if action is FailureAction.FAIL_JOB:
        return Ruling(False, tally, reason="FailurePolicy", why=f"{source} fails the job")
    if action is None and mishap.cause == RestartCause.DISRUPTION:
        return Ruling(True, tally)
    tally = _with_failure(tally, mishap)
    delay = min(policy.backoff_seconds * 2 ** min(tally.streak - 1, 32), policy.max_backoff_seconds)
    if action is FailureAction.RESTART_UNCOUNTED:
        return Ruling(True, tally, delay, why=f"not counted, by {source}")
    if policy.same_failure_limit is not None and tally.repeats >= policy.same_failure_limit:
        return Ruling(
            False, tally, reason="RepeatedFailure", why=f"the same error {tally.repeats} times in a row"
        )
    if tally.restarts >= policy.max_restarts:
        plural = "" if tally.restarts == 1 else "s"
        return Ruling(False, tally, why=f"after {tally.restarts} restart{plural}" if tally.restarts else "")
    return Ruling(True, replace(tally, restarts=tally.restarts + 1), delay)


def _action(policy: RestartPolicy, mishap: Mishap) -> tuple[FailureAction | None, str]:
    for number, rule in enumerate(policy.rules):
        if rule.matches(mishap):
            return rule.action, f"rule {rule.name}" if rule.name else f"failurePolicy.rules[{number}]"
    return None, ""


def _with_failure(tally: Tally, mishap: Mishap) -> Tally:
    """A lost pod between two equal errors says nothing about the program, so it does not part them."""
    tally = replace(tally, streak=tally.streak + 1)
    if mishap.cause != RestartCause.WORKER_FAILED:
        return tally
    if not (signature := _signature(mishap)):
        return replace(tally, signature="", repeats=0)
    return replace(
        tally, signature=signature, repeats=tally.repeats + 1 if signature == tally.signature else 1
    )


def _signature(mishap: Mishap) -> str:
    """The rank is left out, and so are numbers: of ranks with the same bug, any may be the first."""
    if mishap.exception:
        parts = [_bare(mishap.exception), _NUMBERS.sub("", mishap.detail)]
    elif mishap.exit_code is not None:
        parts = [mishap.reason, str(mishap.exit_code)]
    else:
        return ""
    return blake2s("\n".join(parts).encode(errors="replace"), digest_size=8).hexdigest()


def _bare(exception: str) -> str:
    """Programs and tracebacks name one type by several paths, such as torch and torch.cuda."""
    return exception.rpartition(".")[2]
