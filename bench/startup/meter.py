"""Reads the CPU time, descriptors and memory of servers. A server is a process with all its descendants."""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import psutil


def cpu_seconds(pid):
    """Of all its threads, to the nanosecond."""
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid(3) would return


class Spent(NamedTuple):
    wall: float
    cpu: dict  # seconds, by server number and the name of a process

    def less_idle(self, idle):
        """What remains once each process's idle cost for as long a time is taken off."""
        share = self.wall / idle.wall
        return self._replace(
            cpu={key: max(0.0, cpu - share * idle.cpu.get(key, 0.0)) for key, cpu in self.cpu.items()}
        )

    @property
    def by_server(self):
        totals = Counter()
        for (server, _), cpu in self.cpu.items():
            totals[server] += cpu
        return totals

    @property
    def busiest_server(self):
        return max(self.by_server.values())

    @property
    def busiest_process(self):
        return max(self.cpu.values())

    def parts_of(self, server):
        return {name: cpu for (number, name), cpu in self.cpu.items() if number == server}


class Meter:
    def __init__(self, leaders):
        self._leaders = [psutil.Process(pid) for pid in leaders]
        self.restart()

    def _trees(self):
        return [[leader, *leader.children(recursive=True)] for leader in self._leaders]

    def _read(self):
        cpu = Counter()
        for server, tree in enumerate(self._trees()):
            for process in tree:
                with suppress(psutil.NoSuchProcess, OSError):  # its parent then has its time
                    ended = process.cpu_times()
                    own = cpu_seconds(process.pid) + ended.children_user + ended.children_system
                    cpu[server, "main" if process is tree[0] else process.name()] += own
        return Spent(time.perf_counter(), cpu)

    def restart(self):
        self._start = self._read()

    def spent(self):
        now, start = self._read(), self._start
        return Spent(now.wall - start.wall, {key: cpu - start.cpu[key] for key, cpu in now.cpu.items()})

    def over(self, seconds):
        self.restart()
        time.sleep(seconds)
        return self.spent()

    def idle(self, seconds, looks=3):
        """Each process's least cost in a few looks, so that too little is taken off rather than too much."""
        seen = [self.over(seconds) for _ in range(looks)]
        return Spent(1, {key: min(one.cpu.get(key, 0) / one.wall for one in seen) for key in seen[0].cpu})

    def give_way(self):
        """Lets the clients run first, for good, so that the servers find their work queued."""
        for process in chain(*self._trees()):
            for thread in process.threads():
                os.setpriority(os.PRIO_PROCESS, thread.id, 19)

    def most_descriptors(self):
        return max(sum(process.num_fds() for process in tree) for tree in self._trees())

    def most_mib(self):
        """Each process's peak, with shared pages counted in each."""
        return max(sum(map(_peak_mib, tree)) for tree in self._trees())


def _peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
