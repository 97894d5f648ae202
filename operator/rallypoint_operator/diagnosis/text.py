"""Wording that every report shares, and the one way in which users' text enters a report."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from rallypoint_contracts.ranges import rank_set

EXCEPTION_LINE = re.compile(r"\b\w*(?:Error|Exception)\b: .*")
TERMINAL_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


def without_colours(text: str) -> str:
    return TERMINAL_ESCAPE.sub("", text)


def plain(text: str, limit: int = 240) -> str:
    """One printable line of at most `limit` characters. Control characters are shown, never obeyed."""
    line = " ".join(text[: limit * 8].split())
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some(names: Sequence[str], total: int) -> str:
    """'a, b and 7 more'."""
    return ", ".join(names) + (f" and {total - len(names)} more" if total > len(names) else "")


def ranges(ranks: Collection[int], limit: int = 200) -> str:
    """'0-3,9', ending in ',...' if it was cut."""
    if isinstance(ranks, range) and len(ranks) > 1:  # it may hold billions
        return f"{ranks[0]}-{ranks[-1]}"
    written = rank_set(ranks, limit)
    return written["ranges"] + (",..." if written["truncated"] else "")


def cut(written: str, limit: int = 200) -> str:
    """Ranges that are already written, shortened in the same way."""
    return written if len(written) <= limit else written[: limit + 1].rpartition(",")[0] + ",..."


def ranks_named(written: str) -> str:
    return f"rank {written}" if written.isdigit() else f"ranks {cut(written, 60)}"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def epoch(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
