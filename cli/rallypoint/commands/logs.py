import click

from rallypoint import options
from rallypoint.logs.source import failure_report
from rallypoint.status.source import Source, Target


@click.command("logs")
@click.argument("job")
@click.option("--failed", is_flag=True, help="The first failure's traceback and last lines.")
@click.option("--attempt", type=click.IntRange(min=0), help="Of this attempt, and not the last that failed.")
@options.cluster_options
def command(
    job: str,
    failed: bool,
    attempt: int | None,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
) -> None:
    """Print what the first rank to fail left behind, even after a restart.

    JOB is a DistributedJob's name, or KIND/NAME for a workload whose pods are injected. It takes the right
    to read the logs of the job's pods.
    """
    if not failed:
        raise click.UsageError("give --failed. For what a running job prints, use kubectl logs")
    try:
        target = Target.parse(job)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'JOB'") from None
    with Source(kubeconfig, context, namespace) as source:
        for line in failure_report(source, target, attempt):
            click.echo(line)
