"""kopf's watches. Each handler only notes what it saw and wakes a loop.

There are no kopf change handlers, timers or daemons, so kopf writes nothing and adds no finalizer.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import kopf

from rallypoint_common.errors import SetupError
from rallypoint_operator.control.api import RESOURCES
from rallypoint_operator.control.login import Login
from rallypoint_operator.diagnosis.text import plain
from rallypoint_operator.names import Json

_WIND_DOWN_SECONDS = 2
_Task = asyncio.Task[Any]

logger = logging.getLogger(__name__)


class Watches:
    """Registers kopf handlers. A kind has one watch, so its selectors hold for all its handlers."""

    def __init__(self, login: Login, take_signals: Callable[[], None]) -> None:
        self.registry = kopf.OperatorRegistry()
        self.settings = _settings()
        self._count, self._take_signals = 0, take_signals
        _log_in_as(login, self.registry)

    def add(
        self, kind: str, notice: Callable[[Json, bool], object], labels: str = "", fields: str = ""
    ) -> None:
        """`notice(body, deleted)` runs in the event loop, and must not block."""
        resource = RESOURCES[kind]
        group, _, version = resource.api_version.rpartition("/")
        selector = group, version, resource.plural
        if labels:
            self.settings.watching.label_selectors[selector] = labels
        if fields:
            self.settings.watching.field_selectors[selector] = fields

        async def handle(event: kopf.RawEvent, **_: Any) -> None:
            notice(dict(event["object"]), event["type"] == "DELETED")

        self._count += 1
        kopf.on.event(*selector, id=f"{kind}-{self._count}", registry=self.registry)(handle)

    async def run(self, namespace: str | None) -> None:
        """Returns when a watch has ended in an error, which ends all of kopf. Raises SetupError."""

        async def spawn() -> Collection[_Task]:
            tasks = await kopf.spawn_tasks(
                registry=self.registry,
                settings=self.settings,
                standalone=True,
                clusterwide=namespace is None,
                namespaces=[namespace] if namespace else [],
            )
            # kopf has just taken SIGTERM, and would swallow one that comes while it winds down.
            self._take_signals()
            return tasks

        try:
            await _run_to_the_end(spawn)
        except Exception as error:  # kopf keeps the classes of its errors private
            cause = error.__cause__ or error
            if getattr(cause, "status", None) == 403:  # kopf has tried for a minute
                raise SetupError(f"a watch is forbidden: {plain(str(cause))}") from None
            logger.warning("the watches start again after %r", cause)


async def _run_to_the_end(spawn: Callable[[], Awaitable[Collection[_Task]]]) -> None:
    """However it ends, and whenever it is cancelled, it leaves none of kopf's tasks behind."""
    not_kopfs, running = asyncio.all_tasks(), None
    try:
        tasks = await spawn()
        running = asyncio.create_task(kopf.run_tasks(tasks, ignored=not_kopfs))
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        if running:
            running.cancel()
        raise
    finally:
        await _wind_down(not_kopfs, running)
    running.result()


async def _wind_down(not_kopfs: set[_Task], running: _Task | None) -> None:
    """A watcher can swallow a cancellation, and kopf and asyncio would each send one and wait for ever."""
    left, cancellation = asyncio.all_tasks() - not_kopfs, None
    while left:
        try:
            await asyncio.wait(left, timeout=_WIND_DOWN_SECONDS)
        except asyncio.CancelledError as error:
            cancellation = error
        left = {task for task in left if not task.done()}
        for task in asyncio.all_tasks() - not_kopfs - {running}:
            task.cancel()
    if cancellation:
        raise cancellation


class _NoDiffBase(kopf.DiffBaseStorage):
    """Saves kopf from copying every pod to compare it for change handlers, of which there are none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    # kopf takes its own end for the process's, and would send us SIGKILL ten minutes after it.
    settings.process.ultimate_exiting_timeout = None
    settings.posting.enabled = False
    settings.scanning.disabled = True  # needs no right to watch namespaces and CRDs
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 30
    settings.watching.chunk_size = 200
    # kopf holds each object's last event for this long.
    settings.queueing.idle_timeout = 0.1
    return settings


def _log_in_as(login: Login, registry: kopf.OperatorRegistry) -> None:
    """Gives kopf the credentials that our own client uses. It asks again when they are refused."""
    given, turns = None, itertools.count()

    async def credentials(**_: Any) -> kopf.ConnectionInfo:
        nonlocal given
        if given:
            await login.renew(given)
        given = login.client
        configuration = given.configuration
        header = await configuration.get_api_key_with_prefix("BearerToken") or ""
        scheme, _space, token = header.partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            scheme=scheme or None,
            token=token.strip() or None,
            # kopf gives up on credentials that equal refused ones, as they do until a token is replaced.
            priority=next(turns),
        )

    kopf.on.login(registry=registry)(credentials)
