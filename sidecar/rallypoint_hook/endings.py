"""Tells the sidecar how this process ends, as soon as that shows and before its peers can notice.

Nothing here waits, prints or raises, and the exit code stays what it would have been.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
import traceback
from typing import Any

from . import errors, gateway, internals, output, workers

# A launcher's summary of what its workers have each reported.
_SUMMARIES = ("ChildFailedError", "ProcessRaisedException")
_exit: dict[str, Any] = {}
_chained = False


def install(distributed: Any) -> None:
    """At import, since `sys.exit(main())` looks the function up before main runs."""
    leave, destroy = sys.exit, distributed.destroy_process_group

    @functools.wraps(leave)
    def exit(*args: Any) -> Any:
        with contextlib.suppress(Exception):
            _note_exit(*args)
        return leave(*args)

    @functools.wraps(destroy)
    def destroy_process_group(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            if (args[0] if args else kwargs.get("group")) in (None, distributed.group.WORLD):
                _say("leaving", _circumstances())
        return destroy(*args, **kwargs)

    sys.exit = exit
    for module in distributed, sys.modules[internals.GROUPS]:
        module.destroy_process_group = destroy_process_group  # type: ignore[union-attr]


def joined(member: internals.InitCall) -> None:
    """Not sooner: some libraries mind a changed excepthook, and from here on PyTorch changes it anyway."""
    global _chained
    _exit.clear()
    output.keep()
    distributed = sys.modules["torch.distributed"]
    if "nccl" in member.backend or (not member.backend and distributed.is_nccl_available()):
        gateway.tell_at_once({"op": "hello", "nccl": True})
    if not _chained:
        _chained, show = True, sys.excepthook

        def excepthook(kind: Any, error: BaseException, trace: Any) -> None:
            with contextlib.suppress(Exception):
                _say("ending", errors.describe(error))
            show(kind, error, trace)

        sys.excepthook = excepthook


def say_goodbye() -> None:
    """At exit, which comes before Gloo's sockets close."""
    with contextlib.suppress(Exception):
        error: Any = getattr(sys, "last_value", None)
        if hasattr(error, "error_index"):  # from torch.multiprocessing
            workers.report_spawned(error)
        elif error is None or type(error).__name__ in _SUMMARIES:
            _say("ending", _exit)
        else:
            _say("ending", errors.describe(error))
    gateway.leave_open()


def _note_exit(status: object = None) -> None:
    """A program that catches an exception and then exits, as Hydra does, never reaches the excepthook."""
    if threading.current_thread() is threading.main_thread():
        code = status & 0xFF if isinstance(status, int) else int(status is not None)
        _exit.clear()
        _exit.update(_circumstances(), code=code)
        if gateway.has_lifeline():
            _say("exiting", _exit)


def _circumstances() -> dict[str, Any]:
    error = sys.exc_info()[1]
    if isinstance(error, Exception):
        return errors.describe(error)
    frames = traceback.walk_stack(sys._getframe())
    return {"place": errors.place_among((frame.f_code.co_filename, line) for frame, line in frames)}


def _say(stage: str, fields: dict[str, Any]) -> None:
    if gateway.has_lifeline() or (stage == "ending" and fields.get("detail")):
        gateway.tell_at_once({"op": "exit", "stage": stage, "at": time.time(), "detail": "", **fields})
