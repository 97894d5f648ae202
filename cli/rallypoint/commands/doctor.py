from dataclasses import asdict
from typing import Any

import click
from click.core import ParameterSource

from rallypoint import manifests, options
from rallypoint.doctor.checks import Examination
from rallypoint.jobs import draft
from rallypoint.status.source import DISTRIBUTED_JOB, Source, Target
from rallypoint_operator.diagnosis.text import plain


@click.command("doctor")
@options.cluster_options
@click.option(
    "-f",
    "--filename",
    type=click.Path(dir_okay=False, exists=True, allow_dash=True),
    help="Check the DistributedJob in this file, and not one that the flags describe.",
)
@click.option("--image", default="trainer", help="The job's image, if the cluster has rules for those.")
@draft.size_options
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="The format.")
def command(
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    filename: str | None,
    output: str | None,
    **flags: Any,
) -> int:
    """Check that a job could run here, and say how to cure what is wrong.

    It looks at the operator, the webhook, and the namespace's Pod Security level, quotas and queue. It
    changes nothing, and exits with 1 if it finds a problem.
    """
    origin = click.get_current_context().get_parameter_source
    if filename and any(origin(flag) is ParameterSource.COMMANDLINE for flag in flags):
        raise click.UsageError("give either a file or flags that describe a job")
    described = draft.manifest(draft.JobDraft(program=["torchrun", "train.py"], **flags), None)
    document, *others = manifests.jobs_in(filename) if filename else [described]
    if others:
        raise click.UsageError(f"the file holds {len(others) + 1} jobs: give one")
    draft.validated(document)
    with Source(kubeconfig, context, namespace or document["metadata"].get("namespace")) as source:
        examination = Examination(source.api, source.namespace, document)
        found = source.run(examination.run(), Target(DISTRIBUTED_JOB, ""))
    if output:
        click.echo(manifests.formatted({"items": list(map(asdict, found))}, output))
    for one in () if output else found:
        click.echo(f"{one.result:8} {one.check:10} {plain(one.message, manifests.LONGEST_PROBLEM)}")
        if one.cure:
            click.echo(f"{'':19} Cure: {plain(one.cure, manifests.LONGEST_PROBLEM)}")
    return int(any(one.result == "problem" for one in found))
