"""Writes a verdict for people to read."""

import textwrap
from collections.abc import Iterator

from rallypoint.explain.scan import Sighting
from rallypoint.explain.signature import Weight
from rallypoint.explain.verdict import Verdict
from rallypoint_operator.diagnosis.text import counted, plain, ranges, ranks_named

NOTHING = "Found nothing: this log holds no known failure of torch.distributed."


def as_text(verdict: Verdict, width: int | None) -> str:
    """Lines are wrapped only for a terminal, so that piped output can be searched."""
    return "\n".join(
        textwrap.fill(line, width, subsequent_indent=" " * 10, break_on_hyphens=False) if width else line
        for line in _lines(verdict)
    )


def _lines(verdict: Verdict) -> Iterator[str]:
    if cause := verdict.cause:
        yield from _in_full("First cause", cause)
        if cause.signature.weight is Weight.ECHO:
            yield "  Note:   This error follows from a failure elsewhere. Pass all ranks' logs together."
    elif not verdict.warnings:
        yield NOTHING
    if verdict.followed:
        yield ""
        yield "Errors that followed"
        for sighting in verdict.followed:
            yield f"  {_place(sighting)}: {plain(sighting.text, 200)}"
    for number, warning in enumerate(verdict.warnings):
        if cause or number:
            yield ""
        yield from _in_full("Warning", warning)


def _place(sighting: Sighting) -> str:
    parts = [f"line {sighting.line_number}"]
    if sighting.count > 1:
        parts.append(counted(sighting.count, "time"))
    if sighting.ranks:
        parts.append(ranks_named(ranges(sighting.ranks)))
    return ", ".join(parts)


def _in_full(title: str, sighting: Sighting) -> Iterator[str]:
    signature = sighting.signature
    yield f"{title} ({_place(sighting)})"
    yield f"  Log:    {sighting.text}"
    yield f"  Class:  {signature.error_class}"
    yield f"  Cause:  {signature.cause.format_map(sighting.facts)}"
    yield f"  Remedy: {signature.remedy.format_map(sighting.facts)}"
