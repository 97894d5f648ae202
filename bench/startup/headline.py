"""CPU time of PyTorch's server over that of our busiest process, on the same work."""

from statistics import median
from typing import NamedTuple

from bench.startup import servers, workloads

TRICKLE = 60e-6
MAX_WALL_RATIO = 5


class Case(NamedTuple):
    name: str
    workload: type
    ranks: int
    gap: float
    floor: float
    more_pairs: int = 3  # a short run's CPU time varies by a factor of two on a shared machine


CASES = [
    Case("Stampede", workloads.Stampede, 8192, 0, 8),
    Case("Stampede, trickling", workloads.Stampede, 8192, TRICKLE, 4, 1),
    Case("Stampede with the hook's join", workloads.JoiningStampede, 8192, 0, 4),
    Case("20 barriers", workloads.Barriers, 1024, 0, 4),
    Case("20 barriers, trickling", workloads.Barriers, 1024, TRICKLE, 5),
    Case("Gloo's default init", workloads.GlooInit, 512, 0, 15, 1),
    Case("Gloo's multi-get init", workloads.GlooMultiGetInit, 512, 0, 20),
]


def _measure(store, case):
    return servers.measure(store, case.workload, case.ranks, case.gap)


def run(report, pairs):
    with servers.stock() as stock, servers.rallypoint() as ours:
        for case in CASES:
            runs, against_saturated = [], []
            for _ in range(pairs * case.more_pairs):
                runs.append([_measure(store, case) for store in (stock, ours)])
                # Shows how much of the ratio is owed to the driver's being too slow for stock to batch.
                with servers.saturated(stock):
                    against_saturated.append(_measure(stock, case)["busiest"] / runs[-1][1]["busiest"])
            ratios = [theirs["busiest"] / mine["busiest"] for theirs, mine in runs]
            wall = median(mine["wall"] / theirs["wall"] for theirs, mine in runs)
            report.row(
                "CPU",
                work=case.name,
                ranks=case.ranks,
                pairs=len(runs),
                stock_ms=1000 * median(theirs["busiest"] for theirs, _ in runs),
                shard_ms=1000 * median(mine["shard"] for _, mine in runs),
                sidecar_ms=1000 * median(mine["sidecar"] for _, mine in runs),
                ratio=median(ratios),
                lowest=min(ratios),
                highest=max(ratios),
                floor=case.floor,
                against_saturated=median(against_saturated),
                wall_ratio=wall,
                stock_busy=median(theirs["busiest"] / theirs["wall"] for theirs, _ in runs),
            )
            report.hold(median(ratios) >= case.floor, f"{case.name}: a CPU ratio of at least {case.floor}")
            report.hold(
                wall <= MAX_WALL_RATIO, f"{case.name}: at most {MAX_WALL_RATIO} times stock's wall time"
            )
