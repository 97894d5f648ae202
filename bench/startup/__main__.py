"""The start-up benchmark. `make bench` runs it in a network namespace of its own."""

import json
import subprocess
import sys
from pathlib import Path

import click

from bench.startup import against_release, headline, hop, projection, real_init, scale
from bench.startup.report import Report
from rallypoint_common.host import raise_descriptor_limit

PARTS = {
    "cpu": headline.run,
    "latency": hop.latency,
    "footprint": hop.footprint,
    "overflows": scale.overflows,
    "growth": scale.growth,
    "shards": scale.shards,
    "links": scale.links,
    "projection": projection.run,
    "release": against_release.run,
    "real-init": real_init.run,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--pairs", type=click.IntRange(3), default=3, help="Runs of each side; figures are medians.")
@click.option("--plot", type=click.Path(), default="build/startup.svg", help="Where the CPU plot goes.")
def main(parts, pairs, plot):
    """Measure start-up beside PyTorch's own server. Exits with 1 if a target is missed."""
    if subprocess.check_output(["ip", "-brief", "address", "show", "up"]):
        raise click.ClickException(
            "this changes sysctls, so it needs its own network namespace: use `make bench`"
        )
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Every pod has ports of its own, but here all 8,192 ranks share one range: all that `free_port` leaves.
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("29000 65535")
    raise_descriptor_limit()
    report = Report()
    for part in parts or PARTS:
        PARTS[part](report, pairs)
    report.show()
    Path("build").mkdir(exist_ok=True)
    Path("build/startup.json").write_text(json.dumps(report.tables, indent=1))
    if "CPU" in report.tables:
        from bench.startup.plot import draw

        draw(report.tables["CPU"], plot)
    sys.exit(bool(report.missed))


main()
