"""Listen queues, growth with the job and with the shards, and many links on one shard."""

import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

import uvloop

from bench.startup import servers, workloads
from bench.startup.headline import CASES
from rallypoint_sidecar.activity import Activity
from rallypoint_sidecar.address import Address
from rallypoint_sidecar.shard.exporter import listen_overflows
from rallypoint_sidecar.sharded.engine import ShardedEngine
from rallypoint_sidecar.sharded.link import LinkSettings
from support.processes import Services

SOMAXCONN = Path("/proc/sys/net/core/somaxconn")
LINKS = 10_000
_BURSTS = [case for case in CASES if not case.gap]


def overflows(report, pairs):
    for somaxconn in (128, 4096):
        SOMAXCONN.write_text(str(somaxconn))
        before = listen_overflows()
        with servers.stock() as stock, servers.rallypoint() as ours:
            while_linking = listen_overflows() - before
            theirs, mine = (
                servers.measure(store, workloads.Stampede, 8192, 0, True) for store in (stock, ours)
            )
        report.row(
            "Listen queues",
            somaxconn=somaxconn,
            stock_overflows=theirs["overflows"],
            our_overflows=mine["overflows"] + while_linking,
            stock_connections=theirs["connections"],
            our_connections=mine["connections"],
            wall_ratio=mine["wall"] / theirs["wall"],
        )
        report.hold(mine["overflows"] + while_linking == 0, f"no overflow at somaxconn {somaxconn}")


def _cost(store, case, ranks, pairs):
    runs = [servers.measure(store, case.workload, ranks) for _ in range(pairs)]
    return {kind: median(run[kind] for run in runs) for kind in ("shard", "all shards", "all sidecars")}


def growth(report, pairs):
    """A tenth of the job keeps the ranks per sidecar, so it has a tenth of the sidecars."""
    with servers.rallypoint() as ours:
        for case in _BURSTS:
            sidecars = min(servers.MAX_SIDECARS, case.ranks // servers.RANKS_PER_SIDECAR)
            small_sidecars = round(sidecars / 10)
            small_ranks = case.ranks // sidecars * small_sidecars
            small = _cost(ours._replace(nodes=ours.nodes[:small_sidecars]), case, small_ranks, pairs)
            full = _cost(ours, case, case.ranks, pairs)
            per_rank = {
                f"{size}_{kind[4:]}_us_per_rank": 1e6 * cost[kind] / ranks
                for kind in ("all shards", "all sidecars")
                for size, cost, ranks in (("tenth", small, small_ranks), ("full", full, case.ranks))
            }
            report.row("Growth with the job", work=case.name, **per_rank)
            # Each Gloo rank reads every other, so its traffic grows with the job. The rest may vary by noise.
            allowed = case.ranks / small_ranks if issubclass(case.workload, workloads.GlooInit) else 1.25
            for kind in ("all shards", "all sidecars"):
                grew = (full[kind] / case.ranks) / (small[kind] / small_ranks)
                report.hold(grew <= allowed, f"{case.name}: the cost per rank on {kind} does not grow")


def shards(report, pairs):
    for count in (1, 2, 4, 8):
        with servers.rallypoint(count) as ours:
            # Gloo's default init takes long, so it runs once.
            runs = {case: 1 if case.workload is workloads.GlooInit else pairs for case in _BURSTS}
            busiest = {
                case.name: 1000 * _cost(ours, case, case.ranks, runs[case])["shard"] for case in _BURSTS
            }
        report.row("Busiest shard (ms)", shards=count, **busiest)


async def _link_many(shard):
    """Real links, as sidecars hold them, all from this process."""
    activity, settings = Activity(), LinkSettings(0, None, 300)
    engines = []
    while len(engines) < LINKS:
        engines += [ShardedEngine([Address(shard.host, shard.port)], settings, activity) for _ in range(500)]
        while activity.links_up < len(engines):
            await asyncio.sleep(0.01)
    totals = [asyncio.Future() for _ in engines]
    before = servers.cpu_seconds(shard.tree()[1].pid)
    for engine, total in zip(engines, totals, strict=True):
        engine.space("bench").add(b"/counter", 1, total.set_result)
    assert sorted(await asyncio.gather(*totals)) == list(range(1, LINKS + 1))
    add_seconds = servers.cpu_seconds(shard.tree()[1].pid) - before
    before, began = servers.cpu_seconds(shard.tree()[1].pid), time.perf_counter()
    await asyncio.sleep(20)
    idle = (servers.cpu_seconds(shard.tree()[1].pid) - before) / (time.perf_counter() - began)
    return {
        "links": int(await asyncio.to_thread(shard.metric, "shard_open_connections")),
        "reconnects": activity.reconnects,
        "add_from_each_ms": 1000 * add_seconds,
        "idle_millicores": 1000 * idle,
        "valkey_mib": shard.tree()[1].memory_info().rss / 2**20,
    }


def links(report, pairs):
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        result = uvloop.run(_link_many(services.shard().ready()))
    report.row("Links on one shard", **result)
    report.hold(result["links"] == LINKS, f"one shard holds {LINKS} links")
