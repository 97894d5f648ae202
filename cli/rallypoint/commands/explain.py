import gzip
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from io import BufferedIOBase, BufferedReader
from pathlib import Path

import click

from rallypoint.explain.report import as_text
from rallypoint.explain.scan import scan_all
from rallypoint.explain.verdict import judge

_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")


@click.command("explain")
@click.argument("log", type=click.Path(exists=True, allow_dash=True, path_type=Path), nargs=-1)
def command(log: Sequence[Path]) -> None:
    """Find the first cause in a PyTorch job's logs.

    Each LOG is a file, which may be gzipped and may hold the output of many ranks, or a folder of them.
    Without LOG, reads standard input.
    """
    if not log and sys.stdin.isatty():
        raise click.UsageError("name a log file, or pipe a log in")
    try:
        files = [file for path in log or [Path("-")] for file in _files_at(path)]
        sightings = scan_all(_opened(files))
    except (OSError, EOFError, zlib.error) as error:
        raise click.ClickException(f"cannot read the log: {error}") from error
    width = max(60, shutil.get_terminal_size().columns) if sys.stdout.isatty() else None
    click.echo(as_text(judge(sightings), width))


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := sorted(file for file in path.rglob("*") if file.is_file())):
        raise click.ClickException(f"there is no file in {path}")
    return files


def _opened(files: Sequence[Path]) -> Iterator[tuple[str, BufferedIOBase]]:
    """One at a time: a large job has more logs than a process may open."""
    for file in files:
        name = str(file) if len(files) > 1 else ""
        with click.open_file(file, "rb") as opened:
            log = BufferedReader(opened)  # type: ignore[type-var]
            start = log.peek(8)
            if start.startswith(_OTHER_ARCHIVES):
                raise click.ClickException(f"{name or 'this'} is an archive, not a log: unpack it first")
            yield name, gzip.GzipFile(fileobj=log) if start.startswith(_GZIP) else log
