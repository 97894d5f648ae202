"""Talks to the sidecar over the Unix socket in the hook's folder.

One connection, the lifeline, stays open to show that this process lives. Each request has one of its own.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import threading
import time
from typing import Any, Callable

from . import names

_RETRY_INTERVAL = 0.2
_FIRST_CHECK, _LAST_CHECK = 0.5, 5.0
_VERDICT_GRACE = 10.0
_MAX_DETAIL = 500
_HOOK_DIR = os.environ.get(names.HOOK_DIR, "")  # in case the program clears its environment


class Refused(Exception):
    """There will be no store. The message says why."""


class _Process:
    def __init__(self) -> None:
        self.token = os.urandom(6).hex()
        self.family = os.environ.get(names.FAMILY, self.token)
        self.lock = threading.RLock()
        self.lifeline: socket.socket | None = None
        self.sockets: set[socket.socket] = set()


_process = _Process()
_said: set[str] = set()


def ask(request: dict[str, Any], timeout: float, moot: Callable[[], bool]) -> dict[str, Any] | None:
    """The sidecar's grant, or None as soon as `moot` says that the request should not have been made."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            _tell({"op": "hello"})
            connection = _connect()
            try:
                connection.sendall(_line(request), socket.MSG_NOSIGNAL)
                reply = _await_reply(connection, deadline, moot)
            finally:
                # Changes nothing after a reply. Before one, closing alone would look like a death.
                with contextlib.suppress(OSError):
                    connection.sendall(_line({"op": "withdraw"}), socket.MSG_NOSIGNAL)
                _close(connection)
        except OSError as error:  # a sidecar that restarts is back within seconds
            if time.monotonic() >= deadline:
                raise Refused(f"timed out: the sidecar does not answer at {_path()} ({error})") from None
            time.sleep(_RETRY_INTERVAL)
            continue
        if reply is not None and "error" in reply:
            raise Refused(reply["error"])
        return reply


def mark_descendants() -> None:
    os.environ[names.FAMILY] = _process.family


def report(kind: str, detail: str) -> None:
    """Put a fact in the roster, if the sidecar is there."""
    with contextlib.suppress(OSError):
        _tell({"op": "fact", "kind": kind, "detail": detail[:_MAX_DETAIL]})


def report_apart(kind: str, detail: str) -> Callable[[], None]:
    """Report on a connection of its own, and return what closes it. Some facts last only until then.

    A sidecar hangs up on a kind that it does not know, which on the lifeline would look like a death.
    """
    try:
        connection = _connect()
    except OSError:
        return lambda: None
    with contextlib.suppress(OSError):
        fact = {"op": "fact", "kind": kind, "detail": detail[:_MAX_DETAIL]}
        connection.sendall(_line(fact), socket.MSG_NOSIGNAL)
    return lambda: _close(connection)


def token() -> str:
    return _process.token


def has_lifeline() -> bool:
    return _process.lifeline is not None


def tell_at_once(message: dict[str, Any]) -> None:
    """Or not at all, if the sidecar is away or behind. For a process that is ending."""
    lifeline, locked = _process.lifeline, _process.lock.acquire(blocking=False)
    try:
        if not (lifeline and locked and _sent_at_once(lifeline, message)):
            tell_apart(message)
    finally:
        if locked:
            _process.lock.release()


def _sent_at_once(connection: socket.socket, message: dict[str, Any]) -> bool:
    with contextlib.suppress(OSError):
        connection.setblocking(False)
        try:
            connection.sendall(_line(message), socket.MSG_NOSIGNAL)
        finally:
            connection.settimeout(_VERDICT_GRACE)
        return True
    return False


def tell_apart(message: dict[str, Any]) -> None:
    """At once too, and on a connection of its own, on which an older sidecar may hang up."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(_path())
        connection.sendall(_line(message), socket.MSG_NOSIGNAL)


def leave_open() -> None:
    """The kernel closes the lifeline, when the process has really ended."""
    if _process.lifeline is not None:
        _process.lifeline.detach()


def say(detail: str) -> None:
    """Once in each process."""
    if detail not in _said:
        _said.add(detail)
        print(f"rallypoint: {detail}\n", end="", file=sys.stderr)


def warn(kind: str, detail: str) -> None:
    say(detail)
    report(kind, detail)


def step_aside(reason: str) -> None:
    warn("stepped_aside", f"{reason}, so the hook steps aside and the job uses PyTorch's own store")


def bypass(reason: str) -> None:
    """Unlike `step_aside`, this says nothing about the node's other programs."""
    detail = f"{reason}, so the hook steps aside and its ranks use PyTorch's own store"
    if detail not in _said:
        say(detail)
        report_apart("bypassed", detail)()


def log(detail: str) -> None:
    if os.environ.get(names.LOG, "0") != "0":
        print(f"rallypoint: {detail}\n", end="", file=sys.stderr)
    with contextlib.suppress(OSError):
        _tell({"op": "log", "detail": detail[:_MAX_DETAIL]})


def _await_reply(
    connection: socket.socket, deadline: float, moot: Callable[[], bool]
) -> dict[str, Any] | None:
    interval = _FIRST_CHECK
    while not _has_news(connection, min(interval, deadline - time.monotonic())):
        if moot():
            return None
        if time.monotonic() >= deadline:
            _expire(connection)
            break
        interval = min(interval * 1.5, _LAST_CHECK)
    connection.settimeout(_VERDICT_GRACE)
    with connection.makefile("rb") as replies:
        line = replies.readline()
    if not line.endswith(b"\n"):
        raise ConnectionResetError("it closed the connection")
    reply: dict[str, Any] = json.loads(line)
    return reply


def _expire(connection: socket.socket) -> None:
    """Wait for the last word, which names those who are missing, or find out who is silent.

    The sidecar answers by itself if it cannot reach the store. It takes seconds to notice, so ask twice.
    """
    for patience in _VERDICT_GRACE, _FIRST_CHECK:
        if _has_news(connection, 0):
            return
        connection.sendall(_line({"op": "expired"}), socket.MSG_NOSIGNAL)
        if not (_has_news(connection, _FIRST_CHECK) or _sidecar_is_awake() or _has_news(connection, 0)):
            raise Refused(
                f"timed out, and this node's own sidecar has not answered at {_path()} for "
                f"{_VERDICT_GRACE:g} s: it is frozen, or gets no CPU"
            )
        if _has_news(connection, patience):
            return
    raise Refused("timed out, and the registrar beside shard 0 does not answer, although the store does")


def _sidecar_is_awake() -> bool:
    """A sidecar of any release hangs up on a caller that has nothing to say."""
    probe = _connect()
    try:
        probe.shutdown(socket.SHUT_WR)
        return _has_news(probe, _VERDICT_GRACE)
    finally:
        _close(probe)


def _has_news(connection: socket.socket, timeout: float) -> bool:
    """Whether there is something to read, or the other end has closed."""
    connection.settimeout(max(timeout, 0.001))
    try:
        connection.recv(1, socket.MSG_PEEK)
    except socket.timeout:
        return False
    return True


def _tell(message: dict[str, Any]) -> None:
    with _process.lock:
        if _process.lifeline is not None:
            try:
                _process.lifeline.sendall(_line(message), socket.MSG_NOSIGNAL)
                return
            except OSError:
                _close(_process.lifeline)
                _process.lifeline = None
        _process.lifeline = _connect()
        _process.lifeline.sendall(_line(message), socket.MSG_NOSIGNAL)


def _line(message: dict[str, Any]) -> bytes:
    sender = {"process": _process.token, "family": _process.family, "pid": os.getpid()}
    return json.dumps({**message, **sender, "node": os.environ.get(names.NODE, "")}).encode() + b"\n"


def _path() -> str:
    return os.path.join(os.environ.get(names.HOOK_DIR, _HOOK_DIR), names.SOCKET)


def _connect() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    _process.sockets.add(connection)
    connection.settimeout(_VERDICT_GRACE)
    try:
        connection.connect(_path())
    except OSError:
        _close(connection)
        raise
    return connection


def _close(connection: socket.socket) -> None:
    _process.sockets.discard(connection)
    connection.close()


def _become_child() -> None:
    """A forked child is a process of its own, and must not keep its parent looking alive."""
    global _process
    for connection in list(_process.sockets):
        connection.close()
    _process = _Process()


os.register_at_fork(after_in_child=_become_child)
