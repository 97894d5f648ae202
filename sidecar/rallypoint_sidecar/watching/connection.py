"""One watcher's connection. asyncio's transports would drop the descriptors that come with its first line."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable
from typing import Any

from rallypoint_contracts import wire
from rallypoint_contracts.frames import RankStack
from rallypoint_contracts.watch_lines import MAX_WATCH_LINE, WatcherLine, WatchLine
from rallypoint_sidecar.watching.probe import ProcessProbe

log = logging.getLogger(__name__)
_MAX_DESCRIPTORS = 4
_ANY_LINE: Any = WatchLine


class WatcherConnection:
    def __init__(
        self,
        connection: socket.socket,
        hear: Callable[["WatcherConnection", WatchLine], None],
        lose: Callable[["WatcherConnection"], None],
    ) -> None:
        self._socket, self._hear, self._lose = connection, hear, lose
        self._unread = b""
        self._unnamed: list[int] = []
        self.probe = ProcessProbe({})
        connection.setblocking(False)
        asyncio.get_running_loop().add_reader(connection, self._read)

    def ask(self, request: bytes) -> None:
        with contextlib.suppress(OSError):
            self._socket.send(request, socket.MSG_NOSIGNAL)

    def examine(self, silent_for: float, may_signal: bool) -> RankStack:
        return self.probe.examine(silent_for, may_signal)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        self.probe.close()
        self._close_unnamed()
        self._lose(self)

    def _read(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, _MAX_DESCRIPTORS)
            self._unnamed += descriptors
            self._take(data)
        except BlockingIOError:
            return
        except (OSError, ValueError) as error:
            if isinstance(error, ValueError):
                log.warning("hanging up on a watcher: %s", error)
            data = b""
        if not data:
            self.close()

    def _take(self, data: bytes) -> None:
        *whole, self._unread = (self._unread + data).split(b"\n")
        for text in whole:
            line = wire.convert(wire.parse(text, "its line"), _ANY_LINE, "its line")
            if isinstance(line, WatcherLine) and len(set(line.descriptors)) == len(self._unnamed):
                self.probe.close()
                self.probe = ProcessProbe(dict(zip(line.descriptors, self._unnamed, strict=True)))
                self._unnamed = []
            self.probe.forget()
            self._hear(self, line)
        self._close_unnamed()
        if len(self._unread) > MAX_WATCH_LINE:
            raise ValueError(f"its line is longer than {MAX_WATCH_LINE} bytes")

    def _close_unnamed(self) -> None:
        while self._unnamed:
            os.close(self._unnamed.pop())
