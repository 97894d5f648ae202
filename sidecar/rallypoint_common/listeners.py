"""Listening sockets. A sidecar opens its own before it imports anything slow, such as asyncio."""

import socket
from pathlib import Path

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError

EVERY_ADDRESS = "::"


def listening_socket(address: Address) -> socket.socket:
    try:
        if address.host == EVERY_ADDRESS:
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(("", address.port), family=family, dualstack_ipv6=both)
        return socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise SetupError(f"cannot listen on {address}: {reason}") from None


def bind_socket(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise OSError("another sidecar is using it")
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o666)  # workers may run as any UID
    return listener
