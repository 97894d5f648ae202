"""Many pods' sidecars in one process. Each is the real `run_sidecar`, with its own links and gateway."""

import asyncio
import gc
import logging
from logging.handlers import BufferingHandler
from unittest.mock import patch

from rallypoint_hook.names import SOCKET
from rallypoint_sidecar.app import run_sidecar
from rallypoint_sidecar.gateway import head_start, tickets

PODS_PER_HOST = 256  # a pod with 16 links takes 50 descriptors


class PodHost:
    def __init__(self):
        self._running = []
        self._warnings = BufferingHandler(capacity=10**6)
        logging.getLogger().addHandler(self._warnings)
        # Simulated ranks import no hook, and a copy for each pod would fill the memory.
        patch.object(head_start, "deliver", lambda folder: folder.mkdir()).start()
        gc.set_threshold(50_000)  # each collection would walk all the pods' objects

    async def start(self, pods):
        """Returns once every gateway listens. Links may still be coming up, as they may in a cluster."""
        # In place of a loopback for each pod. With one for all, finding a free port takes most of the time.
        patch.object(tickets, "_LOOPBACK", pods[0].listen).start()
        for settings in pods:
            self._running.append(asyncio.create_task(run_sidecar(settings)))
            while not (settings.hook_dir / SOCKET).exists():
                self._check()
                await asyncio.sleep(0.001)

    def warnings(self):
        self._check()
        return [record.getMessage() for record in self._warnings.buffer]

    def _check(self):
        for sidecar in self._running:
            if sidecar.done():
                raise RuntimeError("a sidecar has ended") from sidecar.exception()
