import click

from rallypoint.jobs.argument import job_in_cluster
from rallypoint.jobs.waiting import await_first_status
from rallypoint.logs.printer import FEW_PODS, SHORT_TAIL, LogPrinter, LogRequest
from rallypoint.logs.seats import LogFilter
from rallypoint.logs.source import failure_report
from rallypoint.status.source import Source, Target


@click.command("logs")
@job_in_cluster
@click.option("-f", "--follow", is_flag=True, help="Go on through restarts, until the job ends.")
@click.option("--rank", type=click.IntRange(min=0), multiple=True, help="Only this rank. Repeat it for more.")
@click.option("--node", multiple=True, metavar="ROLE-INDEX", help="Only this node, such as worker-3.")
@click.option(
    "--tail",
    type=click.IntRange(min=-1),
    metavar="N",
    help=f"Each pod's last N lines; -1 is all.  [default: all, or {SHORT_TAIL} above {FEW_PODS} pods]",
)
@click.option("-c", "--container", help="This container, in place of those that run ranks.")
@click.option("--timestamps", is_flag=True, help="Show when each line was written.")
@click.option("--max-log-requests", type=click.IntRange(1, 64), default=32, help="How many pods -f follows.")
@click.option(
    "--failed", is_flag=True, help="The first failure's traceback and last lines, even after a restart."
)
@click.option(
    "--attempt", type=click.IntRange(min=0), help="With --failed, in place of the last that failed."
)
def command(
    target: Target,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    follow: bool,
    rank: tuple[int, ...],
    node: tuple[str, ...],
    tail: int | None,
    container: str | None,
    timestamps: bool,
    max_log_requests: int,
    failed: bool,
    attempt: int | None,
) -> int:
    """Print what a job's ranks print, each line with its rank or node.

    JOB is a DistributedJob's name, or KIND/NAME for a workload whose pods are injected. It takes the right
    to read the logs of the job's pods.
    """
    if failed and (follow or rank or node or container or timestamps or tail is not None):
        raise click.UsageError("--failed goes only with --attempt")
    if attempt is not None and not failed:
        raise click.UsageError("--attempt needs --failed: of an earlier attempt, only that is kept")
    with Source(kubeconfig, context, namespace) as source:
        if failed:
            for line in failure_report(source, target, attempt):
                click.echo(line)
            return 0
        request = LogRequest(LogFilter(rank, node), tail, container, timestamps, max_log_requests)
        printer = LogPrinter(source, target, request)
        if follow:
            await_first_status(source, target)
        return source.run(printer.follow() if follow else printer.print_once(), target)
