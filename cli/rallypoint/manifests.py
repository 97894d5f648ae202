"""Reads DistributedJobs from a user's file, and writes objects as kubectl would read them."""

import json
from collections.abc import Iterable

import click
import yaml

from rallypoint_operator import names
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.names import Json
from rallypoint_operator.spec.documents import UnreadableFile, read_objects

LONGEST_PROBLEM = 1000


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # kubectl reads more bare words as numbers or booleans than PyYAML does, such as 1e-4 and y.
    risky = text[:1] in set("0123456789+-.") or text.lower() in ("y", "n")
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style="'" if risky else None)


_Dumper.add_representer(str, _represent_text)


def as_yaml(objects: Iterable[object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False).removesuffix("\n")


def formatted(document: object, output: str) -> str:
    """For `-o json` and `-o yaml`."""
    return as_yaml([document]) if output == "yaml" else json.dumps(document, indent=2)


def name_of(file: str) -> str:
    return "standard input" if file == "-" else plain(file)


def jobs_in(file: str) -> list[Json]:
    """At least one, and not yet validated."""
    try:
        with click.open_file(file, "rb") as stream:
            jobs = [document for document in read_objects(stream) if _is_meant_as_job(document)]
    except (UnreadableFile, OSError) as error:
        raise click.ClickException(f"{name_of(file)}: {plain(str(error), LONGEST_PROBLEM)}") from None
    if not jobs:
        raise click.ClickException(f"{name_of(file)}: found no object of kind {names.KIND}")
    return jobs


def _is_meant_as_job(document: Json) -> bool:
    """Also true where the kind or the group is misspelt or missing, so that this is reported."""
    kind = document.get("kind", names.KIND)
    return kind == names.KIND or str(document.get("apiVersion")).startswith(names.GROUP)
