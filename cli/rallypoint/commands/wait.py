import click

from rallypoint import options
from rallypoint.jobs.argument import job_in_cluster
from rallypoint.jobs.waiting import wait_for
from rallypoint.status.source import Source, Target
from rallypoint_contracts.status import STOPPED, Phase


@click.command("wait")
@job_in_cluster
@click.option(
    "--for",
    "phase",
    type=click.Choice([one.value for one in (Phase.RUNNING, *STOPPED)], case_sensitive=False),
    default=Phase.SUCCEEDED.value,
    help="The phase. A job that has succeeded has also run.",
)
@click.option("--timeout", type=options.duration, metavar="TIME", help="Give up after 90, 90s, 5m or 2h.")
def command(
    target: Target,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    phase: str,
    timeout: float | None,
) -> None:
    """Wait for a job to reach a phase. Exits with 1 if it ends in another, or time runs out."""
    wanted = (phase, Phase.SUCCEEDED) if phase == Phase.RUNNING else (phase,)
    with Source(kubeconfig, context, namespace) as source:
        wait_for(source, target, wanted, timeout)
    click.echo(f"{target} condition met")
