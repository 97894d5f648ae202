"""Reads another thread's stack, and tells from it whether the thread waits for other ranks."""

from __future__ import annotations

import gc
import itertools
import operator
import sys
import threading
from types import FrameType
from typing import Any

from . import watch_code

# What the innermost frame shows of a thread.
OWN_WORK = "own work"
IDLE = "idle"  # asleep, or waiting for data
IN_TORCH = "in torch"
DEVICE_WAIT = "device wait"
BACKWARD = "backward"
RANK_WAIT = "rank wait"

GROUPS = "torch.distributed.distributed_c10d"
_CALLS = {
    "sleep": IDLE,
    "wait": RANK_WAIT,
    "get": IN_TORCH,  # it may be a store's
    **dict.fromkeys(("item", "cpu", "tolist", "synchronize", "_cuda_synchronize"), DEVICE_WAIT),
}
_MODULES = {
    GROUPS: RANK_WAIT,
    "torch.nn.parallel.distributed": BACKWARD,
    "torch.autograd": BACKWARD,
    "torch.autograd.graph": BACKWARD,
    **dict.fromkeys(("threading", "selectors", "queue"), IDLE),
}
_OUTER_FRAMES, _INNER_FRAMES, _MAX_TEXT = 20, 80, 300
_call = operator.methodcaller("__call__")


def current_frames() -> dict[int, FrameType]:
    """A garbage collection inside sys._current_frames can deadlock (cpython#106883), so it is turned off.

    No bytecode runs between the four calls, so no other thread can see that, or have its own choice undone.
    """
    results: list[Any] = []
    restore = itertools.compress([gc.enable], results)
    try:
        results.extend(map(_call, itertools.chain([gc.isenabled, gc.disable, sys._current_frames], restore)))
    except Exception:  # an audit hook forbids it
        if results[0]:
            gc.enable()
        return {}
    frames: dict[int, FrameType] = results.pop(2)
    # This thread's own frame would form a cycle, which keeps the program's tensors until a collection.
    del frames[threading.get_ident()]
    return frames


def below_the_hook(frame: FrameType | None) -> FrameType | None:
    while frame and module_of(frame).startswith(f"{__package__}."):
        frame = frame.f_back
    return frame


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def activity(frame: FrameType) -> str:
    module, code = module_of(frame), frame.f_code
    if module in _MODULES:
        return IN_TORCH if code.co_name == "destroy_process_group" else _MODULES[module]
    # A function written in C has no frame that would show it.
    callee = "" if _CALLS.keys().isdisjoint(code.co_names) else watch_code.callee(code, frame.f_lasti)
    if callee in _CALLS:
        return _CALLS[callee]
    return IN_TORCH if module.startswith("torch.") and not module.startswith("torch.utils.data") else OWN_WORK


def describe(innermost: FrameType | None) -> list[list[Any]]:
    """The fields of the contracts' CodeFrame, the outermost first. A deep stack loses its middle."""
    places = []
    frame = innermost
    while frame := below_the_hook(frame):
        places.append((frame.f_code, frame.f_lineno or 0, frame.f_lasti, module_of(frame)))
        frame = frame.f_back
    del places[_INNER_FRAMES:-_OUTER_FRAMES]
    described = []
    for code, line, offset, module in reversed(places):
        flow = () if module.startswith("torch.") else watch_code.flow(code, offset, line)
        described.append([code.co_filename[-_MAX_TEXT:], line, code.co_name[:_MAX_TEXT], *flow])
    return described
