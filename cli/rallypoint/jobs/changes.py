"""`restart`, `retry`, `suspend` and `resume`: each is one patch, and a wait until the operator has acted."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote

import click

from rallypoint import options
from rallypoint.jobs.argument import job_in_cluster
from rallypoint.jobs.suspension import HOLDERS, queue_of, resource_of, suspended_type
from rallypoint.jobs.waiting import present_status, wait_for
from rallypoint.status.source import DISTRIBUTED_JOB, Source, Target
from rallypoint_common.errors import SetupError
from rallypoint_contracts.status import STOPPED, Phase
from rallypoint_operator import names
from rallypoint_operator.control.api import RESOURCES, Resource
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.names import Json


@dataclass(frozen=True)
class Change:
    verb: str
    done: str
    suspend: bool | None
    """None asks for a new attempt."""
    ends_in: Collection[Phase]


RESTART = Change("restart", "restarted", None, tuple(Phase))
RETRY = Change("retry", "retried", None, tuple(Phase))
SUSPEND = Change("suspend", "suspended", True, (Phase.SUSPENDED,))
RESUME = Change("resume", "resumed", False, set(Phase) - {Phase.SUSPENDED, Phase.STOPPING})


def objection(change: Change, job: Json) -> str | None:
    """Why the change would not do what its name says."""
    phase = present_status(job).get("phase")
    if phase == Phase.SUCCEEDED:
        return "it has succeeded. Submit a new job"
    if change is RETRY:
        return None if phase == Phase.FAILED else "it has not failed. To start it again, use `restart`"
    if phase == Phase.FAILED:
        return "it has failed. Use `retry`"
    if change is RESTART and (job["spec"].get("suspend") or phase in STOPPED):
        return "it is suspended. Use `resume`"
    return None


def spec_patch(change: Change) -> Json:
    if change.suspend is not None:
        return {"suspend": change.suspend}
    token = datetime.now(UTC).isoformat(timespec="milliseconds")
    return {"restartToken": token} | ({"suspend": False} if change is RETRY else {})


async def _change_job(source: Source, target: Target, change: Change) -> None:
    if why := objection(change, await source.job(target)):
        raise SetupError(f"cannot {change.verb} {target.name}: {why}")
    await _patch(source, RESOURCES[names.KIND], target.name, spec_patch(change))


async def _change_injected(source: Source, target: Target, change: Change) -> None:
    if change.suspend is None:
        raise SetupError(
            f"cannot {change.verb} {target}: an injected workload's restarts are its controller's"
        )
    owner = await suspended_type(source, target) or (await source.records(target))[0][0].type
    if owner not in HOLDERS:
        raise SetupError(f"cannot {change.verb} {target}: its kind has no field for that")
    if queue := await queue_of(source, owner, target.name):
        raise SetupError(
            f"cannot {change.verb} {target}: it is in the queue {plain(queue)}, and Kueue would undo that. "
            "Set `spec.active` of its Workload: false stops it, and true queues it"
        )
    patch, holder = spec_patch(change), HOLDERS[owner]
    await _patch(source, resource_of(owner), target.name, {holder: patch} if holder else patch)


async def _patch(source: Source, resource: Resource, name: str, spec: Json) -> None:
    path = resource.path(quote(source.namespace, safe=""), quote(name, safe=""))
    # An older CRD would drop a field that it does not know.
    await source.api.request(
        "PATCH", path, {"spec": spec}, fieldValidation="Strict", fieldManager="rallypoint"
    )


def change_command(change: Change, description: str) -> click.Command:
    @click.command(change.verb, help=description)
    @job_in_cluster
    @click.option("--wait/--no-wait", default=True, help="Whether to return only once it has taken effect.")
    @click.option("--timeout", type=options.duration, default="5m", metavar="TIME", help="How long to wait.")
    def command(
        target: Target,
        namespace: str | None,
        context: str | None,
        kubeconfig: str | None,
        wait: bool,
        timeout: float,
    ) -> None:
        make = _change_job if target.kind == DISTRIBUTED_JOB else _change_injected
        with Source(kubeconfig, context, namespace) as source:
            source.run(make(source, target, change), target)
            if wait:
                wait_for(source, target, change.ends_in, timeout)
        click.echo(f"{target} {change.done}")

    return command
