"""Whose store is it? Only an address that names the job's first node is the job's."""

from __future__ import annotations

import ipaddress
import os
import socket
import time
from typing import Callable

from . import names

_RESOLVE_INTERVAL = 1.0
_DNS_DELAY = 40.0  # CoreDNS caches a denial for up to 30 s


def addresses_of(host: str) -> list[str]:
    try:
        # For a str, Python would first import its IDNA codec, which takes as long as a small job's init.
        found = socket.getaddrinfo(host.encode() if host.isascii() else host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def is_loopback(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    return parsed.is_loopback or parsed.is_unspecified


def is_local(address: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True


class Master:
    """The job's master address. It is `adopted` if it was not given to us, but found in the pod."""

    def __init__(self, host: str, adopted: bool) -> None:
        self.host, self.adopted = host, adopted

    @classmethod
    def find(cls) -> Master | None:
        if given := os.environ.get(names.MASTER_ADDR):
            return cls(given, adopted=False)
        found = os.environ.get(names.ADOPTED_ADDR)
        # "localhost" names a different node in every pod, except where a PyTorchJob gives it to its master.
        if not found or (names_loopback(found) and not socket.gethostname().endswith("-master-0")):
            return None
        return cls(found, adopted=True)

    def is_named_by(self, host: str, deadline: float, note: Callable[[bool], None] | None = None) -> bool:
        """A pod's DNS name appears late. Nodes must agree, so wait for it, as a stock client would.

        Meanwhile `note` is told whether `host` resolves.
        """
        started = time.monotonic()
        while host != self.host:
            theirs = addresses_of(host)
            if any(map(is_local, theirs)) or (not theirs and _is_own_name(host)):
                return self._is_here()
            ours = addresses_of(self.host)
            # If the master's name is still unknown by then, its pod is gone or yet to come, and not `host`.
            settled = theirs and (ours or time.monotonic() - started >= _DNS_DELAY)
            if settled or time.monotonic() >= deadline:
                return not set(theirs).isdisjoint(ours)
            if note:
                note(bool(theirs))
            time.sleep(_RESOLVE_INTERVAL)
        return True

    def scope(self) -> str:
        """Pods of one workload may each have adopted another master. Its address keeps them apart."""
        if not self.adopted:
            return ""
        addresses = addresses_of(self.host)
        if (_is_own_name(self.host) or names_loopback(self.host)) and all(map(is_loopback, addresses)):
            addresses = addresses_of(socket.gethostname())
        return min(addresses, key=lambda address: (":" in address, address), default=self.host)

    def _is_here(self) -> bool:
        node = os.environ.get(names.NODE)
        if node and node == os.environ.get(names.MASTER_NODE):
            return True
        return _is_own_name(self.host) or any(map(is_local, addresses_of(self.host)))


def _is_own_name(host: str) -> bool:
    return host.partition(".")[0] == socket.gethostname().partition(".")[0]


def names_loopback(host: str) -> bool:
    try:
        return is_loopback(host)
    except ValueError:
        return host == "localhost"


def advertised_address(host_name: str) -> str | None:
    """Gloo and TensorPipe tell peers the first address of the host's name that they can bind."""
    return next(filter(is_local, addresses_of(host_name)), None)
