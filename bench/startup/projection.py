"""Scales the costs of 128 pods of 8 ranks linearly, to jobs that do not fit on one machine."""

from functools import partial
from itertools import product

from bench.startup import servers, workloads

MEASURED = servers.MAX_SIDECARS * servers.RANKS_PER_SIDECAR
PROJECTED = (16_384, 131_072)


def run(report, pairs):
    with servers.stock() as stock, servers.rallypoint() as ours:
        cases = product((workloads.JoiningStampede, workloads.Barriers), (stock, ours))
        their_init, our_init, their_barriers, our_barriers = servers.medians(
            pairs, *(partial(servers.measure, store, workload, MEASURED) for workload, store in cases)
        )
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
