"""What a container tells torchrun, as far as its manifest shows. What only the running pod knows is None."""

import functools
import re
import shlex
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from rallypoint_operator.names import Json

_SHELLS = ("sh", "bash", "dash", "ash", "zsh")
_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_SWITCHES = ("standalone", "m", "module", "no-python", "run-path", "use-env", "virtual-local-rank")
_REFERENCE = re.compile(r"\$(?:\((\w+)\)|\{(\w+)\}|(\w+))")
_SUBSTITUTION = re.compile(r"\$\(\((?:[^()]|\([^()]*\))*\)\)|\$\([^()]*\)|`[^`]*`")
_ASSIGNMENT = re.compile(r"(\w+)=")
_LONGEST_SCRIPT = 65536


@dataclass(frozen=True)
class Setting:
    source: str
    """The variable or the flag, as a user would look for it."""
    value: str


@dataclass(frozen=True)
class LaunchLine:
    variables: dict[str, str | None]
    flags: dict[str, str | None] | None
    """By name, without the dashes in front. None if torchrun is called in several ways."""

    @classmethod
    def of(cls, container: Json) -> "LaunchLine":
        words = _words([*(container.get("command") or ()), *(container.get("args") or ())])
        variables: dict[str, str | None] = {}
        for entry in container.get("env") or ():
            variables[entry["name"]] = _known(entry.get("value"), variables)
        # A script may assign under a condition.
        variables |= {found[1]: None for word in words if (found := _ASSIGNMENT.match(word))}
        starts = [at for at, word in enumerate(words) if word.rpartition("/")[2] in _TORCHRUN]
        calls = [_flags(words[at + 1 : end]) for at, end in pairwise([*starts, len(words)])] or [{}]
        if any(call != calls[0] for call in calls):
            return cls(variables, None)
        return cls(variables, {name: _known(value, variables) for name, value in calls[0].items()})

    @property
    def standalone(self) -> bool:
        """Each pod's torchrun then meets only itself, whatever master and back end it is given."""
        return "standalone" in (self.flags or ()) or self.variables.get("PET_STANDALONE", "0") != "0"

    def variable(self, name: str) -> Setting | None:
        return Setting(name, value) if (value := self.variables.get(name)) else None

    def option(self, name: str) -> Setting | None:
        """One of torchrun's: its flag, or else its variable."""
        if self.flags is None:
            return None
        if name in self.flags:
            return Setting(f"--{name}", value) if (value := self.flags[name]) else None
        return self.variable(f"PET_{name.upper().replace('-', '_')}")


def _words(argv: list[str]) -> list[str]:
    """With a shell's script taken apart."""
    shell = next((at for at, word in enumerate(argv) if PurePosixPath(word).name in _SHELLS), len(argv))
    for at in range(shell + 1, len(argv) - 1):
        if re.fullmatch("-[a-z]*c[a-z]*", argv[at]):
            return [*argv[:at], *_script_words(argv[at + 1])]
    return argv


@functools.lru_cache(maxsize=32)  # a job's pods all have the same
def _script_words(script: str) -> tuple[str, ...]:
    if len(script) > _LONGEST_SCRIPT:
        return ()
    # A substitution becomes one word, and a line's end stays as the end of a command.
    script = _SUBSTITUTION.sub("$?", re.sub(r"\$\((\w+)\)", r"${\1}", script))
    script = re.sub(r"(?m)(^|[ \t])#.*", "", script.replace("\\\n", "")).replace("\n", " ; ")
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return tuple(lexer)
    except ValueError:
        return ()


def _flags(words: list[str]) -> dict[str, str]:
    """Up to the program, after which the flags are the program's own."""
    flags, rest = {}, iter(words)
    for word in rest:
        if not word.startswith("-"):
            break
        name, equals, value = word.lstrip("-").partition("=")
        name = name.replace("_", "-")
        flags[name] = value if equals or name in _SWITCHES else next(rest, "")
    return flags


def _known(text: str | None, variables: dict[str, str | None]) -> str | None:
    if text is None:
        return None
    if found := _REFERENCE.match(text):
        # Whole, or as the host of HOST:PORT.
        value, rest = variables.get(found[found.lastindex or 0]), text[found.end() :]
        return None if value is None or "$" in rest else value + rest
    return None if "$" in text else text
