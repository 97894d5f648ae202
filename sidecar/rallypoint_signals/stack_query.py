"""Asks every pod for its ranks' stacks. The asker is the topic's judge, so shard 0's process sees none."""

import asyncio
import secrets
from contextlib import closing, suppress

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_contracts.signals import TreeView
from rallypoint_contracts.stacks import ANSWER_SECONDS, STACKS, JobStacks
from rallypoint_engines.interface import nothing
from rallypoint_engines.valkey.channels import DirectChannels
from rallypoint_engines.valkey.generation import read_generation
from rallypoint_engines.valkey.link import MAX_PATIENCE
from rallypoint_engines.valkey.resp import RespConnection
from rallypoint_signals.root import TreeRoot


async def query_stacks(shard: Address, password: str | None) -> JobStacks:
    """Returns once every rank is spoken for, or after a while with those that are. Raises SetupError."""
    generation, channels = await _generation(shard, password), DirectChannels(shard, password)
    request, whole, best = secrets.token_hex(8), asyncio.Event(), JobStacks()

    def judge(view: TreeView[JobStacks]) -> None:
        nonlocal best
        # Pods that answered early fall silent again while late ones are still awaited.
        if view.state and request in view.state.requests and view.state.heard >= best.heard:
            best = view.state
            if not best.unheard:
                whole.set()

    listening = asyncio.create_task(channels.run())
    with closing(TreeRoot(generation, channels)) as root, suppress(TimeoutError):
        async with asyncio.timeout(ANSWER_SECONDS):
            await channels.first_connected.wait()
            root.open(STACKS, judge).order(request)
            await whole.wait()
    listening.cancel()
    return best


async def _generation(shard: Address, password: str | None) -> int:
    try:
        async with asyncio.timeout(MAX_PATIENCE):
            connection = await RespConnection.open(shard, password, b"stacks", nothing)
            try:
                record = await read_generation(connection, f"shard {shard}")
            finally:
                connection.abort("it has answered")
    except OSError as error:
        raise SetupError(f"cannot ask shard {shard}: {error or 'it does not answer'}") from None
    if record.number is None:
        raise SetupError(f"no sidecar has reached shard {shard} yet")
    if record.index:
        raise SetupError(f"{shard} is shard {record.index}, and only shard 0 hears from every pod")
    return record.number
