import asyncio
import json
import os
from collections.abc import Iterator

import click

from rallypoint import options
from rallypoint.stacks.view import ShownStacks, as_text, document
from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import PASSWORD_VARIABLE
from rallypoint_signals.stack_query import query_stacks


def _job_names(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    from rallypoint.jobs.argument import job_names  # see _of_job

    return job_names(context, parameter, incomplete)


@click.command("stacks")
@click.argument("job", required=False, shell_complete=_job_names)
@options.cluster_options
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="The format.")
@click.option(
    "--shard",
    type=Address.parse,
    metavar="HOST:PORT",
    help=f"In place of JOB, the first shard of a store outside Kubernetes. Reads {PASSWORD_VARIABLE}.",
)
def command(
    job: str | None,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    output: str,
    shard: Address | None,
) -> None:
    """Print every rank's Python stack, like ones grouped, the odd ones first.

    JOB is a DistributedJob's name, or KIND/NAME for a workload whose pods are injected. It takes the right
    to exec into the job's first shard.
    """
    if shard and job is None:
        found = iter([_of_shard(shard)])
    elif job is not None and not shard:
        found = _of_job(job, kubeconfig, context, namespace)
    else:
        raise click.UsageError("give either JOB or --shard")
    for number, stacks in enumerate(found):
        if output == "json":
            click.echo(json.dumps(stacks, indent=2))
        else:
            click.echo(("\n" if number else "") + as_text(stacks))


def _of_shard(shard: Address) -> ShownStacks:
    stacks = asyncio.run(query_stacks(shard, os.environ.get(PASSWORD_VARIABLE)))
    if not stacks.groups:
        raise SetupError(
            "no rank answered: ranks do so from init_process_group on, unless the watcher is switched off "
            "or the sidecars are of an earlier release"
        )
    return document(stacks)


def _of_job(
    job: str, kubeconfig: str | None, context: str | None, namespace: str | None
) -> Iterator[ShownStacks]:
    # With --shard this runs in a shard's pod, which has no memory to spare for Kubernetes' client.
    from rallypoint.stacks.source import job_stacks
    from rallypoint.status.source import Source, Target

    try:
        target = Target.parse(job)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'JOB'") from None
    with Source(kubeconfig, context, namespace) as source:
        yield from job_stacks(source, target)
