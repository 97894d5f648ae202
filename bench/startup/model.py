"""The busiest shard pod's CPU time, as the sum of what each kind of message costs it."""

from itertools import combinations
from typing import NamedTuple

import numpy


class CostModel(NamedTuple):
    """Each is in seconds."""

    own_pod: float  # the messages of a pod whose home it is
    peer: float  # those of another shard pod
    any_pod: float  # what a pod anywhere in the job adds to merged messages
    fixed: float

    def predict(self, pods, shards):
        return float(numpy.dot(self, _counts(pods, shards)))


def _counts(pods, shards):
    return pods / shards, shards, pods, 1


def fit(measured):
    """The least relative error with no cost below zero. `measured` has seconds by pods and shards."""
    rows = numpy.array([numpy.divide(_counts(*size), seconds) for size, seconds in measured.items()])
    kinds, candidates = range(len(CostModel._fields)), []
    for some in (list(some) for count in kinds for some in combinations(kinds, count + 1)):
        costs = numpy.zeros(len(kinds))
        costs[some] = numpy.linalg.lstsq(rows[:, some], numpy.ones(len(rows)))[0]
        if costs.min() >= 0:
            candidates.append((numpy.linalg.norm(rows @ costs - 1), costs.tolist()))
    return CostModel(*min(candidates)[1])
