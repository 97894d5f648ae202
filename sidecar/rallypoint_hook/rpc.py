"""Cures for `init_rpc`'s start-up failures, which lie in TensorPipe and not in the store.

`install` wraps two of PyTorch's names for good, and two more while an `init_rpc` runs.
"""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any, Callable, Iterator

from . import rpc_descriptors, rpc_hosts
from .gateway import say
from .names import RPC_CHANNELS, RPC_MAX_CONCURRENT_DIALS, RPC_TRANSPORTS
from .rpc_pacing import Turnstile

DEFAULT_CONCURRENT_DIALS = 16

_INTERNALS = (
    "TensorPipeRpcBackendOptions",
    "backend_registry.init_backend",
    "api._init_rpc_states",
    "api._gather_to_leader",
    "api.rpc_sync",
)

Report = Callable[[str, str], None]


def install(rpc: Any, report: Report) -> None:
    """Patch `torch.distributed.rpc`. `report(kind, text)` takes a finding to the job's status."""
    if not hasattr(rpc, "init_rpc") or getattr(rpc, "_rallypoint_installed", False):
        return
    rpc._rallypoint_installed = True
    unknown = [name for name in _INTERNALS if not _has(rpc, name)]
    if unknown:
        _warn_on_use(rpc, f"this PyTorch has no rpc.{unknown[0]}, so RPC starts without Rallypoint's cures.")
        return
    _apply_defaults(rpc.TensorPipeRpcBackendOptions)
    _guard_start(rpc, report)


def _has(owner: Any, dotted_name: str) -> bool:
    for name in dotted_name.split("."):
        owner = getattr(owner, name, None)
    return owner is not None


def _warn_on_use(rpc: Any, text: str) -> None:
    """`import torch` imports the RPC package too, and most programs never use it."""
    init_rpc = rpc.init_rpc

    @functools.wraps(init_rpc)
    def warn_and_init(*args: Any, **kwargs: Any) -> Any:
        say(text)
        return init_rpc(*args, **kwargs)

    rpc.init_rpc = warn_and_init


def names_in(variable: str) -> list[str] | None:
    return os.environ.get(variable, "").replace(",", " ").split() or None


def concurrent_dials() -> int:
    text = os.environ.get(RPC_MAX_CONCURRENT_DIALS, "").strip() or str(DEFAULT_CONCURRENT_DIALS)
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{RPC_MAX_CONCURRENT_DIALS} must be a whole number of 1 or more, not {text!r}")
    return int(text)


def _apply_defaults(options_class: Any) -> None:
    """Transports and channels can be neither read nor changed once the options exist."""
    construct = options_class.__init__

    @functools.wraps(construct)
    def construct_with_defaults(self: Any, *args: Any, **kwargs: Any) -> None:
        for argument, variable in (("_transports", RPC_TRANSPORTS), ("_channels", RPC_CHANNELS)):
            if kwargs.get(argument) is None:
                kwargs[argument] = names_in(variable)
        construct(self, *args, **kwargs)
        self._rallypoint_wiring = rpc_descriptors.Wiring(kwargs["_transports"], kwargs["_channels"])

    options_class.__init__ = construct_with_defaults


def _guard_start(rpc: Any, report: Report) -> None:
    init_backend = rpc.backend_registry.init_backend

    @functools.wraps(init_backend)
    def guarded(backend: Any, *args: Any, **kwargs: Any) -> Any:
        rpc_descriptors.raise_soft_limit()
        is_tensorpipe = hasattr(kwargs.get("rpc_backend_options"), "_rallypoint_wiring")
        if is_tensorpipe and kwargs.get("world_size"):
            with _Start(rpc.api, report, kwargs).guarded():
                return init_backend(backend, *args, **kwargs)
        # The members of a dynamic group have no leader, and already join one at a time.
        if is_tensorpipe:
            _warn_of_loopback_in_dynamic_group()
        return init_backend(backend, *args, **kwargs)

    rpc.backend_registry.init_backend = guarded


def _warn_of_loopback_in_dynamic_group() -> None:
    """Nobody knows yet whether a member will come from another host, so nothing is changed."""
    fault = None if os.environ.get("TP_SOCKET_IFNAME") else rpc_hosts.host_name_fault()
    if fault:
        say(f"{fault}, so RPC peers on other hosts, if any, will be refused. Set TP_SOCKET_IFNAME for them.")


class _Start:
    """One rank's way through the start of a group of fixed size."""

    def __init__(self, api: Any, report: Report, arguments: dict[str, Any]) -> None:
        options = arguments["rpc_backend_options"]
        self._api, self._report = api, report
        self._name, self._rank = arguments["name"], arguments["rank"]
        self._world_size: int = arguments["world_size"]
        self._wiring: rpc_descriptors.Wiring = options._rallypoint_wiring
        self._census = rpc_hosts.HostCount(arguments["store"], self._world_size)
        self._turnstile = Turnstile(
            arguments["store"], self._world_size - 1, concurrent_dials(), options.rpc_timeout
        )
        self._already_open = rpc_descriptors.count_open()
        self._stock_start_agent, self._stock_rpc_sync = api._init_rpc_states, api.rpc_sync

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        self._census.enter()
        self._avoid_loopback()
        # Gloo connects every pair of ranks before any of them learns who leads.
        if self._rank == 0 and self._already_open + self._world_size > rpc_descriptors.soft_limit():
            self._check_descriptors("the RPC leader")
        self._api._init_rpc_states, self._api.rpc_sync = self._start_agent, self._rpc_sync
        try:
            yield
        finally:
            self._api._init_rpc_states, self._api.rpc_sync = self._stock_start_agent, self._stock_rpc_sync
            self._turnstile.stop_watching()

    def _start_agent(self, agent: Any) -> None:
        leads = self._name == min(worker.name for worker in agent.get_worker_infos())
        if leads:
            # Nobody can dial before the agent publishes its address, so this precedes the crash.
            self._check_descriptors(f"the RPC leader {self._name!r}")
        self._stock_start_agent(agent)
        if leads:
            self._turnstile.watch()

    def _rpc_sync(self, to: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        if func is not self._api._gather_to_leader:
            return self._stock_rpc_sync(to, func, *args, **kwargs)
        with self._turnstile.turn():
            return self._stock_rpc_sync(to, func, *args, **kwargs)

    def _check_descriptors(self, who: str) -> None:
        nearby = self._census.on_this_host() - 1
        peers = rpc_descriptors.Peers(nearby, self._world_size - 1 - nearby)
        limit = rpc_descriptors.soft_limit()
        shortage = rpc_descriptors.shortage(who, self._wiring, peers, self._already_open, limit)
        if shortage:
            self._warn("descriptor_limit", shortage)

    def _avoid_loopback(self) -> None:
        unset = [variable for variable in rpc_hosts.INTERFACE_VARIABLES if not os.environ.get(variable)]
        fault = rpc_hosts.host_name_fault() if unset else None
        if not fault or not self._census.spans_hosts():
            return
        interface = rpc_hosts.outward_interface()
        if interface:
            os.environ.update(dict.fromkeys(unset, interface))
            say(f"{fault}, so {' and '.join(unset)} now name {interface}.")
        else:
            self._warn(
                "loopback_address",
                f"{fault}, so RPC peers on other hosts will see 'Connection refused'. "
                f"Set {' and '.join(unset)} to the interface that they can reach.",
            )

    def _warn(self, kind: str, text: str) -> None:
        say(text)
        self._report(kind, text)
