"""Starts valkey-server with the settings that a job's start-up needs, and stops it."""

import asyncio
import ctypes
import os
import shutil
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import EVERY_ADDRESS, listening_socket, raise_descriptor_limit
from rallypoint_shard.folder import DataFolder

_OWN_DESCRIPTORS = 64
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class ShardSettings:
    listen: Address
    folder: Path
    backlog: int
    password: str | None
    peers: tuple[Address, ...] = ()  # every shard, this one too, in the sidecars' order
    relay_port: int | None = None
    restart_rules: Path | None = None

    @property
    def local_address(self) -> Address:
        wildcard = self.listen.host in (EVERY_ADDRESS, "0.0.0.0")
        return Address("127.0.0.1", self.listen.port) if wildcard else self.listen


def configuration(settings: ShardSettings, bind: str, descriptors: int) -> str:
    options = {
        "bind": "* -::*" if bind == EVERY_ADDRESS else bind,
        "port": settings.listen.port,
        "requirepass": _quoted(settings.password or ""),
        "protected-mode": "no",
        "dir": _quoted(str(settings.folder.resolve())),
        "loglevel": "warning",
        "locale-collate": "C",
        "set-proc-title": "no",
        # Thousands of sidecars connect at once.
        "tcp-backlog": settings.backlog,
        "maxclients": max(descriptors - _OWN_DESCRIPTORS, 16),
        "max-new-connections-per-cycle": 1000,
        # The link of a machine that died is closed after about twice this, which the registrar then sees.
        "tcp-keepalive": 10,
        # Each write reaches the kernel before its reply leaves, so a killed shard loses nothing.
        # "everysec" would not do: while a sync is slow, it holds acknowledged writes back.
        "appendonly": "yes",
        "appendfsync": "no",
        "save": '""',
        "maxmemory-policy": "noeviction",
        # Every sidecar subscribes, so this limit also covers the replies to its reads. No larger reply
        # fits a sidecar, and one that leaves 16 MiB unread for ten seconds is frozen or cut off.
        "client-output-buffer-limit": "pubsub 256mb 16mb 10",
        # Small hashes would be searched from end to end, and copied whole on each write.
        "hash-max-listpack-entries": 0,
        "latency-tracking": "no",
    }
    return "".join(f"{name} {value}\n" for name, value in options.items())


def _quoted(text: str) -> str:
    return '"' + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + '"'


def find_valkey() -> str:
    if program := shutil.which("valkey-server"):
        return program
    raise SetupError(
        "valkey-server is not on PATH: install Valkey 8.0 or later with "
        "`apt-get install valkey-server` (Debian 13) or `micromamba install -c conda-forge valkey-server`"
    )


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@asynccontextmanager
async def running_valkey(settings: ShardSettings) -> AsyncIterator[asyncio.subprocess.Process]:
    if sys.platform != "linux":
        raise SetupError("a shard runs only on Linux")
    program = find_valkey()
    # Valkey would report a port in use too, but in several lines of its log.
    with listening_socket(settings.listen) as probe:
        bind = EVERY_ADDRESS if settings.listen.host == EVERY_ADDRESS else probe.getsockname()[0]
    folder = DataFolder(settings.folder)
    config = configuration(settings, bind, raise_descriptor_limit())
    # The settings go through stdin, which keeps the password off the disk and out of the argument list.
    process = await asyncio.create_subprocess_exec(
        program, "-", stdin=asyncio.subprocess.PIPE, stdout=sys.stderr, preexec_fn=_die_with_parent
    )
    try:
        assert process.stdin
        process.stdin.write(config.encode())
        process.stdin.close()
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        folder.release(synced=await process.wait() == 0)
