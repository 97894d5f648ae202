"""Serves the watchers' socket, reports for them on the signal tree, and takes their stacks on demand."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from rallypoint_common.listeners import bind_socket
from rallypoint_contracts.frames import RankStack
from rallypoint_contracts.motion import MOTION, Inquiry
from rallypoint_contracts.stacks import JobStacks, StackGroup
from rallypoint_contracts.stalls import SILENCES
from rallypoint_contracts.watch_lines import WatchLine
from rallypoint_hook import names
from rallypoint_sidecar.watching.board import SILENT_SECONDS, RankBoard
from rallypoint_sidecar.watching.connection import WatcherConnection
from rallypoint_signals.pod import PodSignals

_ANSWER_SECONDS = 0.1
_STACK_SECONDS = SILENT_SECONDS + 1


class Watching:
    def __init__(self, signals: PodSignals) -> None:
        self._board = RankBoard(signals.pod)
        self._connections: set[WatcherConnection] = set()
        self._feed = signals.open(MOTION, lambda: self._board.read(time.monotonic()), self._obey)

    def accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            self._connections.add(WatcherConnection(listener.accept()[0], self._hear, self._lose))
        except BlockingIOError:
            pass
        except OSError:  # out of descriptors, and the listener would stay readable
            loop.remove_reader(listener)
            loop.call_later(1, self.listen, listener)

    def listen(self, listener: socket.socket) -> None:
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener, self.accept, listener)

    def close(self) -> None:
        for connection in list(self._connections):
            connection.close()

    async def stacks(self) -> list[JobStacks]:
        """One for each rank."""
        board, began = self._board, time.monotonic()
        ranks = [pair for world in board.worlds().values() for pair in world]
        for connection in self._connections:
            connection.probe.forget()
        for _, one in ranks:
            one.ask(names.LOOK, began)
        while True:
            await asyncio.sleep(_ANSWER_SECONDS)
            now = time.monotonic()
            found = [board.stack_of(one, now, may_signal=True, since=began) for _, one in ranks]
            if now - began >= _STACK_SECONDS or all(one and one.silence != "unknown" for one in found):
                break
        return [
            JobStacks(line.size, (_group(line.rank, board.node_of(one), stack),))
            for (line, one), stack in zip(ranks, found, strict=True)
        ]

    def _hear(self, connection: WatcherConnection, line: WatchLine) -> None:
        self._board.hear(connection, line, time.monotonic())

    def _lose(self, connection: WatcherConnection) -> None:
        self._connections.discard(connection)
        self._board.lose(connection)

    def _obey(self, inquiry: Inquiry) -> None:
        self._board.obey(inquiry, time.monotonic())
        if inquiry.space:  # by then the ranks have answered, and a signal has brought its stack
            asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._feed.hurry)


def _group(rank: int, node: str, stack: RankStack | None) -> StackGroup:
    stack = stack or RankStack(silence="unknown")
    frames = tuple((frame.file, frame.line, frame.function) for frame in stack.frames + stack.loader)
    return StackGroup(str(rank), (node,), frames, SILENCES.get(stack.silence, ""))


@contextlib.contextmanager
def open_watching(signals: PodSignals, hook_dir: Path) -> Iterator[Watching]:
    """After the gateway has opened, which shows that no other sidecar uses the folder."""
    watching, path = Watching(signals), hook_dir / names.WATCH_SOCKET
    with contextlib.ExitStack() as stack:
        stack.callback(watching.close)
        listener = stack.enter_context(bind_socket(path))
        stack.callback(path.unlink, missing_ok=True)
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        watching.listen(listener)
        stack.callback(asyncio.get_running_loop().remove_reader, listener)
        yield watching
