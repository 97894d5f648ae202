"""Sends a failed rank's traceback and last output to shard 0, before its pod can go."""

import asyncio
import contextlib
import os
import socket
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rallypoint_contracts import evidence
from rallypoint_contracts.endings import ProcessEnd, sort_of
from rallypoint_contracts.evidence import MAX_CHARACTERS, RankEvidence
from rallypoint_engines.channels import Channels
from rallypoint_hook import names, output
from rallypoint_sidecar.gateway.partings import Parting, Partings

_MAX_RINGS = 64
# For each attempt. Any of the ranks that torchrun stops may be the one that the others waited for.
_QUOTAS = {"failed": 2, "raised before init": 2, "victim": 1, "clean": 1, "stopped": 8}


class Witness:
    def __init__(self, top: Channels, attempt: int) -> None:
        self._top, self._attempt = top, attempt
        self._rings: dict[str, int] = {}
        self._told: set[tuple[str, str, bool]] = set()
        self._counts: Counter[str] = Counter()

    def take_ring(self, inbox: socket.socket) -> None:
        with contextlib.suppress(OSError):
            token, descriptors, _, _ = socket.recv_fds(inbox, 32, 1)
            for descriptor in descriptors:
                self._keep_ring(token.decode(errors="replace"), descriptor)

    def _keep_ring(self, token: str, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        if token in self._rings or len(self._rings) >= _MAX_RINGS:
            os.close(self._rings.pop(token if token in self._rings else next(iter(self._rings))))
        self._rings[token] = descriptor

    def hear(self, process: Parting, ending: ProcessEnd) -> None:
        sort, traceback = sort_of(ending), "\n".join(process.said.traceback if process.said else ())
        news = process.token, sort, bool(traceback)
        if news in self._told or self._counts[sort] >= _QUOTAS[sort]:
            return
        self._told.add(news)
        self._counts[sort] += 1
        found = RankEvidence(
            self._attempt, ending, traceback[-MAX_CHARACTERS:], self._output_of(process.token)
        )
        self._top.publish(evidence.CHANNEL, evidence.packed(found))

    def _output_of(self, token: str) -> str:
        try:
            text = output.read(self._rings[token])
        except (KeyError, OSError):
            return ""
        return text if len(text) <= MAX_CHARACTERS else text[-MAX_CHARACTERS:].split("\n", 1)[-1]

    def close(self) -> None:
        while self._rings:
            os.close(self._rings.popitem()[1])


@contextlib.contextmanager
def witnessing(partings: Partings, top: Channels, attempt: int, hook_dir: Path) -> Iterator[None]:
    """Enter this after the gateway, which makes sure that no other sidecar uses the folder."""
    witness, path, loop = Witness(top, attempt), hook_dir / names.OUTPUT_SOCKET, asyncio.get_running_loop()
    partings.on_ending = witness.hear
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox, contextlib.closing(witness):
        path.unlink(missing_ok=True)
        inbox.bind(str(path))
        path.chmod(0o666)  # workers may run as any UID
        inbox.setblocking(False)
        loop.add_reader(inbox, witness.take_ring, inbox)
        try:
            yield
        finally:
            loop.remove_reader(inbox)
            path.unlink(missing_ok=True)
