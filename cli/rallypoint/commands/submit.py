from typing import Any
from urllib.parse import quote

import click

from rallypoint import manifests, options
from rallypoint.jobs import draft
from rallypoint.status.source import DISTRIBUTED_JOB, Source, Target
from rallypoint_operator import names
from rallypoint_operator.children.workers import template_cautions
from rallypoint_operator.control.api import RESOURCES
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.spec.model import MAX_INT32


class _CommandAfterDashes(click.Command):
    """A stray word would otherwise begin COMMAND, or take the flags after it, --dry-run among them."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        after_dashes = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(context, args)
        program = context.params.get("program") or []
        if len(program) > after_dashes and not context.resilient_parsing:
            raise click.UsageError(
                f"unexpected {program[0]!r}: put -- before the command, and name the job with --name", context
            )
        return rest


@click.command("submit", cls=_CommandAfterDashes, context_settings={"allow_interspersed_args": False})
@click.option("--image", required=True, help="The image that holds the program.")
@click.option("--name", help="The job's name. By default, that of the script and a random ending.")
@draft.size_options
@click.option(
    "--procs-per-node",
    type=click.IntRange(1, 1024),
    help="How many ranks COMMAND starts, as torchrun does. By default, one for each GPU.",
)
@click.option("--env", type=draft.variable, multiple=True, metavar="NAME=VALUE", help="Set a variable.")
@click.option(
    "--volume", type=draft.mount, multiple=True, metavar="CLAIM:/PATH", help="Mount a PersistentVolumeClaim."
)
@click.option(
    "--shm-size", type=draft.quantity, metavar="SIZE", help="Of /dev/shm. With GPUs, 8Gi by default."
)
@click.option("--max-restarts", type=click.IntRange(0, MAX_INT32), metavar="N", help="By default, 3.")
@click.option(
    "--stall-timeout",
    type=click.IntRange(1, MAX_INT32),
    metavar="SECONDS",
    help="Restart when some rank waits and none has moved for this long.",
)
@click.option("--in-place", is_flag=True, help="Restart in the same pods.")
@click.option("--dry-run", is_flag=True, help="Only print the manifest. That needs no cluster.")
@click.option("-o", "--output", type=click.Choice(["name", "json", "yaml"]), help="The format.")
@options.cluster_options
@click.argument("program", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    dry_run: bool,
    output: str | None,
    **flags: Any,
) -> None:
    """Create a DistributedJob that runs COMMAND in each pod."""
    if not flags["program"]:
        raise click.UsageError("give a command, as in: rallypoint submit --image IMAGE -- torchrun train.py")
    asked = draft.JobDraft(**flags)
    job = draft.manifest(asked, namespace)
    if doubt := draft.launcher_doubt(asked):
        options.warn(f"warning: {doubt}")
    for caution in template_cautions(draft.validated(job)):
        options.warn(f"warning: {plain(caution.message, manifests.LONGEST_PROBLEM)}")
    target = Target(DISTRIBUTED_JOB, job["metadata"]["name"])
    if not dry_run:
        with Source(kubeconfig, context, namespace) as source:
            path = RESOURCES[names.KIND].path(quote(source.namespace, safe=""))
            creation = source.api.request("POST", path, job, fieldValidation="Strict")
            job = source.run(creation, Target(DISTRIBUTED_JOB, ""))
        job["metadata"].pop("managedFields", None)
    if output == "name":
        click.echo(target.name)
    else:
        click.echo(manifests.formatted(job, output or "yaml") if dry_run or output else f"{target} created")
