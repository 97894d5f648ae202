"""The connection to the sidecar. Each side sends its whole state as a line, so only the latest counts."""

from __future__ import annotations

import json
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class SidecarLink:
    """It never blocks and never raises."""

    def __init__(self, path: str) -> None:
        self.connection: socket.socket | None = None
        self._path = path
        self._unread = self._sent = b""

    def tell(self, report: dict[str, Any]) -> None:
        line = json.dumps(report).encode() + b"\n"
        try:
            if self.connection is None:
                self.connection = socket.socket(socket.AF_UNIX)
                self.connection.setblocking(False)
                self.connection.connect(self._path)
            if line != self._sent:
                self.connection.sendall(line)
                self._sent = line
        except OSError:
            self._drop()

    def directives(self) -> list[dict[str, Any]]:
        if self.connection is None:
            return []
        try:
            data = self.connection.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if not data:
            self._drop()
        *whole, self._unread = (self._unread + data).split(b"\n")
        return list(map(json.loads, whole))

    def _drop(self) -> None:
        if self.connection is not None:
            self.connection.close()
        self.connection, self._unread, self._sent = None, b"", b""
