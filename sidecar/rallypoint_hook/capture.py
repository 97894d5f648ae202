"""Decides whether a store is captured, and what to ask the sidecar for."""

from __future__ import annotations

import os
import socket
import time
from typing import Any, Callable, NamedTuple

from . import names
from .launchers import UNCAPTURED, Launcher
from .master import Master, is_served, names_loopback

_MODES = ("auto", "always", "never")
_hosted_ports: set[int] = set()


class Wanted(NamedTuple):
    """A call of TCPStore's constructor."""

    host: str
    port: int
    is_host: bool
    workers: int  # its world size, if it counts towards wait_for_workers
    timeout: float
    member: tuple[str, int, int] | None  # for an init: the function, the rank and the world size
    launcher: Launcher | None


class Captured(NamedTuple):
    reason: str
    request: dict[str, Any]
    moot: Callable[[], bool]  # while the request is held: whether to decide again


def decide(wanted: Wanted, deadline: float) -> Captured | str:
    """A string is the reason for leaving the store to PyTorch."""
    mode = os.environ.get(names.CAPTURE) or "auto"
    if mode not in _MODES:
        raise ValueError(f"{names.CAPTURE} is {mode!r}, but must be one of {', '.join(_MODES)}")
    launch = "" if wanted.launcher else os.environ.get(names.LAUNCH, "")
    if mode == "never":
        return f"{names.CAPTURE}=never"
    if not 0 < wanted.port < 1 << 16:
        return "it has no fixed port"
    if launch == UNCAPTURED:
        return "its launcher was not captured"

    master = Master.find()
    if wanted.launcher and wanted.launcher.max_nodes > 1 and (master is None or master.adopted):
        master = Master(wanted.host, adopted=True)
    standing = bool(launch) and _is_launchers_address(wanted, deadline)
    if standing:
        reason = "its launcher gave it this address"
    elif mode == "always":
        reason, master = f"{names.CAPTURE}=always", None
    elif master is None:
        return "the job's master address is not known"
    elif master.is_named_by(wanted.host, deadline):
        reason = "it names the job's first node"
    else:
        return f"it does not name the job's first node, {master.host}"

    # The host may be left to PyTorch, or may be outside the job. Then a real server listens there.
    doubtful = not (standing or mode == "always" or _is_surely_captured(wanted, master))
    if doubtful and wanted.is_host:
        return "it is hosted on a port of its own"
    if doubtful and is_served(wanted.host, wanted.port):
        return "a stock server listens there"
    scope = master.scope() if master and not launch else ""

    def moot() -> bool:
        moved = bool(scope) and master is not None and master.scope() != scope
        return moved or (doubtful and is_served(wanted.host, wanted.port))

    if wanted.member and wanted.member[1] == 0:
        _hosted_ports.add(wanted.port)
    if wanted.launcher and master and master.adopted:
        name = socket.gethostname() if names_loopback(master.host) else master.host
        wanted.launcher.exports[names.ADOPTED_ADDR] = name
    place = {"launch": launch, "scope": scope, "port": wanted.port, "standing": standing}
    return Captured(reason, {**place, **_request(wanted)}, moot)


def _is_launchers_address(wanted: Wanted, deadline: float) -> bool:
    host, _, port = os.environ.get(names.LAUNCH_ADDRESS, "").rpartition(":")
    return port == str(wanted.port) and Master(host, adopted=True).is_named_by(wanted.host, deadline)


def _is_surely_captured(wanted: Wanted, master: Master | None) -> bool:
    if wanted.launcher:
        return wanted.is_host or wanted.launcher.node_rank is not None or not (master and master.adopted)
    if wanted.member or str(wanted.port) == os.environ.get(names.MASTER_PORT):
        return True
    return wanted.is_host and (
        wanted.port in _hosted_ports or str(wanted.port) == os.environ.get("MASTER_PORT")
    )


def _request(wanted: Wanted) -> dict[str, Any]:
    if wanted.member:
        function, rank, world = wanted.member
        return {"op": "join", "function": function, "rank": rank, "world": world}
    request = {"op": "attach", "host": wanted.is_host, "workers": wanted.workers}
    if wanted.launcher:
        request.update(launchers=wanted.launcher.min_nodes, node_rank=wanted.launcher.node_rank)
    return request


def deadline_of(wanted: Wanted) -> float:
    """PyTorch takes a timeout of 0 as none."""
    return time.monotonic() + (wanted.timeout or float("inf"))
