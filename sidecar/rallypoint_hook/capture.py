"""Decides whether a store is captured, and what to ask the sidecar for."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from typing import Any, Callable, NamedTuple

from . import gateway, names
from .internals import InitCall
from .launchers import UNCAPTURED, Launcher
from .master import Master, addresses_of, names_loopback
from .strangers import is_served
from .unresolved import NameWait

_MODES = ("auto", "always", "never")
_FIRST_NODE = "it names the job's first node"
# The ranks of an mpirun, and those on this node: Open MPI's variables, and those of MPICH and Intel MPI.
_MPI_SIZES = (("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"), ("PMI_SIZE", "MPI_LOCALNRANKS"))
_hosted_ports: set[int] = set()


class Wanted(NamedTuple):
    """A call of TCPStore's constructor."""

    host: str
    port: int
    is_host: bool
    workers: int  # its world size, if it counts towards wait_for_workers
    timeout: float
    member: InitCall | None  # for an init
    launcher: Launcher | None
    beside_stock: bool = False  # this release's RPC is left to PyTorch, whose server may be on any port
    was_held: bool = False  # it has been asked for once, and that became moot


class Captured(NamedTuple):
    reason: str
    request: dict[str, Any]
    moot: Callable[[], bool]  # while the request is held: whether to decide again
    doubtful: bool
    awaits_name: bool  # it cannot offer to host before its endpoint resolves


class _Ruling(NamedTuple):
    captured: bool
    reason: str
    doubtful: bool = False  # a stock server may yet turn up at the address
    standing: bool = False
    apart: bool = False  # it meets only those with the same address and rendezvous id


class _Case:
    """What the rules look at."""

    def __init__(self, wanted: Wanted, deadline: float) -> None:
        self.wanted, self.deadline = wanted, deadline
        self.mode = os.environ.get(names.CAPTURE) or "auto"
        if self.mode not in _MODES:
            raise ValueError(f"{names.CAPTURE} is {self.mode!r}, but must be one of {', '.join(_MODES)}")
        self.launch = "" if wanted.launcher else os.environ.get(names.LAUNCH, "")
        self.master = None if self.mode == "always" else _master_for(wanted)

    def is_at(self, master: Master) -> bool:
        """Whether the store's address is that of `master`. It may take until the deadline to tell."""
        wanted = self.wanted
        reported = bool(wanted.member or wanted.launcher)
        with contextlib.closing(NameWait(wanted.host, master.host, reported)) as wait:
            return master.is_named_by(wanted.host, self.deadline, wait.note)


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
    if on_its_port and case.is_at(Master(host, adopted=True)):
        return _Ruling(True, "its launcher gave it this address", standing=True)
    return None


def _forced(case: _Case) -> _Ruling | None:
    return _Ruling(True, f"{names.CAPTURE}=always") if case.mode == "always" else None


def _under_mpirun(case: _Case) -> _Ruling | None:
    """The ranks that mpirun starts over ssh have no hook, and one with the hook cannot know who else has."""
    sizes = [(os.environ.get(world), os.environ.get(local)) for world, local in _MPI_SIZES]
    if not any(world and local and world != local for world, local in sizes):
        return None
    reason = "mpirun starts processes on several nodes, where some may lack the hook"
    gateway.bypass(reason)
    return _Ruling(False, reason)


def _elsewhere(case: _Case) -> _Ruling | None:
    if case.master is None:
        return _Ruling(False, "the job's master address is not known")
    if case.is_at(case.master):
        return None
    if _may_have_no_host(case.wanted):
        return _served(case) or _Ruling(True, "nobody serves this c10d endpoint", doubtful=True, apart=True)
    return _Ruling(False, f"it does not name the job's first node, {case.master.host}")


def _may_have_no_host(wanted: Wanted) -> bool:
    """No pod takes a Service's name or address for its own (pytorch#79388)."""
    launcher = wanted.launcher
    if launcher is None or not launcher.may_host or launcher.max_nodes < 2 or wanted.is_host:
        return False
    return bool(addresses_of(wanted.host))


def _for_an_init(case: _Case) -> _Ruling | None:
    return _Ruling(True, _FIRST_NODE) if case.wanted.member else None


def _for_a_launcher(case: _Case) -> _Ruling | None:
    wanted = case.wanted
    if wanted.launcher is None:
        return None
    # An endpoint that c10d only dials may be served from outside the job.
    if wanted.launcher.is_c10d and not wanted.is_host:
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
    return _served(case) or _Ruling(True, _FIRST_NODE, doubtful=True)


def _served(case: _Case) -> _Ruling | None:
    wanted = case.wanted
    if not is_served(wanted.host, wanted.port):
        return None
    if wanted.launcher:
        gateway.bypass(f"a stock server listens at torchrun's endpoint, {wanted.host}:{wanted.port}")
    return _Ruling(False, "a stock server listens there")


# The table in docs/key-spaces.md. The first rule that fits decides.
_RULES = (
    _switched_off,
    _without_a_port,
    _under_a_stock_launcher,
    _at_the_launchers_address,
    _forced,
    _under_mpirun,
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
    wanted, launcher = case.wanted, case.wanted.launcher
    master = Master(wanted.host, adopted=True) if ruling.apart else case.master
    address = master.scope() if master and not case.launch else ""
    scope = f"{address} {launcher.run_id}" if launcher and ruling.apart else address
    offers = launcher is not None and launcher.may_host and not wanted.is_host
    # An adopted name stands for itself until it resolves, and those who came before and after would not meet.
    awaits_name = offers and bool(address) and not addresses_of(wanted.host)

    def moot() -> bool:
        moved = bool(address) and master is not None and master.scope() != address
        resolved = awaits_name and bool(addresses_of(wanted.host))
        return moved or resolved or (ruling.doubtful and is_served(wanted.host, wanted.port))

    if wanted.member and wanted.member.rank == 0:
        _hosted_ports.add(wanted.port)
    if launcher and master and master.adopted:
        name = socket.gethostname() if names_loopback(master.host) else master.host
        launcher.exports[names.ADOPTED_ADDR] = name
    place = {"launch": case.launch, "scope": scope, "port": wanted.port, "standing": ruling.standing}
    request = {**place, **_request(wanted, offers and not awaits_name)}
    return Captured(ruling.reason, request, moot, ruling.doubtful, awaits_name)


def _request(wanted: Wanted, offers_to_host: bool) -> dict[str, Any]:
    if member := wanted.member:
        return {"op": "join", "function": member.function, "rank": member.rank, "world": member.world}
    request = {"op": "attach", "host": wanted.is_host, "workers": wanted.workers}
    if wanted.launcher:
        request.update(launchers=wanted.launcher.min_nodes, node_rank=wanted.launcher.node_rank)
        if offers_to_host:
            request["workers"] = wanted.launcher.max_nodes
    return request


def deadline_of(wanted: Wanted) -> float:
    """PyTorch takes a timeout of 0 as none."""
    return time.monotonic() + (wanted.timeout or float("inf"))
