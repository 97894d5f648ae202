import shutil
from typing import Literal

import click

from rallypoint import options
from rallypoint.local.job import JobSettings, run_job

MAX_NODES = 256
MAX_SHARDS = 64


class CommandNotFound(click.ClickException):
    exit_code = 127


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--nodes", type=click.IntRange(1, MAX_NODES), default=1, help="How often to start COMMAND.")
@click.option(
    "--procs-per-node",
    type=click.IntRange(1, 1024),
    default=1,
    help="How many ranks COMMAND starts, as torchrun does.",
)
@click.option(
    "--shards",
    type=click.IntRange(1, MAX_SHARDS),
    help="Start this many Valkey shards, and a sidecar for each node. Otherwise keys are kept in memory.",
)
@click.option(
    "--rendezvous-timeout",
    type=options.seconds,
    default="600",
    metavar="SECONDS",
    help="Give up when ranks are still missing this long after the first one arrived.",
)
@click.option(
    "--stall-timeout",
    type=options.seconds,
    metavar="SECONDS",
    help="End the attempt when some rank waits and none has moved for this long.",
)
@click.option(
    "--connect",
    type=click.Choice(["Hook", "Environment"], case_sensitive=False),
    default="Hook",
    help="How ranks reach their sidecar.",
)
@click.option(
    "--max-restarts",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="After a failure, stop every node and start COMMAND again, up to N times.",
)
@click.argument("program", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(
    nodes: int,
    procs_per_node: int,
    shards: int | None,
    rendezvous_timeout: float,
    stall_timeout: float | None,
    connect: Literal["Hook", "Environment"],
    max_restarts: int | None,
    program: tuple[str, ...],
) -> int:
    """Run a PyTorch job on this machine.

    COMMAND starts once for each node, with the variables that a pod would get. The exit code is that of the
    first failure.
    """
    if not program:
        raise click.UsageError("give a command, as in: rallypoint run --nodes 2 -- python train.py")
    if shutil.which(program[0]) is None:
        raise CommandNotFound(f"cannot run {program[0]!r}: not found, or not executable")
    if stall_timeout and connect != "Hook":
        raise click.UsageError("--stall-timeout needs --connect Hook, since the hook is what sees a stall")
    settings = JobSettings(
        program, nodes, procs_per_node, shards or 0, rendezvous_timeout, connect, stall_timeout
    )
    return run_job(settings, max_restarts)
