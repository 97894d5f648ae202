"""What the sidecar and the shard both ask of the operating system."""

import asyncio
import resource
import signal
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

import uvloop

from rallypoint_common.listeners import EVERY_ADDRESS as EVERY_ADDRESS
from rallypoint_common.listeners import listening_socket as listening_socket

T = TypeVar("T")
PASSWORD_VARIABLE = "RALLYPOINT_PASSWORD"
_MAX_DESCRIPTORS = 200_000


def raise_descriptor_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MAX_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return wanted


async def first_to_end(*duties: Awaitable[T]) -> T:
    """Its result or its error, once the others have been cancelled and have cleaned up."""
    tasks = [asyncio.ensure_future(duty) for duty in duties]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in ended).result()


def run_until_signalled(main: Coroutine[Any, Any, T]) -> T | None:
    """SIGTERM or SIGINT cancels `main`, which then cleans up. A second signal cuts that short."""

    async def supervise() -> T | None:
        task = asyncio.create_task(main)
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, task.cancel)
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return uvloop.run(supervise())
