"""Says, with no network, where the lock files do not fit what the project asks for."""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_RUNTIME, _DEV = "requirements.lock", "dev/requirements.lock"
_DIRECT = "(pyproject.toml)"  # how uv notes who asked for a pin


def problems(root):
    asked = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    asked_for_dev = [text for text, _ in _lines(root / "dev/requirements.txt")]
    runtime, dev = _lines(root / _RUNTIME), _lines(root / _DEV)
    for name, lines in (_RUNTIME, runtime), (_DEV, dev):
        if loose := [text for text, _ in lines if not _is_pin(text)]:
            return [f"{name} has a line that is not NAME==VERSION: {text}" for text in loose]
    found = [f"{_RUNTIME} does not satisfy {text}" for text in asked if not _satisfies(runtime, text)]
    found += [f"{_DEV} does not satisfy {text}" for text in asked_for_dev if not _satisfies(dev, text)]
    found += [f"{_DEV} lacks {text} of {_RUNTIME}" for text, _ in runtime if _pin(text) not in _pins(dev)]
    wanted = set(map(_name, asked))
    unwanted = [text for text, note in runtime if _DIRECT in note and _name(text) not in wanted]
    return found + [f"{_RUNTIME} has {text}, which pyproject.toml does not ask for" for text in unwanted]


def _lines(path):
    """Each requirement, and the comment after it."""
    parts = (line.partition("#") for line in path.read_text().splitlines())
    return [(text.strip(), note) for text, _, note in parts if text.strip()]


def _is_pin(text):
    try:
        return [one.operator for one in Requirement(text).specifier] == ["=="] and "*" not in _pin(text)[1]
    except InvalidRequirement:
        return False


def _name(text):
    return canonicalize_name(Requirement(text).name)


def _pin(text):
    return _name(text), next(iter(Requirement(text).specifier)).version


def _pins(lines):
    return {_pin(text) for text, _ in lines}


def _satisfies(lines, text):
    """A name may have one pin for each Python."""
    versions = [version for name, version in _pins(lines) if name == _name(text)]
    return versions and all(Requirement(text).specifier.contains(one, prereleases=True) for one in versions)


if __name__ == "__main__":
    if found := problems(Path(__file__).parents[1]):
        sys.exit("\n".join([*found, "Run `make lock`."]))
