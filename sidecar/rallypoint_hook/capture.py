"""Decides whether a store is captured, and what to ask the sidecar for."""

from __future__ import annotations

import os
import socket
import time
from typing import Any, Callable, NamedTuple

from . import names
from .launchers import UNCAPTURED, Launcher
from .master import Master, names_loopback
from .strangers import is_served

_MODES = ("auto", "always", "never")
_FIRST_NODE = "it names the job's first node"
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
    beside_stock: bool = False  # this release's RPC is left to PyTorch, whose server may be on any port
    was_held: bool = False  # it has been asked for once, and that became moot


class Captured(NamedTuple):
    reason: str
    request: dict[str, Any]
    moot: Callable[[], bool]  # while the request is held: whether to decide again


class _Ruling(NamedTuple):
    captured: bool
    reason: str
    doubtful: bool = False  # a stock server may yet turn up at the address
    standing: bool = False


class _Case:
    """What the rules look at."""

    def __init__(self, wanted: Wanted, deadline: float) -> None:
        self.wanted, self.deadline = wanted, deadline
        self.mode = os.environ.get(names.CAPTURE) or "auto"
        if self.mode not in _MODES:
            raise ValueError(f"{names.CAPTURE} is {self.mode!r}, but must be one of {', '.join(_MODES)}")
        self.launch = "" if wanted.launcher else os.environ.get(names.LAUNCH, "")
        self.master = None if self.mode == "always" else _master_for(wanted)


def _master_for(wanted: Wanted) -> Master | None:
    master = Master.find()
    if wanted.launcher and wanted.launcher.max_nodes > 1 and (master is None or master.adopted):
        return Master(wanted.host, adopted=True)
    return master


def _switched_off(case: _Case) -> _Ruling | None:
    return _Ruling(False, f"{names.CAPTURE}=never") if case.mode == "never" else None


def _without_a_port(case: _Case) -> _Ruling | None:
    return None if 0 < case.wanted.port < 1 << 16 else _Ruling(False, "it has no fixed port")


def _under_a_stock_launcher(case: _Case) -> _Ruling | None:
    return _Ruling(False, "its launcher was not captured") if case.launch == UNCAPTURED else None


def _at_the_launchers_address(case: _Case) -> _Ruling | None:
    host, _, port = os.environ.get(names.LAUNCH_ADDRESS, "").rpartition(":")
    on_its_port = case.launch and port == str(case.wanted.port)
    if on_its_port and Master(host, adopted=True).is_named_by(case.wanted.host, case.deadline):
        return _Ruling(True, "its launcher gave it this address", standing=True)
    return None


def _forced(case: _Case) -> _Ruling | None:
    return _Ruling(True, f"{names.CAPTURE}=always") if case.mode == "always" else None


def _elsewhere(case: _Case) -> _Ruling | None:
    if case.master is None:
        return _Ruling(False, "the job's master address is not known")
    if not case.master.is_named_by(case.wanted.host, case.deadline):
        return _Ruling(False, f"it does not name the job's first node, {case.master.host}")
    return None


def _for_an_init(case: _Case) -> _Ruling | None:
    return _Ruling(True, _FIRST_NODE) if case.wanted.member else None


def _for_a_launcher(case: _Case) -> _Ruling | None:
    wanted = case.wanted
    if wanted.launcher is None:
        return None
    # An endpoint that c10d only dials, and that nobody gave us, may be outside the job.
    if case.master and case.master.adopted and not wanted.is_host and wanted.launcher.node_rank is None:
        return _any_other(case)
    return _Ruling(True, _FIRST_NODE)


def _on_the_jobs_port(case: _Case) -> _Ruling | None:
    wanted, port = case.wanted, str(case.wanted.port)
    hosts_an_init = wanted.is_host and (wanted.port in _hosted_ports or port == os.environ.get("MASTER_PORT"))
    if not hosts_an_init and port != os.environ.get(names.MASTER_PORT):
        return None
    doubtful = wanted.beside_stock and not wanted.is_host
    return None if doubtful and wanted.was_held else _Ruling(True, _FIRST_NODE, doubtful)


def _any_other(case: _Case) -> _Ruling:
    if case.wanted.is_host:
        return _Ruling(False, "it is hosted on a port of its own")
    if is_served(case.wanted.host, case.wanted.port):
        return _Ruling(False, "a stock server listens there")
    return _Ruling(True, _FIRST_NODE, doubtful=True)


# The table in docs/key-spaces.md. The first rule that fits decides.
_RULES = (
    _switched_off,
    _without_a_port,
    _under_a_stock_launcher,
    _at_the_launchers_address,
    _forced,
    _elsewhere,
    _for_an_init,
    _for_a_launcher,
    _on_the_jobs_port,
    _any_other,
)


def decide(wanted: Wanted, deadline: float) -> Captured | str:
    """A string is the reason for leaving the store to PyTorch."""
    case = _Case(wanted, deadline)
    ruling = next(filter(None, (rule(case) for rule in _RULES)))
    return _capture(case, ruling) if ruling.captured else ruling.reason


def _capture(case: _Case, ruling: _Ruling) -> Captured:
    wanted, master = case.wanted, case.master
    scope = master.scope() if master and not case.launch else ""

    def moot() -> bool:
        moved = bool(scope) and master is not None and master.scope() != scope
        return moved or (ruling.doubtful and is_served(wanted.host, wanted.port))

    if wanted.member and wanted.member[1] == 0:
        _hosted_ports.add(wanted.port)
    if wanted.launcher and master and master.adopted:
        name = socket.gethostname() if names_loopback(master.host) else master.host
        wanted.launcher.exports[names.ADOPTED_ADDR] = name
    place = {"launch": case.launch, "scope": scope, "port": wanted.port, "standing": ruling.standing}
    return Captured(ruling.reason, {**place, **_request(wanted)}, moot)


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
