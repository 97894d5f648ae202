"""Puts a sidecar together: an engine, the store's port, the hook's gateway and the HTTP port."""

import asyncio
import gc
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rallypoint_common.address import Address
from rallypoint_common.host import first_to_end, listening_socket, raise_descriptor_limit
from rallypoint_common.web import serving_http
from rallypoint_engines.activity import Activity
from rallypoint_engines.channels import Channels, MemoryChannels
from rallypoint_engines.interface import Engine
from rallypoint_engines.memory import MemoryEngine
from rallypoint_engines.valkey.engine import ShardedEngine
from rallypoint_engines.valkey.homes import home_of
from rallypoint_engines.valkey.link import LinkSettings
from rallypoint_sidecar.detour import RelaysUnusable, await_relay
from rallypoint_sidecar.following import Succession
from rallypoint_sidecar.gateway.head_start import HeadStart
from rallypoint_sidecar.gateway.service import Gateway, open_gateway
from rallypoint_sidecar.gateway.witness import witnessing
from rallypoint_sidecar.tcpstore.server import DEFAULT_SPACE, StoreServer
from rallypoint_sidecar.watching.service import open_watching
from rallypoint_signals.pod import PodSignals
from rallypoint_signals.stack_feed import StackFeed

if TYPE_CHECKING:
    from prometheus_client.core import Metric

log = logging.getLogger(__name__)
Companion = Callable[[Engine, Sequence[Channels]], Awaitable[None]]


@dataclass(frozen=True)
class SidecarSettings:
    listen: Address
    shards: tuple[Address, ...]
    links: LinkSettings
    metrics: Address | None
    hook_dir: Path | None
    node: str | None
    follow_attempts: bool = False
    relays: tuple[Address, ...] = ()  # one for each shard, in the same order
    pods_per_relay: int = 1

    @property
    def relayed(self) -> bool:
        return bool(self.relays)

    @property
    def home(self) -> int:
        return home_of(self.node or socket.gethostname(), len(self.shards) or 1, self.pods_per_relay)


async def run_sidecar(
    settings: SidecarSettings,
    companion: Companion | None = None,
    opened: HeadStart | None = None,
) -> int | None:
    """Serve until cancelled or, with `follow_attempts`, until it can return the next generation.

    A `companion` runs beside the sidecar, which ends with it.
    """
    raise_descriptor_limit()
    with opened.store if opened else listening_socket(settings.listen) as listener:
        try:
            return await _serve(settings, listener, companion, opened.gateway if opened else None)
        except RelaysUnusable as problem:
            log.warning("%s. The shards themselves can be reached, so this sidecar links to each", problem)
            return await _serve(replace(settings, relays=()), listener, companion)


async def _listen_once_relayed(
    settings: SidecarSettings, engine: ShardedEngine, server: StoreServer, listener: socket.socket
) -> None:
    """Until then clients wait in the listen queue, where they outlast a change to direct links."""
    await await_relay(engine, settings.shards, settings.links.patience)
    await server.listen(listener, DEFAULT_SPACE)
    await asyncio.Future()


async def _serve(
    settings: SidecarSettings,
    listener: socket.socket,
    companion: Companion | None,
    for_hooks: socket.socket | None = None,
) -> int | None:
    http_listener = listening_socket(settings.metrics) if settings.metrics else None
    activity = Activity()
    engine: Engine = (
        ShardedEngine(settings.shards, settings.links, activity, home=settings.home, relays=settings.relays)
        if settings.shards
        else MemoryEngine()
    )
    server = StoreServer(engine, activity)
    documents: dict[str, Callable[[], object]] = {}
    async with AsyncExitStack() as stack:
        stack.push_async_callback(engine.close)
        if not settings.relayed:
            await server.listen(listener, DEFAULT_SPACE)
        duties: list[Awaitable[int | None]] = [asyncio.Future()]
        channels = engine.channels if isinstance(engine, ShardedEngine) else [MemoryChannels()]
        gateway = None
        if settings.hook_dir:
            gateway = await stack.enter_async_context(
                open_gateway(
                    engine,
                    server,
                    settings.hook_dir,
                    settings.node,
                    settings.links.outage_timeout,
                    settings.home if settings.relayed else None,
                    opened=for_hooks,
                )
            )
            signals = PodSignals(gateway.node, settings.links.generation, channels, settings.home)
            stack.callback(signals.close)
            StackFeed(signals, stack.enter_context(open_watching(signals, settings.hook_dir)).stacks)
            if settings.shards:
                attempt = settings.links.generation
                stack.enter_context(witnessing(gateway.partings, channels[0], attempt, settings.hook_dir))
            else:
                # Only here, since a pod's workers wait for its sidecar's imports.
                from rallypoint_registrar.service import RegistrarService
                from rallypoint_signals.hosting import TreeTop

                registrar = RegistrarService(engine, settings.links.generation, activity)
                documents["/roster"] = registrar.roster
                duties.append(asyncio.create_task(registrar.run()))
                top = TreeTop(settings.hook_dir)
                documents |= top.documents
                judging = top.run(channels[0], engine, settings.links.generation, registrar.roster)
                duties.append(asyncio.create_task(judging))
        if settings.follow_attempts and isinstance(engine, ShardedEngine):
            succession = Succession(engine, server, settings.links.generation)
            duties.append(asyncio.create_task(succession.next_generation()))
            if gateway:
                gateway.postponed = succession.pending
        stack.push_async_callback(server.drain)
        where = f"{len(settings.shards)} shard(s)" if settings.shards else "memory"
        log.info("serving the TCPStore protocol on %s, from %s", settings.listen, where)
        if http_listener:
            await _serve_http(
                stack, http_listener, engine, gateway, activity, len(settings.shards), documents
            )
        # What start-up allocated stays for good, so the collector need not walk it again.
        gc.freeze()
        if isinstance(engine, ShardedEngine):
            duties.append(engine.run())
            if settings.relayed:
                duties.append(_listen_once_relayed(settings, engine, server, listener))
        return await first_to_end(*duties, *([companion(engine, channels)] if companion else []))


async def _serve_http(
    stack: AsyncExitStack,
    listener: socket.socket,
    engine: Engine,
    gateway: Gateway | None,
    activity: Activity,
    shards: int,
    documents: dict[str, Callable[[], object]],
) -> None:
    async def unready() -> str | None:
        # Ranks train on without the store, and Kueue evicts a workload whose pods are not ready.
        return engine.unready if gateway and gateway.tickets.held else engine.hindrance

    async def metrics() -> "Iterable[Metric]":
        from rallypoint_sidecar.metrics import sidecar_metrics

        return sidecar_metrics(activity, shards)

    await stack.enter_async_context(serving_http(listener, unready, metrics, documents))
