"""CPU time of PyTorch's server over that of our busiest, with each sidecar in a process of its own."""

from statistics import median
from typing import NamedTuple

from bench.startup import servers, workloads
from bench.startup.report import ms
from bench.startup.targets import TARGETS

TRICKLE = 60e-6
MAX_WALL_RATIO = 5


class Case(NamedTuple):
    name: str
    workload: type
    ranks: int
    gap: float
    floor: float
    more_pairs: int = 3  # a short run's CPU time varies by a factor of two on a shared machine

    @property
    def shape(self):
        each = max(servers.RANKS_PER_SIDECAR, self.ranks // servers.MAX_SIDECARS)
        return f"{self.ranks // each} sidecars of {each} ranks, 4 shards"


def _target(name, workload, ranks, more_pairs=3):
    return name, Case(TARGETS[name].work, workload, ranks, 0, TARGETS[name].floor, more_pairs)


IN_TABLE = dict(
    [
        _target("stampede", workloads.Stampede, 8192),
        _target("barriers", workloads.Barriers, 1024),
        _target("gloo", workloads.GlooInit, 512, more_pairs=1),
        _target("gloo multi-get", workloads.GlooMultiGetInit, 512),
    ]
)
CASES = [
    *IN_TABLE.values(),
    Case("Stampede, trickling", workloads.Stampede, 8192, TRICKLE, 4, 1),
    Case("Stampede with the hook's join", workloads.JoiningStampede, 8192, 0, 4),
    Case("20 barriers, trickling", workloads.Barriers, 1024, TRICKLE, 5),
]


def _measure(store, case):
    return servers.measure(store, case.workload, case.ranks, case.gap)


def _compare(report, table, store, case, runs, **more):
    ratios = [theirs["busiest"] / mine["busiest"] for theirs, mine in runs]
    wall = median(mine["wall"] / theirs["wall"] for theirs, mine in runs)
    report.row(
        table,
        work=case.name,
        pairs=len(runs),
        stock_ms=1000 * median(theirs["busiest"] for theirs, _ in runs),
        shard_ms=1000 * median(mine["shard"] for _, mine in runs),
        sidecar_ms=1000 * median(mine["sidecar"] for _, mine in runs),
        idle_millicores=1000 * max(store.idle),
        ratio=median(ratios),
        lowest=min(ratios),
        highest=max(ratios),
        wall_ratio=wall,
        **more,
    )
    report.hold(wall <= MAX_WALL_RATIO, f"{case.name}: at most {MAX_WALL_RATIO} times stock's wall time")
    return median(ratios)


def run(report, options):
    with servers.stock() as stock, servers.rallypoint() as ours:
        for name, case in IN_TABLE.items():
            turns = range(options.pairs * case.more_pairs)
            runs = [[_measure(store, case) for store in (stock, ours)] for _ in turns]
            costs = (ms(median(run["busiest"] for run in side)) for side in zip(*runs, strict=True))
            report.figure(name, _compare(report, "Sidecars apart", ours, case, runs), case.shape, *costs)


def variants(report, options):
    """Also shows how much of a ratio is owed to the driver's being too slow for stock to batch."""
    with servers.stock() as stock, servers.rallypoint() as ours:
        for case in CASES:
            runs, against_saturated = [], []
            for _ in range(options.pairs * case.more_pairs):
                runs.append([_measure(store, case) for store in (stock, ours)])
                with servers.saturated(stock):
                    against_saturated.append(_measure(stock, case)["busiest"] / runs[-1][1]["busiest"])
            ratio = _compare(
                report, "Variants", ours, case, runs, against_saturated=median(against_saturated)
            )
            report.hold(ratio >= case.floor, f"{case.name}: a CPU ratio of at least {case.floor}")
