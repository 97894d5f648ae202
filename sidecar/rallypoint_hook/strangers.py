"""Finds stock servers, and while a request on the job's own port is held, a peer that runs without the hook.

Such a peer either dials the port, where the host listens meanwhile, or serves it, where the others ask.
"""

from __future__ import annotations

import contextlib
import random
import socket
import struct

from . import gateway
from .master import names_loopback

_VALIDATE = struct.pack("=BI", 0, 0x3C85F7CE)
_OLD_GREETING = struct.pack("=BQ", 3, 5) + b"init/"
# A CHECK of no keys, which no client begins with. Up to 2.0 there is no VALIDATE, and opcodes are one lower.
_QUESTION = _VALIDATE + struct.pack("=BQ", 5, 0)
_OLD_QUESTION = struct.pack("=BQ", 4, 0)
_ASKERS = 64
_PATIENCE = 0.5
_PROBE_TIMEOUT = 2.0
_question = _QUESTION


def speak_as(release: tuple[int, ...]) -> None:
    """An old server would read the newer question as a SET with a key of 22 GB."""
    global _question
    _question = _OLD_QUESTION if release < (2, 1) else _QUESTION


def is_served(host: str, port: int, timeout: float = _PROBE_TIMEOUT) -> bool:
    """Whether a stock server answers there. To accept is not enough: a Lookout does, and a service mesh."""
    try:
        with socket.create_connection((host, port), timeout) as server:
            server.sendall(_question, socket.MSG_NOSIGNAL)
            return server.recv(1) == b"\0"
    except (OSError, UnicodeError):
        return False


class Lookout:
    def __init__(self, host: str, port: int, is_host: bool, world: int) -> None:
        self._host, self._port, self._is_host, self._world = host, port, is_host, world
        self._listener: socket.socket | None = None
        self._found = False

    def look(self) -> None:
        if self._found:
            return
        with contextlib.suppress(OSError):
            self._found = self._is_dialled() if self._is_host else self._is_served()
        if self._found:
            gateway.warn(
                "stock_client",
                f"a process without the hook uses port {self._port}, and can never meet the others. "
                "Every container should have a `command`, keep PYTHONPATH, and avoid python -I, -E and -S",
            )

    def close(self) -> None:
        if self._listener is not None:
            self._listener.close()

    def _is_dialled(self) -> bool:
        if self._listener is None:
            self._listener = self._listen()
            self._listener.setblocking(False)
        for _ in range(2 * _ASKERS):
            with self._listener.accept()[0] as caller, contextlib.suppress(OSError):
                caller.settimeout(_PATIENCE / _ASKERS)
                greeting = caller.recv(len(_QUESTION))
                if greeting.startswith((_VALIDATE, _OLD_GREETING)) and greeting != _QUESTION:
                    return True
        return False

    def _listen(self) -> socket.socket:
        if names_loopback(self._host):
            return socket.create_server(("127.0.0.1", self._port))
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", self._port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", self._port))

    def _is_served(self) -> bool:
        # The program's own random state must not depend on how long it waited.
        if random.SystemRandom().randrange(max(self._world, 1)) >= _ASKERS:
            return False
        return is_served(self._host, self._port, _PATIENCE)
