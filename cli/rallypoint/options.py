"""Flag types and logging that several commands share."""

import contextlib
import json
import logging
import math
from collections.abc import Callable
from typing import Any, TypeVar

import click

from rallypoint_common.address import Address

F = TypeVar("F", bound=Callable[..., object])
PORT = click.IntRange(1, 65535)


def addresses(text: str) -> tuple[Address, ...]:
    parsed = tuple(Address.parse(part.strip()) for part in text.split(","))
    if len(set(parsed)) < len(parsed):
        raise ValueError(f"{text!r} names one address twice")
    return parsed


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (value := float(text)) < math.inf:
            return value
    raise ValueError(f"{text!r} is not a number of seconds above 0")


def duration(text: str) -> float:
    """Seconds, or as kubectl writes a time."""
    scale = {"s": 1, "m": 60, "h": 3600}.get(text[-1:])
    with contextlib.suppress(ValueError):
        return seconds(text[:-1]) * scale if scale else seconds(text)
    raise ValueError(f"{text!r} is not a time such as 90, 90s, 5m or 2h")


def warn(text: str) -> None:
    click.echo(f"rallypoint: {text}", err=True)


def json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise ValueError(f"{text!r} is not a JSON object")


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def metrics_options(function: F) -> F:
    host = click.option(
        "--metrics-host",
        metavar="HOST",
        help="Where the metrics port listens; :: means every address.  [default: the host of --listen]",
    )
    port = click.option(
        "--metrics-port", type=PORT, metavar="PORT", help="Serve /healthz, /readyz and /metrics."
    )
    return port(host(function))


def cluster_options(function: F) -> F:
    namespace = click.option(
        "-n", "--namespace", help="The job's namespace. By default, that of the context."
    )
    context = click.option("--context", help="The kubeconfig context to use.")
    kubeconfig = click.option(
        "--kubeconfig", help="The kubeconfig file. By default, $KUBECONFIG or ~/.kube/config."
    )
    return namespace(context(kubeconfig(function)))


def metrics_address(listen: Address, host: str | None, port: int | None) -> Address | None:
    return Address(host or listen.host, port) if port else None
