"""Reads a log in blocks and keeps one sighting per signature, so memory does not grow with the log."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from io import BufferedIOBase

from rallypoint.explain.signature import Signature
from rallypoint.explain.signatures import CHAINED, PROGRAM_RAISED, SIGNATURES, TRACEBACK
from rallypoint_operator.diagnosis.text import TERMINAL_ESCAPE, plain, without_colours

BLOCK_BYTES = 256 * 1024
_REACH = 2000  # how far a message may extend on each side of its anchor
_MOST_RANKS = 4096
_TRACEBACK_LINES = 300
_ANCHORS = (TRACEBACK, CHAINED, *dict.fromkeys(signature.anchor for signature in SIGNATURES))
_COLOURS = re.compile(TERMINAL_ESCAPE.pattern.encode())
_RANK = re.compile(r"\[[Rr]ank ?(\d{1,7})\]")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:[.,](\d+))?")


@dataclass
class Sighting:
    """The earliest line that matched a signature, and a tally of all that did."""

    signature: Signature
    line_number: int
    text: str
    facts: dict[str, str]
    time: tuple[str, ...] | None
    count: int = 0
    ranks: set[int] = field(default_factory=set)


def scan(log: BufferedIOBase) -> list[Sighting]:
    sightings: dict[Signature, Sighting] = {}
    for line_number, raw, line, signature, match in _matches(log):
        time = stamp.groups("") if (stamp := _TIME.search(raw)) else None
        seen = sightings.get(signature)
        if seen is None or (time and seen.time and time < seen.time):
            tally = (seen.count, seen.ranks) if seen else (0, set())
            text = plain(line[max(0, match.start() - 250) :], 600)
            seen = sightings[signature] = Sighting(signature, line_number, text, _facts(match), time, *tally)
        seen.count += 1
        if len(seen.ranks) < _MOST_RANKS and (rank := _RANK.search(line)):
            seen.ranks.add(int(rank[1]))
    return list(sightings.values())


def _facts(match: re.Match[str]) -> dict[str, str]:
    return {name: plain(value) for name, value in match.groupdict("").items()}


def _matches(log: BufferedIOBase) -> Iterator[tuple[int, str, str, Signature, re.Match[str]]]:
    traceback_ends, after_ours, wraps_ours = 0, False, False
    for line_number, raw in _anchored_lines(log):
        line = _unwrapped(raw)
        if CHAINED in line:
            wraps_ours = after_ours
        if TRACEBACK in line:
            traceback_ends = line_number + _TRACEBACK_LINES
        if found := _recognise(line):
            if found[0] not in PROGRAM_RAISED or (line_number <= traceback_ends and not wraps_ours):
                yield line_number, raw, line, *found
            after_ours, wraps_ours = wraps_ours or found[0].error_class != "program", False


def _recognise(line: str) -> tuple[Signature, re.Match[str]] | None:
    for signature in _candidates(tuple([anchor for anchor in _ANCHORS if anchor in line])):
        if match := signature.regex.search(line):
            return signature, match
    return None


@lru_cache(maxsize=256)
def _candidates(anchors: tuple[str, ...]) -> tuple[Signature, ...]:
    return tuple(signature for signature in SIGNATURES if signature.anchor in anchors)


def _unwrapped(line: str) -> str:
    """The message in a line of JSON, as Docker and log collectors write them."""
    if not line.startswith('{"'):
        return line
    try:
        values = json.loads(line).values()
    except (ValueError, RecursionError):
        return line
    texts = [value for value in values if isinstance(value, str) and any(a in value for a in _ANCHORS)]
    return without_colours(" ".join(texts)).strip() or line


def _anchored_lines(log: BufferedIOBase) -> Iterator[tuple[int, str]]:
    line_number = 1
    for block in _blocks(log):
        position = 0
        for start, end in _anchored_spans(block):
            line_number += block.count(b"\n", position, start)
            position = start
            yield line_number, block[start:end].decode(errors="replace").strip("\ufeff\ufffd \t")
        line_number += block.count(b"\n", position)


def _anchored_spans(block: bytes) -> Iterator[tuple[int, int]]:
    # A progress bar redraws itself after a bare carriage return, so that ends a message too.
    lines = block.replace(b"\r", b"\n")
    hits = []
    for anchor in map(str.encode, _ANCHORS):
        hit = lines.find(anchor)
        while hit >= 0:
            hits.append(hit)
            hit = lines.find(anchor, hit + 1)
    end = 0
    for hit in sorted(hits):
        if hit >= end:
            floor = max(0, hit - _REACH)
            start = lines.rfind(b"\n", floor, hit) + 1 or floor
            newline = lines.find(b"\n", hit, hit + _REACH)
            end = newline if newline >= 0 else hit + _REACH
            yield start, end


def _blocks(log: BufferedIOBase) -> Iterator[bytes]:
    """Whole lines without colours, and without the NUL bytes that crashes and UTF-16 leave in a log."""
    rest = b""
    while chunk := log.read(BLOCK_BYTES):
        data = rest + chunk.replace(b"\0", b"")
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - cut > BLOCK_BYTES:
            # An endless line goes in pieces, which overlap so that no message is cut in two.
            cut, rest = len(data), data[-_REACH:]
        else:
            rest = data[cut:]
        yield _tidy(data[:cut])
    yield _tidy(rest)


def _tidy(block: bytes) -> bytes:
    # A log copied from a web page has no-break spaces.
    return (
        _COLOURS.sub(b"", block).replace(b"\xc2\xa0", b" ") if b"\x1b" in block or b"\xa0" in block else block
    )
