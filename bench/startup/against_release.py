"""The CPU time of this checkout over that of release 0.1.0, on the same work, in turns."""

from statistics import median

from bench.startup import servers
from bench.startup.headline import CASES
from support.release import as_released, unpack_release

MAX_RATIO = 1.1  # single pairs differ by far more


def _pair(old, new, case, turn):
    """Each goes first in turn, so that neither always meets what the other has left behind."""
    order = -1 if turn % 2 else 1
    return [servers.measure(store, case.workload, case.ranks, case.gap) for store in (old, new)[::order]][
        ::order
    ]


def run(report, options):
    with servers.rallypoint(prefix=as_released(unpack_release())) as old, servers.rallypoint() as new:
        for case in CASES:
            runs = [_pair(old, new, case, turn) for turn in range(options.pairs * case.more_pairs)]
            ratios = {
                kind: median(ours[kind] / released[kind] for released, ours in runs)
                for kind in ("busiest", "all shards", "all sidecars", "wall")
            }
            report.row("Against the release", work=case.name, pairs=len(runs), **ratios)
            report.hold(ratios["busiest"] <= MAX_RATIO, f"{case.name}: no worse than the release")
