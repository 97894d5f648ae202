"""Finds the subcommand, imports only that one, and turns its errors into one line on stderr."""

import errno
import importlib
import pkgutil
import sys

import click

from rallypoint import commands, options, streams
from rallypoint_common.errors import SetupError


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="rallypoint")
@options.cluster_options
def rallypoint(**flags: str | None) -> None:
    """A rendezvous service for PyTorch jobs that scales and says who is missing."""
    # As with kubectl, these may also come before the command.
    context, given = click.get_current_context(), {flag: value for flag, value in flags.items() if value}
    context.default_map = {context.invoked_subcommand or "": given}


def main() -> None:
    streams.prepare()
    try:
        sys.exit(rallypoint.main(prog_name="rallypoint", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        click.echo(f"rallypoint: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except SetupError as error:
        sys.exit(f"rallypoint: {error}")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(f"rallypoint: {error}")
    except click.Abort:
        sys.exit(130)
