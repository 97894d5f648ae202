"""Lets a pod's workers start while their sidecar still imports: what they send waits in its listen queues."""

import signal
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.listeners import bind_socket, listening_socket
from rallypoint_hook import names
from rallypoint_sidecar.gateway.delivery import deliver


class HeadStart(NamedTuple):
    store: socket.socket
    gateway: socket.socket | None


def head_start(listen: Address, hook_dir: Path | None) -> HeadStart:
    # As PID 1 it would otherwise ignore the kubelet, should the worker be over that soon.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    return HeadStart(listening_socket(listen), gateway_listener(hook_dir) if hook_dir else None)


def gateway_listener(hook_dir: Path) -> socket.socket:
    """The socket's file tells the kubelet's postStart hook that all else is in place."""
    try:
        deliver(hook_dir)
        listener = bind_socket(hook_dir / names.SOCKET)
    except OSError as error:
        raise SetupError(f"cannot serve the hook in {hook_dir}: {error.strerror or error}") from error
    listener.listen(socket.SOMAXCONN)
    return listener
