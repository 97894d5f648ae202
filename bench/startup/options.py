"""What the command line asks of the parts."""

from typing import NamedTuple

from bench.startup.tier import Shape

TARGET_SHAPE = Shape(pods=2048, shards=16)


class Options(NamedTuple):
    pairs: int = 3
    shape: Shape = TARGET_SHAPE
    cluster_times: str | None = None  # the output of bench/cluster_times.py
