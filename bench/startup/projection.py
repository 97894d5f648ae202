"""Scales the costs of 128 pods of 8 ranks linearly, to jobs that do not fit on one machine."""

from statistics import median

from bench.startup import servers, workloads

MEASURED = servers.MAX_SIDECARS * servers.RANKS_PER_SIDECAR
PROJECTED = (16_384, 131_072)


def _medians(store, workload, pairs):
    runs = [servers.measure(store, workload, MEASURED) for _ in range(pairs)]
    return {figure: median(run[figure] for run in runs) for figure in runs[0]}


def run(report, pairs):
    with servers.stock() as stock, servers.rallypoint() as ours:
        their_init, our_init = (_medians(store, workloads.JoiningStampede, pairs) for store in (stock, ours))
        their_barriers, our_barriers = (_medians(store, workloads.Barriers, pairs) for store in (stock, ours))
    seconds = {
        "init_stock_s": their_init["busiest"],
        # Shard 0 has every join whatever the number of shards, so more shards get no credit.
        "init_ours_s": our_init["shard"],
        "barrier_stock_s": their_barriers["busiest"] / workloads.BARRIERS,
        # One barrier keeps two shards busy: its counter's and its flag's.
        "barrier_ours_s": our_barriers["all shards"] / workloads.BARRIERS / 2,
    }
    for ranks in (MEASURED, *PROJECTED):
        scaled = {name: cost * ranks / MEASURED for name, cost in seconds.items()}
        report.row("Projection (only the first row is measured)", ranks=ranks, **scaled)
