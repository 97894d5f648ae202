"""Flag types and logging that several commands share."""

import logging
import math

import click

from rallypoint_sidecar.address import Address

PORT = click.IntRange(1, 65535)


def address(text: str) -> Address:
    return Address.parse(text)


def addresses(text: str) -> tuple[Address, ...]:
    parsed = tuple(Address.parse(part.strip()) for part in text.split(","))
    if len(set(parsed)) < len(parsed):
        raise ValueError(f"{text!r} names one address twice")
    return parsed


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise ValueError(f"{text!r} is not a number of seconds above 0")
    return value


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
