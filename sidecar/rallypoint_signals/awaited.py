"""Tells the registrar whom the ranks wait for, so that the roster can name that rank if they time out."""

import asyncio
import time
from collections.abc import Callable
from pathlib import PurePosixPath

from rallypoint_contracts import journal
from rallypoint_contracts.endings import MAX_NAME, ProcessEnd
from rallypoint_contracts.stalls import Culprit, ProgressReport
from rallypoint_engines.interface import Engine

_PERIOD = 0.5


async def record_awaited(report: Callable[[], ProgressReport], engine: Engine) -> None:
    """Two entries for each stall: one as it is reported, and one when it is over."""
    standing: ProcessEnd | None = None
    while True:
        await asyncio.sleep(_PERIOD)
        culprit = stall.culprit if (stall := report().stall) else None
        if (culprit and culprit.rank) == (standing and standing["rank"]):
            continue
        news: list[ProcessEnd] = [{**standing, "until": time.time()}] if standing else []
        if standing := _awaited(culprit) if culprit else None:
            news.append(standing)
        engine.append(journal.EVENTS, journal.encode_entry(journal.REGISTRAR, [journal.Parted(news)]))


def _awaited(culprit: Culprit) -> ProcessEnd:
    awaited = ProcessEnd(node=culprit.node, rank=culprit.rank, at=time.time(), how="awaited", watched=True)
    if at := culprit.loader or culprit.at:
        awaited["place"] = f"{PurePosixPath(at.file).name}:{at.line}"[-MAX_NAME:]
    return awaited
