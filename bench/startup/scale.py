"""Listen queues, growth with the job and with the shards, and many links on one shard."""

import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path

import uvloop

from bench.startup import servers, workloads
from bench.startup.headline import CASES
from rallypoint_common.address import Address
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_shard.exporter import listen_overflows
from support.processes import Services

SOMAXCONN = Path("/proc/sys/net/core/somaxconn")
LINKS = 10_000
NOISE = 1.25
_BURSTS = [case for case in CASES if not case.gap]


def overflows(report, options):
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


def growth(report, options):
    """A tenth of the job keeps the ranks per sidecar, so it has a tenth of the sidecars.

    Here a sidecar also slows down when more of them share the cores' caches, which in a cluster they do not.
    So the sidecars of the whole job are held against those of ten small jobs that run side by side.
    """
    with servers.rallypoint() as ours:
        for case in _BURSTS:
            sidecars = min(servers.MAX_SIDECARS, case.ranks // servers.RANKS_PER_SIDECAR)
            tenth = sidecars // 10
            ranks = case.ranks // sidecars * tenth
            alone, crowded, whole = servers.medians(
                options.pairs,
                partial(servers.measure, ours._replace(nodes=ours.nodes[:tenth]), case.workload, ranks),
                partial(
                    servers.measure,
                    ours._replace(nodes=ours.nodes[: 10 * tenth]),
                    case.workload,
                    ranks,
                    jobs=10,
                ),
                partial(servers.measure, ours, case.workload, case.ranks),
            )
            per_rank = {
                "shards_tenth": 1e6 * alone["all shards"] / ranks,
                "shards_whole": 1e6 * whole["all shards"] / case.ranks,
                "sidecars_tenth": 1e6 * alone["all sidecars"] / ranks,
                "sidecars_ten_tenths": 1e6 * crowded["all sidecars"] / (10 * ranks),
                "sidecars_whole": 1e6 * whole["all sidecars"] / case.ranks,
            }
            report.row("Microseconds for each rank", work=case.name, **per_rank)
            # Each Gloo rank reads every other, so its requests grow with the job.
            allowed = NOISE * (case.ranks / ranks if issubclass(case.workload, workloads.GlooInit) else 1)
            for kind, small in ("shards", "shards_tenth"), ("sidecars", "sidecars_ten_tenths"):
                grew = per_rank[f"{kind}_whole"] / per_rank[small]
                report.hold(grew <= allowed, f"{case.name}: the cost per rank on {kind} does not grow")


def shards(report, options):
    for count in (1, 2, 4, 8):
        with servers.rallypoint(count) as ours:
            costs = servers.medians(
                options.pairs,
                *(partial(servers.measure, ours, case.workload, case.ranks) for case in _BURSTS),
            )
        busiest = {case.name: 1000 * cost["shard"] for case, cost in zip(_BURSTS, costs, strict=True)}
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


def links(report, options):
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        result = uvloop.run(_link_many(services.shard().ready()))
    report.row("Links on one shard", **result)
    report.hold(result["links"] == LINKS, f"one shard holds {LINKS} links")
