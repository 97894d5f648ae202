"""The argument JOB, which shells can complete from the cluster."""

from collections.abc import Callable

import click

from rallypoint import options
from rallypoint.jobs.listing import all_jobs, reference
from rallypoint.status.source import Source, Target
from rallypoint_common.errors import SetupError


def job_names(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    given = context.find_root().params | {key: value for key, value in context.params.items() if value}
    try:
        with Source(given.get("kubeconfig"), given.get("context"), given.get("namespace")) as source:
            references = [reference(job) for job in all_jobs(source, False, None, lambda _: None)]
    except SetupError:
        return []
    return sorted({one for one in references if one.startswith(incomplete)})


def job_in_cluster(function: Callable[..., object]) -> Callable[..., object]:
    """Passes `target`, `namespace`, `context` and `kubeconfig`."""
    job = click.argument("target", metavar="JOB", type=Target.parse, shell_complete=job_names)
    return job(options.cluster_options(function))
