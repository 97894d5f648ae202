import os
from pathlib import Path

import click

from rallypoint import options
from rallypoint_common.address import Address
from rallypoint_common.host import PASSWORD_VARIABLE, run_until_signalled
from rallypoint_shard.app import run_shard
from rallypoint_shard.valkey import ShardSettings


@click.command("shard")
@click.option(
    "--listen", required=True, type=Address.parse, metavar="HOST:PORT", help="Where sidecars connect."
)
@click.option(
    "--dir",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the shard keeps its data. It is created if need be.",
)
@options.metrics_options
@click.option(
    "--backlog",
    type=click.IntRange(1, 2**31 - 1),
    default=65535,
    help="The listen queue to ask for. The kernel grants at most net.core.somaxconn.",
)
@click.option(
    "--shards",
    type=options.addresses,
    metavar="HOST:PORT,...",
    help="Every shard, this one too, in the sidecars' order. It then merges what its pods tell shard 0.",
)
@click.option(
    "--relay-port",
    type=options.PORT,
    metavar="PORT",
    help="Serve sidecars that have --relays here, and merge their requests for every shard. Needs --shards.",
)
@click.option(
    "--restart-rules",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the operator puts the rules for restarts in place, once a running job's have changed.",
)
def command(
    listen: Address,
    folder: Path,
    metrics_port: int | None,
    metrics_host: str | None,
    backlog: int,
    shards: tuple[Address, ...] | None,
    relay_port: int | None,
    restart_rules: Path | None,
) -> None:
    """Run one shard of the store: a tuned valkey-server and its exporter.

    Off loopback it needs a password, in RALLYPOINT_PASSWORD.
    """
    password = os.environ.get(PASSWORD_VARIABLE)
    if not password and not listen.is_loopback:
        raise click.UsageError(
            f"a shard on {listen} can be reached from other hosts: set {PASSWORD_VARIABLE}"
        )
    if relay_port and not shards:
        raise click.UsageError("--relay-port needs --shards")
    options.log_to_stderr()
    metrics = options.metrics_address(listen, metrics_host, metrics_port)
    settings = ShardSettings(
        listen, folder, backlog, password, shards or (), relay_port, restart_rules=restart_rules
    )
    run_until_signalled(run_shard(settings, metrics))
