import asyncio
import re

import click

from rallypoint import options
from rallypoint.installation import installation_options
from rallypoint_common.address import Address
from rallypoint_operator.children.installation import Installation


def _lease(text: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([-a-z0-9]+)/([-a-z0-9.]+)", text)):
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return found[1], found[2]


@click.command()
@click.option("--namespace", "-n", help="Serve only this namespace.")
@click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False),
    help="For running outside a pod. Its token file or exec plug-in is asked again when the token expires. "
    "The shards' pod addresses must be reachable from there.",
)
@click.option("--metrics-host", default="127.0.0.1", help="Where to serve HTTP; :: is every address.")
@click.option(
    "--metrics-port", type=options.PORT, default=8080, help="Serves /metrics, /healthz and /readyz."
)
@click.option("--injection", is_flag=True, help="Also provide stores for the pods that the webhook injects.")
@click.option(
    "--lease",
    type=_lease,
    metavar="NAMESPACE/NAME",
    help="Act only while holding this Lease, so that several operators can run.",
)
@installation_options(image_required=True)
def command(
    namespace: str | None,
    kubeconfig: str | None,
    metrics_host: str,
    metrics_port: int,
    injection: bool,
    lease: tuple[str, str] | None,
    installation: Installation,
) -> None:
    """Run the operator, which turns DistributedJobs into shards and workers.

    Without --lease, run only one at a time.
    """
    from rallypoint_operator.control.app import run_operator  # keeps kopf out of `rallypoint --help`

    options.log_to_stderr()
    metrics = Address(metrics_host, metrics_port)
    asyncio.run(run_operator(installation, namespace, kubeconfig, metrics, injection, lease))
