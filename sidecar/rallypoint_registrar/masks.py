"""A set of ranks as the bits of an integer, so that work on it goes by ranges and machine words."""

import re
from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, starmap

from rallypoint_contracts import ranges, sets
from rallypoint_contracts.bundles import Runs
from rallypoint_contracts.roster import RankSet

_ONES = re.compile("1+")


def of_runs(runs: Iterable[tuple[int, int]]) -> int:
    mask = 0
    for start, stop in runs:
        mask |= ((1 << (stop - start)) - 1) << start
    return mask


def of_ranks(ranks: Collection[int]) -> int:
    bits = bytearray(max(ranks, default=0) // 8 + 1)
    for rank in ranks:
        bits[rank >> 3] |= 1 << (rank & 7)
    return int.from_bytes(bits, "little")


def runs_in(mask: int) -> Runs:
    lowest = max((mask & -mask).bit_length() - 1, 0)
    spans = (ones.span() for ones in _ONES.finditer(f"{mask >> lowest:b}"[::-1]))
    return [(lowest + start, lowest + stop) for start, stop in spans]


def as_rank_set(mask: int) -> RankSet:
    written = ranges.runs_as_rank_set(runs_in(mask), mask.bit_count())
    if written["truncated"] and mask.bit_length() <= sets.MAX_MAPPED_RANKS:
        written["bitmap"] = b64encode(mask.to_bytes((mask.bit_length() + 7) // 8, "little")).decode()
    return written


def ranks_in(mask: int) -> Iterator[int]:
    return chain.from_iterable(starmap(range, runs_in(mask)))
