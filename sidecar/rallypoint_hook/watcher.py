"""One thread in each rank, and in each DataLoader worker, that shows the sidecar whether and where it stands.

Nothing here may raise into the program, keep a group alive, or be inside PyTorch when the interpreter ends.
See docs/stalls.md.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import random
import signal
import sys
import threading
import time
from types import BuiltinFunctionType, FrameType
from typing import Any, Callable

from . import names, watch_frames, watch_groups
from .internals import InitCall
from .watch_bell import Bell
from .watch_link import WatchLink
from .watch_rank import WatchedRank, default_group

LOADER_SIGNALS = "torch.utils.data._utils.signal_handling"
_BEAT_SECONDS = 1.0
# The pause between samples is random, or they could keep in step with the training loop.
_SAMPLE_SECONDS = 0.1, 0.3
# A look into PyTorch takes microseconds. This only bounds the wait for one that never returns.
_EXIT_SECONDS = 10.0
_MISHAPS_BORNE = 10
_SPACES_KEPT = 64

_spaces: dict[int, str] = {}  # by the sidecar's port
_port_of: Callable[[Any], int]
_watcher: _WatchThread | None = None


class _WatchThread:
    """Watches the thread that makes it, or the main thread once that has ended."""

    def __init__(self, parent: int = 0) -> None:
        self._threads = _thread.get_ident(), threading.main_thread().ident or 0
        self._parent = parent
        self._bell = Bell()
        self._link = WatchLink(self._bell.shared, parent)
        self._in_torch = threading.Lock()
        self._stopped = False
        self._random = random.Random()  # the shared one belongs to the program
        self._rank: WatchedRank | None = None
        self._introduction: dict[str, Any] | None = None
        self._beat_at = 0.0

    def start(self) -> None:
        self._link.connect()
        # Not a threading.Thread: programs join all of those, and debuggers trace them.
        _thread.start_new_thread(self._run, ())

    def announce(self, space: str, member: InitCall) -> None:
        """From the program's thread, since the rank could fall silent before ours has run."""
        self._rank = WatchedRank(space, member.rank, member.world, self._bell.is_running)
        self._link.offer(self._rank.identity)

    def stop(self) -> None:
        """A thread that returns from PyTorch into an interpreter that is ending aborts the process."""
        self._stopped = True
        self._in_torch.acquire(timeout=_EXIT_SECONDS)
        self._link.hang_up()
        self._bell.mute()

    def forget(self) -> None:
        self._link.close()
        self._bell.forget()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS})
        mishaps = 0.0
        while not self._stopped and mishaps < _MISHAPS_BORNE:
            try:
                self._turn()
                mishaps = max(mishaps - 0.01, 0)
            except Exception:  # as when a group is destroyed while it is read
                mishaps += 1
        # A rank whose watcher has given up must not look silent.
        self._link.hang_up()

    def _turn(self) -> None:
        if not self._link.is_up:
            self._introduction = None
            self._link.connect()
        requests = self._link.listen(None if self._parent else self._random.uniform(*_SAMPLE_SECONDS))
        if self._link.is_up and self._in_torch.acquire(blocking=False):
            try:
                messages = self._observe(requests)
            except Exception as error:
                error.__traceback__ = None  # it holds groups, which must be freed under the lock
                raise
            finally:
                self._in_torch.release()
            self._link.send(messages)

    def _observe(self, requests: bytes) -> list[dict[str, Any]]:
        if self._parent:
            return [{"op": "sight", "frames": watch_frames.describe(self._frame())}]
        messages = []
        if self._rank and not requests:
            self._rank.sample(self._frame())
        if time.monotonic() >= self._beat_at:
            self._beat_at = max(self._beat_at + _BEAT_SECONDS, time.monotonic() + _BEAT_SECONDS / 2)
            messages += self._beat()
        if self._rank and requests:
            messages.append(self._rank.sight(self._frame(), deep=names.DEEP_LOOK in requests))
        return messages

    def _beat(self) -> list[dict[str, Any]]:
        self._bell.check()
        world = default_group()
        if not (self._rank and self._rank.is_of(world)) and (space := _space_of(world)):
            self._rank = WatchedRank(space, world.rank(), world.size(), self._bell.is_running, world)
        if self._rank is None:
            return []
        introduction, beat = self._rank.introduction(), self._rank.beat()
        known, self._introduction = self._introduction, introduction
        return [beat] if introduction == known else [introduction, beat]

    def _frame(self) -> FrameType | None:
        frames = watch_frames.current_frames()
        return watch_frames.below_the_hook(frames.get(self._threads[0]) or frames.get(self._threads[1]))


def _space_of(world: Any) -> str | None:
    """The key space that a default group met in, which names it across the job."""
    c10d = sys.modules[watch_frames.GROUPS]
    store = c10d._pg_map.get(world, (None, None))[1]
    while isinstance(store, c10d.PrefixStore):
        store = store.underlying_store
    return (
        _spaces.get(_port_of(store)) if isinstance(store, sys.modules["torch.distributed"].TCPStore) else None
    )


def _is_wanted() -> bool:
    # A greenlet would not run while the program waits, and without a GIL frames cannot be read safely.
    real_threads = isinstance(_thread.start_new_thread, BuiltinFunctionType)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return os.environ.get(names.WATCH, "").lower() not in ("0", "false", "off") and real_threads and has_gil


def _start(parent: int = 0) -> None:
    global _watcher
    _watcher = _WatchThread(parent)
    _watcher.start()


def install(distributed: Any) -> None:
    """Before TCPStore is patched to hide the sidecar's port."""
    global _port_of
    _port_of = distributed.TCPStore.port.fget


def expect(port: int, space: str, member: InitCall | None) -> None:
    """This process has been given a store, on which it may build a process group."""
    with contextlib.suppress(Exception):
        _spaces.pop(port, None)
        _spaces[port] = space
        if len(_spaces) > _SPACES_KEPT:
            del _spaces[next(iter(_spaces))]
        if _watcher is None and _is_wanted():
            watch_groups.count_traffic()
            _start()
        if _watcher and member and member.function == "init_process_group":
            _watcher.announce(space, member)


def follow_loaders(signal_handling: Any) -> None:
    """Each DataLoader worker begins with this call, whether it was forked or spawned."""
    set_handlers = getattr(signal_handling, "_set_worker_signal_handlers", None)

    def set_handlers_and_watch(*args: Any) -> Any:
        with contextlib.suppress(Exception):
            if _watcher is None and _is_wanted():
                _start(sys.modules["multiprocessing"].parent_process().pid)
        return set_handlers and set_handlers(*args)

    if set_handlers:
        signal_handling._set_worker_signal_handlers = set_handlers_and_watch


def _stop() -> None:
    with contextlib.suppress(Exception):
        if _watcher:
            _watcher.stop()


def _become_child() -> None:
    global _watcher
    inherited, _watcher = _watcher, None
    _spaces.clear()
    with contextlib.suppress(Exception):
        if inherited:
            inherited.forget()


os.register_at_fork(after_in_child=_become_child)
atexit.register(_stop)
