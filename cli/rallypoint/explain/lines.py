"""Finds the lines of a log that are worth reading, in blocks, so memory does not grow with the log."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from io import BufferedIOBase

from rallypoint_operator.diagnosis.text import TERMINAL_ESCAPE, without_colours

BLOCK_BYTES = 256 * 1024
_REACH = 2000  # how far a message may extend on each side of its anchor
_DIGITS = b"0123456789"
_COLOURS = re.compile(TERMINAL_ESCAPE.pattern.encode())
_MESSAGE_FIELDS = ("log", "message", "msg", "textPayload", "line")
_SOURCE_FIELDS = ("pod", "pod_name", "host", "hostname")


def lines_with(
    anchors: Sequence[str], log: BufferedIOBase, reads_on: Callable[[], bool]
) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold an anchor, and while `reads_on` says so, every line."""
    encoded, line_number = [anchor.encode() for anchor in anchors], 1
    for block in _blocks(log):
        position = 0
        for start, end in _spans(block, encoded, reads_on):
            line_number += block.count(b"\n", position, start)
            position = start
            yield line_number, block[start:end].decode(errors="replace").strip("\ufeff\ufffd").rstrip()
        line_number += block.count(b"\n", position)


def unwrapped(line: str) -> list[str]:
    """The lines in a line of JSON, as Docker and log collectors write them."""
    if not line.startswith('{"'):
        return [line]
    try:
        fields = {name: value for name, value in json.loads(line).items() if isinstance(value, str)}
    except (ValueError, RecursionError):
        return [line]
    message = next((fields[name] for name in _MESSAGE_FIELDS if name in fields), None)
    source = next((f"[pod/{fields[name]}] " for name in _SOURCE_FIELDS if name in fields), "")
    text = message or max(fields.values(), key=len, default="")
    return [source + one for one in without_colours(text).splitlines()]


def _spans(block: bytes, anchors: Sequence[bytes], reads_on: Callable[[], bool]) -> Iterator[tuple[int, int]]:
    # A progress bar redraws itself after a bare carriage return, so that ends a message too.
    lines, end = block.replace(b"\r", b"\n"), -1
    for hit in [*_hits(lines, anchors), len(lines)]:
        while end + 1 < hit and reads_on():
            start, end = end + 1, _end_of_line(lines, end + 1)
            if end > start:
                yield start, end
        if end <= hit < len(lines):
            floor, end = max(0, hit - _REACH), _end_of_line(lines, hit)
            yield lines.rfind(b"\n", floor, hit) + 1 or floor, end


def _hits(lines: bytes, anchors: Sequence[bytes]) -> list[int]:
    # But for its numbers, a training log says the same few things over and over.
    gist = b"\n".join(set(lines.translate(None, _DIGITS).split(b"\n")))
    hits = []
    for anchor in (one for one in anchors if one.translate(None, _DIGITS) in gist):
        hit = lines.find(anchor)
        while hit >= 0:
            hits.append(hit)
            hit = lines.find(anchor, hit + 1)
    return sorted(hits)


def _end_of_line(lines: bytes, position: int) -> int:
    newline = lines.find(b"\n", position, position + _REACH)
    return newline if newline >= 0 else min(position + _REACH, len(lines))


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
