"""Describes an exception: one line and one place for the status, and its traceback for the job's log."""

from __future__ import annotations

import os
import re
import traceback
from typing import Any, Iterable, Iterator

from . import names

_MAX_LINE, _MAX_CHAIN, _MAX_TRACEBACK = 500, 4, 4000
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(__file__) + os.sep
_PACKAGES = re.compile(r"[/\\](?:site|dist)-packages[/\\](?:(torch)[/\\])?")
# How PyTorch passes on what a DataLoader's worker or a spawned process has raised.
_PASSED_ON = re.compile(r"\s*(?:Caught \w+ in .*\nOriginal |-- Process \d+ terminated with .*\n)Traceback")
_FRAME = re.compile(r'^ +File "(.+)", line (\d+)', re.MULTILINE)
_RAISED = re.compile(r"^(?:[\w<>]+\.)*([A-Z]\w*(?:: .*)?)$", re.MULTILINE)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(?:^|_)KEY(?:_ID)?$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)[\w.-]+=[^\s'\"]+")
_SHORTEST_SECRET = 8


def describe(error: BaseException) -> dict[str, Any]:
    """The fields of an exit line."""
    text, kind = _text_of(error), type(error).__name__
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    headline = f"{kind}: {text.strip()}".splitlines()[0].rstrip(": ")
    if _PASSED_ON.match(text) and (inner := _RAISED.findall(text)):
        frames += [(file, int(line)) for file, line in _FRAME.findall(text)]
        headline, kind = inner[-1], inner[-1].partition(":")[0]
    whole = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return {
        "exception": kind,
        "detail": kind if os.environ.get(names.EXCEPTION_TEXT) == "0" else _without_secrets(headline),
        "place": place_among(reversed(frames)),
        "errors": [f"{type(one).__name__}: {_text_of(one)}"[: _MAX_LINE * 2] for one in _chain(error)],
        "traceback": whole[-_MAX_TRACEBACK:].splitlines(),
    }


def place_among(innermost_first: Iterable[tuple[str, int]]) -> str:
    """The user's innermost frame. Their code may itself be an installed package."""
    fallback = ""
    for file, line in innermost_first:
        installed, place = _PACKAGES.search(file), f"{os.path.basename(file)}:{line}"
        if installed:
            fallback = fallback or ("" if installed[1] else place)
        elif not file.startswith((_OURS, _STANDARD_LIBRARY, "<frozen ")):
            return place
    return fallback


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Oldest first. Frameworks wrap the error that shows a rank to be a victim in one of their own."""
    chain: list[BaseException] = []
    while error is not None and len(chain) < _MAX_CHAIN:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return reversed(chain)


def _without_secrets(line: str) -> str:
    """More people may read a status than a log."""
    for name, value in list(os.environ.items()):
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            line = line.replace(value, "***")
    return _SECRET_IN_URL.sub("***", line[: _MAX_LINE * 2])[:_MAX_LINE]
