import json
import time
from collections.abc import Iterator, Sequence

import click
from rich.console import Console
from rich.live import Live

from rallypoint.jobs.argument import job_in_cluster
from rallypoint.jobs.waiting import OUTAGE_SECONDS, await_first_status
from rallypoint.manifests import as_yaml
from rallypoint.status.source import NotFoundError, Source, Target, UnreachableError
from rallypoint.status.view import ShownJob, one_line, overview
from rallypoint_common.errors import SetupError

_POLL_SECONDS = 1.0
_UNWRAPPED = 4096


@click.command("status")
@job_in_cluster
@click.option(
    "-o", "--output", type=click.Choice(["table", "json", "yaml"]), default="table", help="The format."
)
@click.option("-w", "--watch", is_flag=True, help="Follow the job until it ends. Exits with 1 if it fails.")
def command(
    target: Target,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    output: str,
    watch: bool,
) -> int:
    """Show which ranks of a job are missing or hold it up, and why.

    JOB is a DistributedJob's name, or KIND/NAME for a workload whose pods are injected: job/NAME,
    statefulset/NAME, jobset/NAME and so on.
    """
    source, console = (
        click.get_current_context().with_resource(Source(kubeconfig, context, namespace)),
        Console(),
    )
    jobs: Sequence[ShownJob] = await_first_status(source, target) if watch else source.read(target)
    updates = _updates(source, target, jobs) if watch else iter([jobs])
    if output == "json":
        for jobs in updates:
            click.echo("\n".join(json.dumps(job, indent=None if watch else 2) for job in jobs))
    elif output == "yaml":
        for jobs in updates:
            click.echo(as_yaml(jobs) + ("\n---" if watch else ""))
    elif not watch:
        _print(console, jobs)
    elif console.is_interactive:
        with Live(console=console, auto_refresh=False) as live:
            for jobs in updates:
                live.update(overview(jobs), refresh=True)
    else:
        shown = None
        for jobs in updates:
            if (lines := "\n".join(map(one_line, jobs))) != shown:
                click.echo(shown := lines)
    return int(watch and any(job.get("phase") == "Failed" for job in jobs))


def _print(console: Console, jobs: Sequence[ShownJob]) -> None:
    if console.is_terminal:
        console.print(overview(jobs))
        return
    # A pipe gets whole lines, so that they can be searched.
    console.width = _UNWRAPPED
    with console.capture() as captured:
        console.print(overview(jobs))
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _updates(source: Source, target: Target, jobs: Sequence[ShownJob]) -> Iterator[Sequence[ShownJob]]:
    yield jobs
    answered_at = time.monotonic()
    while not all(job.get("phase") in ("Succeeded", "Failed") for job in jobs):
        time.sleep(_POLL_SECONDS)
        try:
            latest = source.read(target)
        except NotFoundError:
            raise SetupError(f"{target.name} was deleted") from None
        except UnreachableError:
            if time.monotonic() - answered_at > OUTAGE_SECONDS:
                raise
            continue
        answered_at = time.monotonic()
        if latest != jobs:
            yield (jobs := latest)
