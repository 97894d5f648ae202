"""The sharded engine: one link per shard, shared by every key space and journal."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from rallypoint_common.address import Address
from rallypoint_engines.activity import Activity
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.cache import WriteOnceCache
from rallypoint_engines.valkey.channels import LinkChannels
from rallypoint_engines.valkey.direct import DirectAccess
from rallypoint_engines.valkey.journals import Follower, LinkJournals
from rallypoint_engines.valkey.link import Link, LinkSettings
from rallypoint_engines.valkey.relay_access import RelayAccess
from rallypoint_engines.valkey.space import ShardedSpace
from rallypoint_engines.valkey.usage import ShardUsage

_CLOSE_TIMEOUT = 5.0


class ShardedEngine:
    def __init__(
        self,
        shards: Sequence[Address],
        settings: LinkSettings,
        activity: Activity,
        shard_count: int | None = None,
        home: int = 0,
        relays: Sequence[Address] = (),
    ) -> None:
        """The registrar needs journals alone, so it names only shard 0, and gives the true `shard_count`."""
        self.home = home
        self._generation = settings.generation
        self._cache = WriteOnceCache()
        self._access = (
            RelayAccess(shards, relays, home, settings, activity)
            if relays
            else DirectAccess(dict(enumerate(shards)), shard_count or len(shards), settings, activity)
        )
        self._links: Sequence[Link] = self._access.links
        self.heard = asyncio.Event()  # from any shard
        for link in self._links:
            link.on_stale, link.on_heard = self._cache.clear, self.heard.set
        self._pipelines = [link.pipeline for link in self._links]
        self.channels = [LinkChannels(link) for link in self._links]
        self.journals = [LinkJournals(link, settings.generation) for link in self._links]
        self._spaces: WeakValueDictionary[str, ShardedSpace] = WeakValueDictionary()
        self._task = asyncio.create_task(self._access.run())

    @property
    def unready(self) -> str | None:
        problems = [link.problem for link in self._links if link.problem]
        return "; ".join(problems[:3]) or None

    @property
    def hindrance(self) -> str | None:
        problems = [link.hindrance for link in self._links if link.hindrance]
        return "; ".join(problems[:3]) or None

    @property
    def obsolete(self) -> bool:
        return any(link.obsolete for link in self._links)

    async def run(self) -> None:
        """The links run by themselves. This waits until one cannot go on, and raises its error."""
        await asyncio.shield(self._task)

    def claim(self, in_use: bool, waiting: bool) -> None:
        """Show every shard what `usage` counts, for as long as this sidecar's links last."""
        self._access.claim(in_use, waiting)

    async def usage(self) -> list[ShardUsage] | None:
        """None unless every shard answers."""
        return await self._access.usage()

    def space(self, name: str) -> ShardedSpace:
        space = self._spaces.get(name)
        if space is None:
            prefix = layout.space_prefix(self._generation, name)
            space = self._spaces[name] = ShardedSpace(prefix, self._pipelines, self._cache)
        return space

    def drop_space(self, name: str) -> None:
        self._spaces.pop(name, None)
        for pipeline in self._pipelines:
            pipeline.post(b"drop", layout.space_prefix(self._generation, name), b"", b"")

    def append(self, journal: str, entry: bytes) -> None:
        self.journals[0].append(journal, entry)

    def follow(self, journal: str) -> Follower:
        return self.journals[0].follow(journal)

    async def followed(self, journals: Sequence[str]) -> Sequence[str]:
        return await self.journals[0].followed(journals)

    def forsake(self) -> None:
        """No link comes up after this."""
        for link in self._links:
            link.close()

    async def close(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT):
                    while any(pipeline.busy for pipeline in self._pipelines):
                        await asyncio.sleep(0.005)
        finally:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
            self.forsake()
