"""Python stacks: file, line and function, and never a value."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, TypeVar

from msgspec import Struct

from rallypoint_contracts.ranges import union

Key = TypeVar("Key", bound=Hashable)
Silence = Literal["", "stopped", "gil", "unknown"]
"""Why a process does not answer. Empty if it does."""

_PYTHONS_OWN = r"^<frozen |/rallypoint_hook/|/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)"
_PYTORCHS_OWN = r"/torch/(distributed|nn|autograd|utils|_\w+)[/.]|-packages/torch/|/torchinductor_"
_PLUMBING = re.compile(f"{_PYTHONS_OWN}|{_PYTORCHS_OWN}")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/bin/[^/.]+$")


class CodeFrame(Struct, frozen=True, array_like=True):
    file: str
    line: int
    function: str
    loops: tuple[int, ...] = ()
    """Tells apart the loops of this function that hold the line."""
    unreachable: tuple[int, ...] = ()
    """Later lines of this function that cannot follow the line, such as those of another branch."""


class RankStack(Struct, frozen=True, omit_defaults=True):
    """Of the thread that called init_process_group. Frames have the outermost first."""

    frames: tuple[CodeFrame, ...] = ()
    loader: tuple[CodeFrame, ...] = ()
    """Of the DataLoader worker that the thread waits for."""
    silence: Silence = ""


def users_frame(frames: Sequence[CodeFrame]) -> CodeFrame | None:
    """The innermost of the user's own code, or else of a library other than PyTorch, or else of anything."""
    candidates = [frame for frame in frames if not _PLUMBING.search(frame.file)]
    own = [frame for frame in candidates if not _INSTALLED.search(frame.file)]
    return next(reversed(own or candidates or frames), None)


def merge_ranks(pairs: Iterable[tuple[Key, str]]) -> list[tuple[Key, str]]:
    """Gives each key once, with all of its ranks."""
    ranks: dict[Key, list[str]] = defaultdict(list)
    for key, some in pairs:
        ranks[key].append(some)
    return [(key, union(parts)) for key, parts in ranks.items()]
