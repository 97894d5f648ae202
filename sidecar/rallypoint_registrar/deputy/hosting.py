"""A deputy's two links, in a shard's process."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from rallypoint_common.address import Address
from rallypoint_common.errors import BackendError
from rallypoint_engines.activity import Activity
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey.channels import DIRECT_CHANNEL
from rallypoint_engines.valkey.direct import DirectAccess
from rallypoint_engines.valkey.journals import LinkJournals
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_registrar.deputy.service import Deputy

log = logging.getLogger(__name__)


async def run_deputy(home: int, shard_count: int, own: Address, top: Address, settings: LinkSettings) -> None:
    activity = Activity()
    async with AsyncExitStack() as stack:

        def reach(index: int, address: Address) -> LinkJournals:
            access = DirectAccess({index: address}, shard_count, settings, activity)
            [link] = access.links
            link.subscribe(DIRECT_CHANNEL, nothing)  # so that it is not counted as a sidecar's
            stack.callback(link.close)
            stack.push_async_callback(_end, asyncio.create_task(access.run()))
            return LinkJournals(link, settings.generation)

        journals = reach(home, own)
        reach_registrar = partial(reach, 0, top) if home else lambda: journals
        try:
            await Deputy(home, shard_count, journals, reach_registrar, activity.record_unreadable).run()
        except BackendError as error:
            log.warning("the deputy of attempt %d stops: %s", settings.generation, error)


async def _end(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
