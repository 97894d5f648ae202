from pathlib import Path

import click

from rallypoint import options
from rallypoint.installation import installation_options
from rallypoint_common.address import Address
from rallypoint_common.host import run_until_signalled
from rallypoint_operator.children.installation import Installation

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--listen", required=True, type=Address.parse, metavar="HOST:PORT", help="Where to serve HTTPS."
)
@click.option("--cert-file", required=True, type=_FILE, help="The PEM certificate. A new one is picked up.")
@click.option("--key-file", required=True, type=_FILE, help="Its private key.")
@click.option(
    "--read-limits",
    is_flag=True,
    help="Fit sidecars to each namespace's ResourceQuotas and LimitRanges, read with the pod's own account.",
)
@options.metrics_options
@installation_options(image_required=True)
def command(
    listen: Address,
    cert_file: Path,
    key_file: Path,
    read_limits: bool,
    metrics_port: int | None,
    metrics_host: str | None,
    installation: Installation,
) -> None:
    """Run the admission webhook, which adds the sidecar to labelled pods.

    It serves POST /mutate, and changes only pods with the label rallypoint.dev/inject: "true".
    POST /advise allows every DistributedJob, with warnings about what is probably not meant.
    """
    from rallypoint_webhook.app import Certificate, run_webhook  # keeps `--help` quick

    options.log_to_stderr()
    metrics = options.metrics_address(listen, metrics_host, metrics_port)
    run_until_signalled(
        run_webhook(installation, listen, Certificate(cert_file, key_file), metrics, read_limits)
    )
