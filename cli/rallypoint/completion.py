"""Completes commands, flags and job names, for shells and for kubectl."""

import sys

import click
from click.shell_completion import ShellComplete

from rallypoint.main import rallypoint

VARIABLE = "_RALLYPOINT_COMPLETE"
_FILES_TOO, _NO_FILES = ":0", ":4"


def for_kubectl() -> None:
    """kubectl runs kubectl_complete-rallypoint with the words so far, and reads a directive last."""
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(rallypoint, {}, "rallypoint", VARIABLE).get_completions(words, incomplete)
    offered = [item.value for item in items if item.type == "plain"]
    click.echo("\n".join([*offered, _NO_FILES if len(offered) == len(items) else _FILES_TOO]))
