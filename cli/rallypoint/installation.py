"""The flags that describe an installation, shared by the commands that build pods."""

import functools
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import click

from rallypoint import options
from rallypoint_operator.children.installation import Installation
from rallypoint_operator.spec.defaults import Defaults, parse_defaults


def _defaults(text: str) -> Defaults:
    return parse_defaults(options.json_object(text))


def installation_options(image_required: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds the flags to a command, and passes it their values as `installation`."""
    image_default: dict[str, Any] = (
        {} if image_required else {"default": f"rallypoint:{version('rallypoint')}"}
    )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--image", required=image_required, help="The image of sidecars and shards.", **image_default
        )
        @click.option(
            "--image-pull-policy",
            type=click.Choice(["IfNotPresent", "Always", "Never"]),
            default="IfNotPresent",
            help="When nodes pull that image.",
        )
        @click.option(
            "--image-pull-secret", multiple=True, metavar="NAME", help="A pull secret for that image."
        )
        @click.option(
            "--metrics-peer",
            multiple=True,
            type=options.json_object,
            metavar="JSON",
            help="A NetworkPolicy peer that may reach the shards' metrics port.",
        )
        @click.option(
            "--scrape-annotations", is_flag=True, help="Put prometheus.io annotations on shard pods."
        )
        @click.option(
            "--openshift", is_flag=True, help="Leave fsGroup and the seccomp profile for OpenShift to assign."
        )
        @click.option(
            "--defaults",
            type=_defaults,
            default="{}",
            metavar="JSON",
            help="What shards and sidecars get where a job does not say, as in the chart's value `defaults`.",
        )
        @functools.wraps(function)
        def with_installation(**flags: Any) -> Any:
            installation = Installation(
                image=flags.pop("image"),
                pull_policy=flags.pop("image_pull_policy"),
                pull_secrets=flags.pop("image_pull_secret"),
                metrics_peers=flags.pop("metrics_peer"),
                scrape_annotations=flags.pop("scrape_annotations"),
                openshift=flags.pop("openshift"),
                defaults=flags.pop("defaults"),
            )
            return function(installation=installation, **flags)

        return with_installation

    return decorate
