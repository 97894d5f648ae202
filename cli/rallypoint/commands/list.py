import time

import click

from rallypoint import manifests, options
from rallypoint.jobs.listing import all_jobs, reference, table
from rallypoint.status.source import Source


@click.command("list")
@options.cluster_options
@click.option("-A", "--all-namespaces", is_flag=True, help="Of every namespace.")
@click.option("-l", "--selector", help="Only the DistributedJobs with these labels, such as team=vision.")
@click.option("-o", "--output", type=click.Choice(["wide", "name", "json", "yaml"]), help="The format.")
@click.option("--no-headers", is_flag=True, help="Leave out the first line.")
def command(
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    all_namespaces: bool,
    selector: str | None,
    output: str | None,
    no_headers: bool,
) -> None:
    """List DistributedJobs and injected workloads."""
    with Source(kubeconfig, context, namespace) as source:
        jobs = all_jobs(source, all_namespaces, selector, options.warn)
    if output in ("json", "yaml"):
        click.echo(manifests.formatted({"items": jobs}, output))
    elif not jobs:
        options.warn("found no jobs" + ("" if all_namespaces else f" in namespace {source.namespace}"))
    elif output == "name":
        click.echo("\n".join(dict.fromkeys(map(reference, jobs))))
    else:
        click.echo("\n".join(table(jobs, time.time(), all_namespaces, output == "wide")[no_headers:]))
