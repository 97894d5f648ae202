import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def command(shell: str) -> None:
    """Print the script that makes a shell complete commands, flags and job names.

    For example: source <(rallypoint completion bash)
    """
    root = click.get_current_context().find_root().command
    click.echo(_SHELLS[shell](root, {}, "rallypoint", "_RALLYPOINT_COMPLETE").source())
