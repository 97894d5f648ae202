"""Which hosts an RPC group runs on, and which address this one would advertise to the others.

Gloo and TensorPipe advertise whatever the host's name resolves to, and loopback if it does not resolve.
"""

from __future__ import annotations

import os
import socket
from pathlib import Path
from typing import Any

from .master import advertised_address, is_loopback

INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME")

_ON_HOST = "rallypoint/hosts/on/{}"
_ENTERED = "rallypoint/hosts/entered"
_COMPLETE = "rallypoint/hosts/complete"
_ROUTES = Path("/proc/net/route")


class HostCount:
    """Counts a group's ranks by host name, in its store."""

    def __init__(self, store: Any, world_size: int) -> None:
        self._store, self._world_size = store, world_size
        self._this_host = _ON_HOST.format(socket.gethostname())

    def enter(self) -> None:
        self._store.add(self._this_host, 1)
        if self._store.add(_ENTERED, 1) == self._world_size:
            self._store.set(_COMPLETE, "1")

    def on_this_host(self) -> int:
        return int(self._store.add(self._this_host, 0))

    def spans_hosts(self) -> bool:
        try:
            self._store.wait([_COMPLETE])
        except RuntimeError:
            return False  # A rank is late or runs without the hook: leave the group as PyTorch has it.
        return self.on_this_host() < self._world_size


def host_name_fault() -> str | None:
    """Why other hosts cannot use the address that goes with this host's name."""
    name = socket.gethostname()
    address = advertised_address(name)
    if address is None:
        return f"the host name {name!r} resolves to no address of this host"
    if is_loopback(address):
        return f"the host name {name!r} resolves to the loopback address {address}"
    return None


def outward_interface() -> str | None:
    """The one that the user named for the other library, or else the one that the routes single out."""
    for variable in INTERFACE_VARIABLES:
        if os.environ.get(variable):
            return os.environ[variable].split(",")[0]
    return routed_interface(_ROUTES.read_text()) if _ROUTES.exists() else None


def routed_interface(route_table: str) -> str | None:
    """The interface of the default route or, without such a route, of all routes. None if ambiguous."""
    routes = [line.split() for line in route_table.splitlines()[1:]]
    defaults = [route for route in routes if route[1] == route[7] == "00000000"]
    interfaces = {route[0] for route in defaults or routes} - {"lo", "*"}
    return interfaces.pop() if len(interfaces) == 1 else None
