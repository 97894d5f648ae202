"""How a process ended, or began to end, as its own hook, its launcher and its sidecar saw it.

`blame.py` picks the first failure from these. They are on an open port, so they hold one line of an
exception and one place in the code, and never a traceback.
"""

import signal
from typing import Literal, Required, TypeAlias, TypedDict

MAX_ENDINGS, MAX_TEXT, MAX_NAME = 40, 240, 60
"""In a roster; of `text`; and of `exception` and `place`."""
ABORTED, KILLED, TERMINATED = (128 + one for one in (signal.SIGABRT, signal.SIGKILL, signal.SIGTERM))

Manner: TypeAlias = Literal["raised", "exited", "left", "vanished", "removed", "awaited"]
"""
raised    An exception ends it.
exited    An orderly exit, with any code.
left      It has destroyed its process group, and may live on.
vanished  It left no word: a signal, an OOM kill or os._exit.
removed   Its pod was taken away.
awaited   It has not ended, and the others timed out while they waited for it.
"""

Excuse: TypeAlias = Literal["peer", "store", "timeout", "abort", "stopped"]
"""Why it is a victim: it lost a peer or the store, timed out, ended as NCCL's watchdog ends a rank that
waits, or was stopped by its launcher."""


class ProcessEnd(TypedDict, total=False):
    """A later one with the same node, pid and rank replaces it."""

    node: Required[str]
    at: Required[float]
    how: Required[str]  # a Manner
    pid: int
    rank: int  # absent for a process that is not known to be a rank
    code: int  # as in a shell, signal N is 128 + N
    exception: str  # the type's name
    text: str  # one line, which begins with the exception's type if there is one
    place: str  # file.py:line, in the user's code
    excuse: str  # an Excuse
    watchdog: bool  # it uses NCCL
    oom: bool  # the kernel killed it for memory
    watched: bool  # it is awaited by the watchers' verdict, which stood from `at`
    until: float  # to this time, if it no longer does


def is_clean(ending: ProcessEnd) -> bool:
    """It has gone or is going, and nothing says that it failed."""
    if "excuse" in ending:
        return False
    return ending["code"] == 0 if "code" in ending else ending["how"] in ("exited", "left")


def sort_of(ending: ProcessEnd) -> str:
    """For limits on how many are kept, so that no crowd of one sort pushes another out."""
    if "excuse" in ending:
        return "stopped" if ending["excuse"] == "stopped" else "victim"
    return "clean" if is_clean(ending) else "failed" if "rank" in ending else "raised before init"


def is_own_failure(ending: ProcessEnd) -> bool:
    return not (is_clean(ending) or "excuse" in ending or ending["how"] == "awaited")
