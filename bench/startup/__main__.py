"""The start-up benchmark. `make bench` runs it in a network namespace of its own."""

import json
import subprocess
import sys
import traceback
from pathlib import Path

import click

from bench.startup import against_release, cluster, headline, hop, projection, real_init, real_shape, scale
from bench.startup.options import TARGET_SHAPE, Options
from bench.startup.publish import publish
from bench.startup.report import Report
from bench.startup.tier import Shape
from rallypoint_common.host import raise_descriptor_limit

TABLE = {
    "tier": real_shape.job_and_its_half,
    "queued": real_shape.queued_job,
    "projection": projection.run,
    "cpu": headline.run,
    "latency": hop.latency,
    "footprint": hop.footprint,
    "cluster": cluster.run,
}
PARTS = TABLE | {
    "job": real_shape.job,
    "cpu-variants": headline.variants,
    "overflows": scale.overflows,
    "growth": scale.growth,
    "shards": scale.shards,
    "links": scale.links,
    "release": against_release.run,
    "real-init": real_init.run,
}


def _prepare_network():
    if subprocess.check_output(["ip", "-brief", "address", "show", "up"]):
        raise click.ClickException(
            "this changes sysctls, so it needs its own network namespace: use `make bench`"
        )
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Every pod has ports of its own, but here all ranks share one range: all that `free_port` leaves.
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("29000 65535")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--pairs", type=click.IntRange(1), default=3, help="Runs of each side; figures are medians.")
@click.option("--pods", type=click.IntRange(1, 2048), default=TARGET_SHAPE.pods, help="Of 8 ranks each.")
@click.option("--shards", type=click.IntRange(1, 64), default=TARGET_SHAPE.shards)
@click.option("--relayed/--direct", default=True, help="How the pods reach the shards.")
@click.option("--cluster-times", type=click.File(), help="What `bench/cluster_times.py ... start` printed.")
@click.option("--publish", "to_docs", is_flag=True, help="Write the figures and the plot into docs/.")
def main(parts, pairs, pods, shards, relayed, cluster_times, to_docs):
    """Measure start-up beside PyTorch's own server. Exits with 1 if a floor is missed.

    Without PARTS, those run that make the table of targets. `job` is `tier` without the job of half the size.
    """
    _prepare_network()
    raise_descriptor_limit()
    report = Report()
    options = Options(pairs, Shape(pods, shards, relayed), cluster_times and cluster_times.read())
    for part in parts or TABLE:
        try:
            PARTS[part](report, options)
        except Exception:  # the other parts' figures have taken minutes
            traceback.print_exc()
            report.hold(False, f"the part {part} did not finish")
    report.show()
    Path("build").mkdir(exist_ok=True)
    results = {"figures": report.figures, "tables": report.tables}
    Path("build/startup.json").write_text(json.dumps(results, indent=1))
    if to_docs:
        publish(results, Path("docs"))
    sys.exit(bool(report.missed))


main()
