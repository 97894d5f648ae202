"""The OpenAPI schema of the status fields that the diagnosis writes."""

from typing import Any

from rallypoint_operator.diagnosis.timeline import ATTEMPTS_KEPT, STAGES
from rallypoint_operator.diagnosis.workers import Cause


def _value(kind: str, description: str) -> dict[str, Any]:
    return {"type": kind, "description": description}


def _text(description: str) -> dict[str, Any]:
    return _value("string", description)


def _count(description: str) -> dict[str, Any]:
    return _value("integer", description)


def _object(description: str, **properties: Any) -> dict[str, Any]:
    return _value("object", description) | {"properties": properties}


def _list(description: str, **properties: Any) -> dict[str, Any]:
    return _value("array", description) | {"items": {"type": "object", "properties": properties}}


_POD, _NODE = _text("The pod's name."), _text("The Kubernetes node that it runs on.")
_SECONDS = _value("number", "Seconds since the attempt began.")
_MESSAGE = _text("The same in a sentence.")

STATUS_SCHEMA: dict[str, Any] = {
    "ranks": _object(
        "How many ranks have reached init. A waiting torchrun launcher counts for its ranks.",
        joined=_count("Ranks that have joined. Absent where the job does not join through the hook."),
        expected=_count("The world size."),
        missing=_text("The ranks that have not joined, as ranges. A long list ends in '...'."),
    ),
    "message": _text("What the job is doing or waiting for."),
    "missing": _list(
        "The missing ranks, grouped by cause.",
        cause=_text(f"One of {', '.join(Cause)}."),
        ranks=_text("The ranks, as ranges."),
        rankCount=_count("How many ranks."),
        podCount=_count("How many pods."),
        pods=_list("The first few of those pods.", pod=_POD, node=_NODE),
        message=_MESSAGE,
    ),
    "findings": _list(
        "Trouble that the hook found before PyTorch met it.",
        kind=_text("What was found."),
        podCount=_count("In how many pods."),
        message=_text("Where, and the remedy."),
    ),
    "waits": _list(
        "The oldest long waits for a key in the store.",
        key=_text("The key."),
        since=_text("When the first rank began to wait."),
        waiting=_text("The ranks that wait, as ranges."),
        writer=_text("Who should write the key."),
        message=_MESSAGE,
    ),
    "firstFailure": _object(
        "What failed first in the latest attempt that failed.",
        attempt=_count("That attempt."),
        time=_text("When it failed."),
        reason=_text("The kind of failure."),
        rank=_count("The rank at fault, if known."),
        pod=_POD,
        node=_NODE,
        exitCode=_count("The exit code of its container."),
        message=_MESSAGE,
    ),
    "timeline": _list(
        f"The start-up of the last {ATTEMPTS_KEPT} attempts.",
        attempt=_count("The attempt."),
        began=_text("When it began."),
        stages=_list(
            "The stages that every pod has passed.",
            name=_text(f"One of {', '.join(STAGES)}."),
            time=_text("When the last pod got there."),
            seconds=_SECONDS,
            slowest=_list("The last pods to get there.", pod=_POD, seconds=_SECONDS),
        ),
        failure=_text("The attempt's first failure."),
        reported=_value("array", "The reasons of the Events already emitted.")
        | {"items": {"type": "string"}},
    ),
}
