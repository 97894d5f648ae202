"""Looks, as a rank joins, for what would make PyTorch fail later. It only reports: the job may yet work."""

from __future__ import annotations

import os
import socket
import sys

from . import gateway
from .internals import InitCall
from .master import advertised_address, is_loopback
from .rpc_descriptors import soft_limit

_SPARE_DESCRIPTORS = 64
_INTERFACES = {"gloo": "GLOO_SOCKET_IFNAME", "tensorpipe": "TP_SOCKET_IFNAME", "nccl": "NCCL_SOCKET_IFNAME"}


def check(member: InitCall) -> None:
    if member.world < 2:
        return
    libraries = _libraries_of(member)
    _check_interfaces(libraries)
    if "gloo" not in libraries:
        return
    _check_descriptors(member.world)
    # For init_rpc, rpc_hosts mends the host name if it can, and reports it otherwise.
    if member.function == "init_process_group" and not os.environ.get("GLOO_SOCKET_IFNAME"):
        _check_host_name()


def _libraries_of(member: InitCall) -> set[str]:
    if member.function == "init_rpc":
        return {"gloo", "tensorpipe"}
    if member.backend:
        return {entry.rpartition(":")[2].strip() for entry in member.backend.split(",")}
    # PyTorch chooses by device, and to ask CUDA about those could spoil a later fork.
    return {"gloo", "nccl"} if sys.modules["torch.distributed"].is_nccl_available() else {"gloo"}


def _check_descriptors(world: int) -> None:
    limit = soft_limit()
    needed = world + _SPARE_DESCRIPTORS
    if 0 <= limit < needed and os.environ.get("TORCH_GLOO_LAZY_INIT", "0") == "0":
        gateway.warn(
            "descriptor_limit",
            f"a Gloo group of {world} ranks needs about {needed} file descriptors in each, but the limit is "
            f"{limit}. Raise the hard limit, or set TORCH_GLOO_LAZY_INIT=1",
        )


def _check_interfaces(libraries: set[str]) -> None:
    try:
        present = [name for _, name in socket.if_nameindex()]
    except OSError:
        return
    for library, variable in _INTERFACES.items():
        value = os.environ.get(variable, "")
        if library in libraries and value and not _names_interfaces(variable, value, present):
            gateway.warn(
                "unknown_interface",
                f"{variable}={value} names an interface that this node lacks. It has {', '.join(present)}",
            )


def _names_interfaces(variable: str, value: str, present: list[str]) -> bool:
    if variable != "NCCL_SOCKET_IFNAME":
        return set(value.split(",")) <= set(present)
    # NCCL takes prefixes, of which one must match. "^" excludes them, and "=" makes them exact.
    patterns = tuple(value.lstrip("^=").split(","))
    exact = value.lstrip("^").startswith("=")
    matches = [name in patterns if exact else name.startswith(patterns) for name in present]
    return not all(matches) if value.startswith("^") else any(matches)


def _check_host_name() -> None:
    name = socket.gethostname()
    address = advertised_address(name)
    remedy = "Set GLOO_SOCKET_IFNAME and TP_SOCKET_IFNAME, or make the name resolve to the node's address"
    if address is None:
        problem = (
            f"the host name {name} resolves to no address of this node, so Gloo would advertise loopback"
        )
        gateway.report("unresolvable_hostname", f"{problem}. {remedy}")
    elif is_loopback(address):
        problem = f"the host name {name} resolves to {address}, which other nodes cannot reach"
        gateway.report("loopback_hostname", f"{problem}. {remedy}")
    else:
        gateway.report("ipv6" if ":" in address else "ipv4", address)
