"""Prints the logs of a job's workers, once or for as long as the job lasts."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import click

from rallypoint import options
from rallypoint.jobs.waiting import OUTAGE_SECONDS
from rallypoint.logs.failed import printable
from rallypoint.logs.pods import WorkerPods
from rallypoint.logs.seats import LineLabeller, LogFilter, LoggedPod, followed
from rallypoint.logs.streaming import streamed_lines
from rallypoint.status.source import Source, Target
from rallypoint_common.errors import SetupError
from rallypoint_operator.control.api import REQUEST_ERRORS, RESOURCES, ApiError
from rallypoint_operator.diagnosis.text import epoch, plain, timestamp
from rallypoint_operator.worker_env import node_name

# Above this many pods, each shows only its last lines unless told otherwise.
FEW_PODS = 16
SHORT_TAIL = 10
_AT_ONCE = 16
# A failed job's other workers are still being stopped, and may have last words.
_LAST_WORDS_SECONDS = 10


@dataclass(frozen=True)
class LogRequest:
    wanted: LogFilter
    tail: int | None
    container: str | None
    timestamps: bool
    max_followed: int


@dataclass
class _Cursor:
    """How far one container's log has been read."""

    pod: LoggedPod
    container: str
    labeller: LineLabeller
    tail: int | None
    read_until: float = 0


class LogPrinter:
    def __init__(self, source: Source, target: Target, request: LogRequest) -> None:
        self._source, self._target, self._request = source, target, request
        self._pods = WorkerPods(source, target)
        self._readers: dict[str, list[asyncio.Task[None]]] = {}
        self._trackers: list[asyncio.Task[None]] = []
        self._told: set[str] = set()

    async def print_once(self) -> int:
        """The exit code. One node that does not answer keeps no other's lines back."""
        pods = await self._begin()
        if not (pods := [pod for pod in pods if pod.started]):
            phase = self._pods.seating.status.get("phase", "not started")
            raise SetupError(
                f"no such pod of {plain(self._target.name)} has started ({phase}). -f waits for one"
            )
        tail = self._tail(len(pods))
        cursors = [cursor for pod in pods for cursor in self._cursors(pod, tail)]
        if tail is None:  # whole logs may be larger than our memory
            return int(not all([await self._read(cursor, click.echo) for cursor in cursors]))
        whole = True
        for start in range(0, len(cursors), _AT_ONCE):
            batch: list[tuple[_Cursor, list[str]]] = [(one, []) for one in cursors[start : start + _AT_ONCE]]
            whole &= all(await asyncio.gather(*(self._read(one, lines.append) for one, lines in batch)))
            click.echo("".join(f"{line}\n" for _, lines in batch for line in lines), nl=False)
        return int(not whole)

    async def follow(self) -> int:
        try:
            return await self._follow()
        finally:
            tasks = [*self._trackers, *self._all_readers()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _follow(self) -> int:
        pods = await self._begin()
        tail, old = self._tail(len(pods)), {pod.uid for pod in self._pods.by_uid.values() if pod.started}
        watch, polls = asyncio.create_task(self._pods.watch()), asyncio.create_task(self._poll())
        self._trackers = [watch, polls]
        while not polls.done():
            self._pods.changed.clear()
            self._adjust_readers(lambda pod: tail if pod.uid in old else None)
            for task in (watch, *self._all_readers()):
                if task.done() and not task.cancelled():
                    task.result()
            await asyncio.sleep(0.1)
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._pods.changed.wait()
        polls.result()
        await self._pods.read_pods()
        self._adjust_readers(lambda pod: tail if pod.uid in old else None)
        await self._drain()
        return 0

    async def _drain(self) -> None:
        deadline = time.monotonic() + _LAST_WORDS_SECONDS
        for uid, readers in self._readers.items():
            pod = self._pods.by_uid.get(uid)
            await asyncio.wait(
                readers, timeout=None if pod and pod.ended else max(deadline - time.monotonic(), 0)
            )
        await asyncio.gather(*(one for one in self._all_readers() if one.done() and not one.cancelled()))

    async def _begin(self) -> list[LoggedPod]:
        await self._pods.read_job()
        seating, wanted = self._pods.seating, self._request.wanted
        if wanted.ranks and not seating.ranks_are_as_declared:
            raise SetupError(
                "the spec does not say which pod has which rank: use --node, as in --node worker-0"
            )
        if beyond := [rank for rank in wanted.ranks if seating.seat_of_rank(rank) is None]:
            raise SetupError(f"{plain(self._target.name)} has no rank {beyond[0]}")
        if seating.roles and (unknown := set(wanted.nodes) - {node_name(*seat) for seat in seating.seats()}):
            raise SetupError(
                f"there is no node {plain(min(unknown))}: the first is {seating.roles[0].name}-0"
            )
        await self._pods.read_pods()
        return self._wanted_pods()

    def _wanted_pods(self) -> list[LoggedPod]:
        seating = self._pods.seating
        pods = [pod for pod in self._pods.by_uid.values() if self._request.wanted.may_be_in(pod, seating)]
        return sorted(
            pods, key=lambda pod: (pod.attempt, seating.order(seating.present_seat(pod) or pod.slot))
        )

    def _tail(self, pods: int) -> int | None:
        if (tail := self._request.tail) is not None:
            return tail if tail >= 0 else None
        if pods <= FEW_PODS:
            return None
        self._tell(
            f"showing the last {SHORT_TAIL} lines of each of {pods} pods. Use --rank or --tail for more"
        )
        return SHORT_TAIL

    async def _poll(self) -> None:
        """Until the job has finished."""
        answered_at = time.monotonic()
        while not self._pods.finished:
            await asyncio.sleep(1)
            try:
                await self._pods.read_job()
                answered_at = time.monotonic()
            except REQUEST_ERRORS as error:
                refused = isinstance(error, ApiError) and error.code in (401, 403, 404)
                if refused or time.monotonic() - answered_at > OUTAGE_SECONDS:
                    raise

    def _adjust_readers(self, tail_of: Callable[[LoggedPod], int | None]) -> None:
        wanted, limit = self._wanted_pods(), self._request.max_followed
        chosen = followed(wanted, self._pods.seating, limit)
        if len(chosen) < len(wanted):
            self._tell(
                f"following only {limit} pods, the first and the last. Choose others with --rank or --node"
            )
            for uid in {pod.uid for pod in wanted} - {pod.uid for pod in chosen}:
                for reader in self._readers.pop(uid, ()):
                    reader.cancel()
        for pod in chosen:
            if pod.started and pod.uid not in self._readers:
                if pod.attempt:
                    self._tell(f"the pods of attempt {pod.attempt} have started")
                cursors = self._cursors(pod, tail_of(pod))
                self._readers[pod.uid] = [asyncio.create_task(self._keep_reading(one)) for one in cursors]

    def _all_readers(self) -> list[asyncio.Task[None]]:
        return [reader for readers in self._readers.values() for reader in readers]

    def _cursors(self, pod: LoggedPod, tail: int | None) -> list[_Cursor]:
        request, seating = self._request, self._pods.seating
        return [
            _Cursor(pod, container, LineLabeller(pod, seating, request.wanted, tail is None), tail)
            for container in ([request.container] if request.container else pod.containers)
        ]

    async def _keep_reading(self, cursor: _Cursor) -> None:
        """A stream also ends when its container restarts, or when a proxy finds it idle."""
        while pod := self._pods.by_uid.get(cursor.pod.uid):
            whole = await self._read(cursor, click.echo, follow="true")
            if pod.ended and (whole or self._pods.finished):
                return
            await asyncio.sleep(1 if whole else 5)

    async def _read(self, cursor: _Cursor, write: Callable[[str], None], **query: str) -> bool:
        """False if the log could not be read to its end."""
        try:
            async for line in self._lines(cursor, query):
                write(line)
        except REQUEST_ERRORS as error:
            code = error.code if isinstance(error, ApiError) else None
            if code == 403 or "is not valid for pod" in str(error):
                raise
            if code not in (400, 404):  # the container is yet to start, or the pod has just gone
                self._tell(f"cannot read pod {cursor.pod.name}: {plain(str(error) or 'timed out')}")
                return False
        return True

    async def _lines(self, cursor: _Cursor, query: dict[str, str]) -> AsyncIterator[str]:
        if seen := cursor.read_until:
            query = query | {"sinceTime": timestamp(seen - 1)}
        elif cursor.tail is not None:
            query = query | {"tailLines": str(cursor.tail)}
        path = RESOURCES["Pod"].path(quote(self._source.namespace, safe=""), cursor.pod.name) + "/log"
        login = self._source.login
        async for line in streamed_lines(login, path, container=cursor.container, timestamps="true", **query):
            stamp, _, text = line.partition(" ")
            try:
                written_at = epoch(stamp)
            except ValueError:  # the kubelet's own words, as when the container has been removed
                continue
            cursor.read_until = max(cursor.read_until, written_at)
            by_rank = self._pods.seating.ranks_are_as_declared
            if written_at > seen and (label := cursor.labeller.label(text, written_at, by_rank)):
                prefix = f"[{label}] {stamp} " if self._request.timestamps else f"[{label}] "
                yield prefix + printable(text.removesuffix("\r")).replace("\n", f"\n{prefix}")

    def _tell(self, news: str) -> None:
        if news not in self._told:
            self._told.add(news)
            options.warn(news)
