import gzip
import shutil
import sys
import zlib
from io import BufferedReader

import click

from rallypoint.explain.report import as_text
from rallypoint.explain.scan import scan
from rallypoint.explain.verdict import judge

_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")


@click.command("explain")
@click.argument("log", type=click.File("rb"), default="-")
def command(log: BufferedReader) -> None:
    """Find the first cause in a PyTorch job's log.

    LOG may be gzipped, and may hold the output of many ranks. Without LOG, reads standard input.
    """
    if log.isatty():
        raise click.UsageError("name a log file, or pipe a log in")
    try:
        log = BufferedReader(log)
        start = log.peek(8)
        if start.startswith(_OTHER_ARCHIVES):
            raise click.ClickException("this is an archive, not a log: unpack it first")
        sightings = scan(gzip.GzipFile(fileobj=log) if start.startswith(_GZIP) else log)
    except (OSError, EOFError, zlib.error) as error:
        raise click.ClickException(f"cannot read the log: {error}") from error
    width = max(60, shutil.get_terminal_size().columns) if sys.stdout.isatty() else None
    click.echo(as_text(judge(sightings), width))
