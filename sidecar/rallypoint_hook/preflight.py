"""Looks, as a rank joins, for what would make PyTorch fail later. It only reports: the job may yet work."""

from __future__ import annotations

import os
import socket

from . import gateway
from .master import advertised_address, is_loopback
from .rpc_descriptors import soft_limit

_SPARE_DESCRIPTORS = 64


def check(function: str, world: int) -> None:
    if world < 2:
        return
    _check_descriptors(world)
    _check_interfaces()
    # For init_rpc, rpc_hosts mends the host name if it can, and reports it otherwise.
    if function == "init_process_group" and not os.environ.get("GLOO_SOCKET_IFNAME"):
        _check_host_name()


def _check_descriptors(world: int) -> None:
    limit = soft_limit()
    needed = world + _SPARE_DESCRIPTORS
    if 0 <= limit < needed and os.environ.get("TORCH_GLOO_LAZY_INIT", "0") == "0":
        gateway.warn(
            "descriptor_limit",
            f"a Gloo group of {world} ranks needs about {needed} file descriptors in each, but the limit is "
            f"{limit}. Raise the hard limit, or set TORCH_GLOO_LAZY_INIT=1",
        )


def _check_interfaces() -> None:
    try:
        present = [name for _, name in socket.if_nameindex()]
    except OSError:
        return
    for variable in "GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
        value = os.environ.get(variable, "")
        if value and not _names_interfaces(variable, value, present):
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
