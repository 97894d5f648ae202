"""In the ranks' parent, such as torchrun: tells the sidecar their own exit codes, and which ones it stops."""

from __future__ import annotations

import contextlib
import re
import signal
import time
import traceback
from typing import Any, Callable, Iterator

from . import gateway

_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
# Not SIGTERM or SIGKILL, which the parent itself sends.
_FAULTS = (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGFPE, -signal.SIGILL)


def follow(context: Any, environments: dict[int, dict[str, str]]) -> None:
    """`context` is what start_processes returns. One that we do not recognise is left alone."""
    ranks = {local: int(variables["RANK"]) for local, variables in environments.items()}
    poll, close, oom_kills = context._poll, context._close, _oom_kills()
    told: dict[int, int | None] = {}

    def tell(stopping: bool) -> None:
        with contextlib.suppress(Exception):
            for local, pid, code in _states(context):
                if (code is not None or stopping) and told.get(local, "nothing") != code:
                    told[local] = code
                    report(pid, ranks[local], code, code == -signal.SIGKILL and _oom_kills() > oom_kills)

    def then_tell(function: Callable[..., Any], stops: bool) -> Callable[..., Any]:
        def telling(*args: Any, **kwargs: Any) -> Any:
            if stops:
                tell(stopping=True)
            result = function(*args, **kwargs)
            tell(stopping=False)
            return result

        return telling

    context._poll, context._close = then_tell(poll, stops=False), then_tell(close, stops=True)


def report(pid: int, rank: int | None, code: int | None, oom: bool = False) -> None:
    """A negative code is a signal, and none says that the child is about to be stopped."""
    shell_code = 128 - code if code and code < 0 else code
    line = {"op": "reaped", "child": pid, "rank": rank, "code": shell_code, "oom": oom, "at": time.time()}
    gateway.tell_apart(line)


def report_spawned(error: Any) -> None:
    """torch.multiprocessing raises for the lowest of the ranks that it finds dead, which may be a victim."""
    codes = {}
    with contextlib.suppress(Exception):
        *_, (joining, _) = traceback.walk_tb(error.__traceback__)
        children = joining.f_locals["self"].processes
        codes = {child.pid: child.exitcode for child in children if child.exitcode in _FAULTS}
    if hasattr(error, "exit_code"):
        codes[getattr(error, "error_pid", None) or error.pid] = error.exit_code  # `pid` in older releases
    for pid, code in codes.items():
        report(pid, None, code)


def _states(context: Any) -> Iterator[tuple[int, int, int | None]]:
    if hasattr(context, "subprocess_handlers"):
        for local, handler in context.subprocess_handlers.items():
            yield local, handler.proc.pid, handler.proc.poll()
    else:
        for local, process in enumerate(context._pc.processes):
            yield local, process.pid, process.exitcode


def _oom_kills() -> int:
    """In this container, under either version of cgroups."""
    for path in _OOM_COUNTERS:
        with contextlib.suppress(OSError), open(path) as counters:
            if count := re.search(r"^oom_kill (\d+)", counters.read(), re.MULTILINE):
                return int(count[1])
    return 0
