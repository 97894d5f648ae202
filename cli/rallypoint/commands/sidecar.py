import gc
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rallypoint import options
from rallypoint_common.address import Address
from rallypoint_sidecar.gateway.head_start import head_start

if TYPE_CHECKING:
    from rallypoint_sidecar.app import SidecarSettings


@click.command("sidecar")
@click.option(
    "--listen", required=True, type=Address.parse, metavar="HOST:PORT", help="Where clients connect."
)
@click.option(
    "--shards",
    type=options.addresses,
    metavar="HOST:PORT,...",
    help="The shards, in the same order on every sidecar. Without them, keys are kept in memory.",
)
@click.option(
    "--relays",
    type=options.addresses,
    metavar="HOST:PORT,...",
    help="Each shard's --relay-port, in the order of --shards. The sidecar connects to one of them alone.",
)
@click.option(
    "--pods-per-relay",
    type=click.IntRange(1),
    default=1,
    help="How many nodes with consecutive numbers in their --node names share a relay.",
)
@options.metrics_options
@click.option(
    "--outage-timeout",
    type=options.seconds,
    default="300",
    metavar="SECONDS",
    help="How long requests wait for a shard that is out of reach.",
)
@click.option(
    "--attempt",
    type=click.IntRange(0, 2**31),
    default=0,
    help="A higher attempt starts from empty shards, and shuts out the sidecars of lower ones.",
)
@click.option(
    "--follow-attempts",
    is_flag=True,
    help="After a shard has lost its data, move on to a new attempt once no sidecar has a client.",
)
@click.option(
    "--hook-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Put the PyTorch hook in this folder and answer it there.",
)
@click.option("--node", metavar="NAME", help="This node's name in the roster.")
@click.option(
    "--in-place",
    metavar="JSON",
    help="Serve the node's supervisor, which restarts in place. The operator and `run` write this plan.",
)
def command(
    listen: Address,
    shards: tuple[Address, ...] | None,
    relays: tuple[Address, ...] | None,
    pods_per_relay: int,
    metrics_port: int | None,
    metrics_host: str | None,
    outage_timeout: float,
    attempt: int,
    follow_attempts: bool,
    hook_dir: Path | None,
    node: str | None,
    in_place: str | None,
) -> None:
    """Serve PyTorch's TCPStore protocol to the ranks of one node.

    The shards' password is read from RALLYPOINT_PASSWORD.
    """
    if relays and len(relays) != len(shards or ()):
        raise click.UsageError("--relays must name one relay for each of --shards")
    opened = head_start(listen, hook_dir) if in_place is None else None
    gc.disable()  # imports make no garbage
    from rallypoint_common.host import PASSWORD_VARIABLE, run_until_signalled
    from rallypoint_engines.valkey.link import LinkSettings
    from rallypoint_sidecar.app import SidecarSettings, run_sidecar

    gc.freeze()
    gc.enable()
    options.log_to_stderr()
    links = LinkSettings(attempt, os.environ.get(PASSWORD_VARIABLE), outage_timeout)
    metrics = options.metrics_address(listen, metrics_host, metrics_port)
    settings = SidecarSettings(
        listen, shards or (), links, metrics, hook_dir, node, follow_attempts, relays or (), pods_per_relay
    )
    if in_place is not None:
        _serve_in_place(in_place, settings)
    elif (following := run_until_signalled(run_sidecar(settings, opened=opened))) is not None:
        # An exit would count against a Job's backoffLimit. Of two --attempt flags, the last holds.
        os.execv(sys.executable, [*sys.orig_argv, "--attempt", str(following)])


def _serve_in_place(text: str, settings: "SidecarSettings") -> None:
    from rallypoint_common.host import run_until_signalled
    from rallypoint_contracts import wire
    from rallypoint_contracts.restarts import GangPlan
    from rallypoint_sidecar.in_place.agent import run_in_place

    if not (settings.hook_dir and settings.node) or settings.follow_attempts:
        raise click.UsageError("--in-place needs --hook-dir and --node, and no --follow-attempts")
    try:
        plan = wire.decode(text, GangPlan, "--in-place")
    except wire.Unreadable as error:
        raise click.UsageError(str(error)) from None
    run_until_signalled(run_in_place(plan, settings, settings.hook_dir))
