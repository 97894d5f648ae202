"""Runs real PyTorch under the hook, and notes all that passes between the hook and two gateways."""

import contextlib
import itertools
import socket
import sys
import threading

from support.jobs import Job
from support.processes import wait_until

_TRAIN = """
import torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
"""
_ALONE = """
import datetime, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=2))
"""


class _Tap:
    def __init__(self):
        self.notes, self._numbers = [], itertools.count()

    def insert(self, node, path):
        real = path.rename(path.with_name("real.sock"))
        listener = socket.create_server(str(path), family=socket.AF_UNIX)
        _in_background(self._accept, node, listener, real)

    def is_idle(self):
        return {number for _, number, _, _ in self.notes} == {
            number for _, number, who, line in self.notes if (who, line) == ("hook", None)
        }

    def _accept(self, node, listener, real):
        while True:
            hook, gateway, number = listener.accept()[0], socket.socket(socket.AF_UNIX), next(self._numbers)
            gateway.connect(str(real))
            _in_background(self._pass_on, [node, number, "hook"], hook, gateway)
            _in_background(self._pass_on, [node, number, "gateway"], gateway, hook)

    def _pass_on(self, head, source, target):
        with contextlib.suppress(OSError):
            for line in source.makefile():
                self.notes.append([*head, line.rstrip("\n")])
                target.sendall(line.encode())
        if head[-1] == "hook":
            self.notes.append([*head, None])
            target.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def record(shard):
    """Each note is [node, connection, who speaks, line]. A line of None closes the connection."""
    tap = _Tap()
    with Job([shard], master_port=29500) as job:
        for node in range(2):
            tap.insert(node, job.hook_dir(node) / "gateway.sock")
        job.run(["torchrun", "--no-python", "python", "-c", _TRAIN])
        assert job.start(0, [sys.executable, "-c", _ALONE]).wait() == 1
        wait_until(tap.is_idle)
    return tap.notes
