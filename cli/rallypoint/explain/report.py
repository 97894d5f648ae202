"""Writes a verdict for people to read."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from rallypoint.explain.exits import signal_name
from rallypoint.explain.sighting import Sighting
from rallypoint.explain.signature import Weight
from rallypoint.explain.verdict import Verdict
from rallypoint_operator.diagnosis.text import counted, plain, ranges, ranks_named

NOTHING = "Found nothing: this log holds no traceback, and no known failure of a launcher or of PyTorch."
_MOST_FOLLOWED = 20


def as_text(verdict: Verdict, width: int | None) -> str:
    """Lines are wrapped only for a terminal, so that piped output can be searched."""
    return "\n".join(
        textwrap.fill(line, width, subsequent_indent=" " * 10, break_on_hyphens=False) if width else line
        for line in _lines(verdict)
    )


def _lines(verdict: Verdict) -> Iterator[str]:
    if cause := verdict.cause:
        yield from _first_cause(cause, verdict)
    elif not verdict.warnings:
        yield NOTHING
    if verdict.followed:
        yield ""
        yield "Errors that followed"
        for group in verdict.followed[:_MOST_FOLLOWED]:
            yield f"  {_place(group, _speakers(group))}: {plain(group[0].text, 200)}"
        if more := len(verdict.followed[_MOST_FOLLOWED:]):
            yield f"  and {counted(more, 'other kind')}"
    for number, group in enumerate(verdict.warnings):
        if cause or number:
            yield ""
        yield f"Warning ({_place(group, _speakers(group))})"
        yield from _in_full(group[0])


def _first_cause(cause: Sighting, verdict: Verdict) -> Iterator[str]:
    own = cause.weight <= Weight.EXIT and not cause.signature.shared and cause.signature.name != "odd-one-out"
    place = [_place(verdict.alike, verdict.ranks)]
    if own and not verdict.ranks and cause.speaker.local_rank is not None:
        place.append(f"local rank {cause.speaker.local_rank}")
    if own and cause.speaker.source not in ("", cause.file) and not cause.speaker.source.startswith("task "):
        place.append(plain(cause.speaker.source, 120))
    yield f"First cause ({', '.join(place)})"
    yield from _in_full(cause)
    if hint := verdict.hint:
        yield f"  Also:   {_place([hint], _speakers([hint]))}: {plain(hint.text, 300)}"
    if cause.weight is Weight.ECHO and not verdict.ranks:
        yield "  Note:   This error follows from a failure elsewhere. Pass all ranks' logs together."
    elif len(place) == 1 and not verdict.ranks:
        yield "  Note:   Nothing in this log singles a rank out."


def _speakers(group: Sequence[Sighting]) -> set[int]:
    return {one.rank for one in group if one.rank is not None}


def _place(group: Sequence[Sighting], ranks: Collection[int]) -> str:
    first = group[0]
    parts = [f"line {first.line_number}" + (f" of {plain(first.file)}" if first.file else "")]
    if (count := sum(one.count for one in group)) > 1:
        parts.append(counted(count, "time"))
    if ranks:
        parts.append(ranks_named(ranges(ranks)))
    return ", ".join(parts)


def _in_full(sighting: Sighting) -> Iterator[str]:
    signature, facts = sighting.signature, defaultdict(lambda: "(not named)", sighting.facts)
    facts["signal"] = signal_name(sighting.facts.get("signal") or facts["also"])
    yield f"  Log:    {plain(sighting.text, 600)}"
    if sighting.place and not sighting.is_of_victim:
        yield f"  At:     {plain(sighting.place)}"
    yield f"  Class:  {signature.error_class}"
    yield f"  Cause:  {signature.cause.format_map(facts)}"
    yield f"  Remedy: {signature.remedy.format_map(facts)}"
