"""The watcher's connection to the sidecar. A sidecar that is away, frozen or too old just hears nothing."""

from __future__ import annotations

import array
import contextlib
import json
import os
import select
import socket
import threading
import time
from typing import Any

from . import names

_RETRY_SECONDS, _SEND_SECONDS = 2.0, 10.0


class WatchLink:
    def __init__(self, descriptors: dict[str, int], parent: int) -> None:
        self._path = os.path.join(os.environ[names.HOOK_DIR], names.WATCH_SOCKET)
        self._descriptors = descriptors
        self._hello = {
            "op": "watcher",
            "node": os.environ.get(names.NODE, ""),
            "pid": os.getpid(),
            "parent": parent,
            "descriptors": list(descriptors),
        }
        self._socket: socket.socket | None = None
        self._retry_at = 0.0
        self._sending = threading.Lock()

    @property
    def is_up(self) -> bool:
        return self._socket is not None

    def connect(self) -> None:
        if time.monotonic() < self._retry_at:
            return
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        try:
            connection = self._socket = socket.socket(socket.AF_UNIX)
            connection.settimeout(_SEND_SECONDS)
            connection.connect(self._path)
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", self._descriptors.values())
            connection.sendmsg([_line(self._hello)], [rights], socket.MSG_NOSIGNAL)
        except OSError:
            self.close()

    def send(self, messages: list[dict[str, Any]]) -> None:
        try:
            with self._sending:
                if self._socket and messages:
                    self._socket.sendall(b"".join(map(_line, messages)), socket.MSG_NOSIGNAL)
        except OSError:
            self.close()

    def offer(self, message: dict[str, Any]) -> None:
        """Sends a short one from another thread, unless that would mean waiting."""
        connection, poll = self._socket, select.poll()
        if connection and self._sending.acquire(blocking=False):
            try:
                poll.register(connection, select.POLLOUT)
                if poll.poll(0):
                    connection.send(_line(message), socket.MSG_NOSIGNAL)
            finally:
                self._sending.release()

    def listen(self, seconds: float | None) -> bytes:
        """What the sidecar asks for within that time, a byte for each request."""
        connection, poll = self._socket, select.poll()
        if connection is None:
            time.sleep(_RETRY_SECONDS)
            return b""
        with contextlib.suppress(OSError):
            poll.register(connection, select.POLLIN)
            if not poll.poll(seconds and seconds * 1000):
                return b""
            if requests := connection.recv(64):
                return requests
        self.close()
        return b""

    def hang_up(self) -> None:
        """From another thread, which must not free the descriptor under the watcher."""
        self._retry_at = float("inf")
        with contextlib.suppress(OSError):
            if connection := self._socket:
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        connection, self._socket = self._socket, None
        with contextlib.suppress(OSError):
            if connection:
                connection.close()


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"
