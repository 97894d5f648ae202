"""The sidecars and shards of a local job, as the same commands that pods run."""

import contextlib
import http.client
import os
import secrets
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from rallypoint.local.children import Children, LocalProcess
from rallypoint_common.errors import SetupError
from rallypoint_common.host import PASSWORD_VARIABLE
from rallypoint_contracts import stalls, wire
from rallypoint_contracts.roster import Roster
from rallypoint_contracts.stalls import ProgressReport

LOOPBACK = "127.0.0.1"
_START_SECONDS_EACH = 60.0


@dataclass(frozen=True)
class Service:
    name: str
    child: LocalProcess
    port: int
    http_port: int
    folder: Path
    log: Path

    def get(self, path: str) -> bytes | None:
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.http_port, timeout=2)) as connection,
        ):
            connection.request("GET", path)
            response = connection.getresponse()
            if response.status == http.HTTPStatus.OK:
                return response.read()
        return None

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return lines[-1].removeprefix("rallypoint: ") if lines else "it said nothing"


class LocalStore:
    def __init__(self, children: Children, folder: Path, stack: contextlib.ExitStack) -> None:
        self._children, self._folder, self._stack = children, folder, stack
        self._environment = {**os.environ, PASSWORD_VARIABLE: secrets.token_hex(16)}
        self._shards: list[Service] = []
        self._sidecars: list[Service] = []

    def reserve_port(self) -> int:
        """A server can still bind a port that we hold like this, but no outgoing connection gets it."""
        holder = self._stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        return int(holder.getsockname()[1])

    def start(self, nodes: list[str], shards: int, *sidecar_flags: str) -> None:
        """Returns once all are ready, or we are signalled."""
        ports = [self.reserve_port() for _ in range(shards)]
        links = ["--shards", ",".join(f"{LOOPBACK}:{port}" for port in ports)] if shards else []
        self._shards = [
            self._start("shard", index, port, *links, "--dir") for index, port in enumerate(ports)
        ]
        self._await_ready(self._shards)
        links += sidecar_flags
        self._sidecars = [
            self._start("sidecar", index, self.reserve_port(), *links, "--node", node, "--hook-dir")
            for index, node in enumerate(nodes if shards else nodes[:1])
        ]
        self._await_ready(self._sidecars)

    def sidecar_of(self, node: int) -> Service:
        return self._sidecars[node % len(self._sidecars)]

    @property
    def registrar_host(self) -> Service:
        return (self._shards or self._sidecars)[0]

    def roster(self) -> Roster | None:
        body = self.registrar_host.get("/roster")
        return wire.decode(body, Roster, "the roster") if body else None

    def progress(self) -> ProgressReport | None:
        body = self.registrar_host.get(stalls.PATH)
        return wire.decode(body, ProgressReport, "the report on progress") if body else None

    def check(self) -> None:
        for service in self._shards + self._sidecars:
            if service.child.code is not None:
                raise SetupError(
                    f"{service.name} ended with code {service.child.code}: {service.last_words()}"
                )

    def _start(self, command: str, index: int, port: int, *flags: str) -> Service:
        """The last flag takes the service's folder."""
        http_port = self.reserve_port()
        folder, log = self._folder / f"{command}-{index}", self._folder / f"{command}-{index}.log"
        # -P, so that no module in the user's working directory stands in for one of ours.
        argv = [sys.executable, "-P", "-m", "rallypoint", command, *flags, str(folder)]
        argv += ["--listen", f"{LOOPBACK}:{port}", "--metrics-port", str(http_port)]
        child = self._children.start_service(argv, self._environment, log)
        return Service(f"{command} {index}", child, port, http_port, folder, log)

    def _await_ready(self, services: list[Service]) -> None:
        for service in services:
            deadline = time.monotonic() + _START_SECONDS_EACH + len(services)
            while not self._children.signals and service.get("/readyz") is None:
                self._children.wait(0.02)
                self.check()
                if time.monotonic() >= deadline:
                    raise SetupError(f"{service.name} did not become ready: {service.last_words()}")
