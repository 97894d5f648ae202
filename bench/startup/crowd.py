"""A job's simulated ranks, spread over several processes, since each rank takes three descriptors."""

import itertools
from contextlib import contextmanager

from bench.startup.driver import Driver
from bench.startup.helpers import ask_all, helpers
from bench.startup.workloads import GOODBYE, Evidence

RANKS_PER_PROCESS = 2048
_runs = itertools.count(1000)  # apart from those of `servers`


class _Share:
    def __init__(self):
        self._driver = self._workload = self._scripts = None

    def prepare(self, workload_class, world, run, nodes):
        """`nodes` has this share's ranks. All that can be is done now, before the clocks are read."""
        job = self._workload = workload_class(world, run)
        self._driver = self._driver or Driver(len(nodes))
        self._scripts = [job.script(rank, node) for rank, node in nodes.items()]

    def run(self):
        self._driver.run(self._scripts)
        return self._workload.evidence

    def leave(self):
        self._driver.close(GOODBYE)
        self._driver = None


class Crowd:
    """Ranks stay connected from a workload that connects them until they `leave`."""

    def __init__(self, shares, nodes):
        self._shares, self._nodes = shares, nodes

    def prepare(self, workload_class):
        run, places = next(_runs), list(enumerate(self._nodes))
        for index, share in enumerate(self._shares):
            mine = places[index * RANKS_PER_PROCESS :][:RANKS_PER_PROCESS]
            share.ask("prepare", workload_class, len(places), run, dict(mine))
        for share in self._shares:
            share.answer()

    def run(self):
        Evidence.together(ask_all(self._shares, "run")).verify(len(self._nodes))

    def leave(self):
        ask_all(self._shares, "leave")


@contextmanager
def crowd(nodes):
    """One rank for each item of `nodes`."""
    with helpers(_Share, -(-len(nodes) // RANKS_PER_PROCESS)) as shares:
        yield Crowd(shares, nodes)
