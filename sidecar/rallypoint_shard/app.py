"""Puts a shard together: valkey-server, the monitor beside it, the relay and the HTTP port."""

import gc
import logging
from contextlib import AsyncExitStack

from rallypoint_common.address import Address
from rallypoint_common.errors import SetupError
from rallypoint_common.host import first_to_end, listening_socket
from rallypoint_common.web import serving_http
from rallypoint_relay.server import Relay
from rallypoint_shard.monitor import Monitor
from rallypoint_shard.valkey import ShardSettings, running_valkey

log = logging.getLogger(__name__)


async def run_shard(settings: ShardSettings, metrics: Address | None) -> None:
    """Serve until cancelled. If Valkey dies so does the shard, and whoever started it starts it again."""
    http_listener = listening_socket(metrics) if metrics else None
    relay = Relay(settings.peers, settings.password)
    async with AsyncExitStack() as stack:
        if settings.relay_port:
            relay_listener = listening_socket(Address(settings.listen.host, settings.relay_port))
            await stack.enter_async_context(relay.serving(relay_listener, settings.backlog))
        valkey = await stack.enter_async_context(running_valkey(settings))
        monitor = Monitor(settings, relay)
        if http_listener:
            documents = {"/roster": monitor.roster, "/status": monitor.status, **monitor.tree_top.documents}
            await stack.enter_async_context(
                serving_http(http_listener, monitor.unready, monitor.metrics, documents)
            )
        log.info("serving a shard on %s, with its data in %s", settings.listen, settings.folder)
        # The registrar keeps nearly all that it allocates, so frequent collections would find nothing.
        gc.freeze()
        gc.set_threshold(20_000)
        await first_to_end(monitor.run(), valkey.wait())
        raise SetupError(f"valkey-server ended unexpectedly, with status {valkey.returncode}")
