"""Runs thousands of simulated ranks on one epoll, at little more than one send and one receive a request."""

import select
import socket
import struct
import time
from collections import deque

from bench.startup.workloads import LINE, Connect

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # leaves no TIME_WAIT to use up the ports
STALL_TIMEOUT = 120


def _new_socket(family):
    made = socket.socket(family)
    made.setblocking(False)
    if family == socket.AF_INET:
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    return made


class Rank:
    __slots__ = ("chunks", "missing", "script", "socket", "step")


class Driver:
    def __init__(self, count):
        self._epoll = select.epoll()
        self._ranks = [Rank() for _ in range(count)]
        self._by_descriptor = {}
        # Made beforehand, so that PyTorch's server is not kept waiting for it.
        self._unused = [_new_socket(socket.AF_INET) for _ in range(count)]
        self._sockets = list(self._unused)

    def run(self, scripts, gap=0.0):
        """Run one script for each rank. With a `gap`, requests leave that far apart, oldest first."""
        ready, clock = deque(), time.perf_counter
        for rank, script in zip(self._ranks, scripts, strict=True):
            rank.script, rank.step = script, next(script)
            ready.append(rank)
        running, next_send = len(ready), 0.0
        while running:
            while ready and (not gap or clock() >= next_send):
                rank = ready.popleft()
                next_send = gap and clock() + gap
                if self._send(rank):
                    rank.step = next(rank.script)
                    ready.appendleft(rank)
            events = self._epoll.poll(0 if ready else STALL_TIMEOUT, 256)
            if not events and not ready:
                raise TimeoutError(f"{running} ranks got no answer")
            for descriptor, event in events:
                rank = self._by_descriptor[descriptor]
                if event & select.EPOLLOUT:  # a connection that had found the listen queue full
                    self._epoll.modify(descriptor, select.EPOLLIN)
                    ready.append(rank)
                elif reply := self._receive(rank):
                    try:
                        rank.step = rank.script.send(reply)
                        ready.append(rank)
                    except StopIteration:
                        running -= 1

    def _send(self, rank):
        """Whether the step is over, since it has no reply."""
        if type(rank.step) is Connect:
            self._connect(rank, rank.step.address)
            return True
        request, rank.missing = rank.step
        rank.chunks = []
        try:
            sent = rank.socket.send(request)
        except BlockingIOError:
            self._epoll.modify(rank.socket, select.EPOLLOUT)
            return False
        assert sent == len(request)
        return not rank.missing

    def _connect(self, rank, address):
        if isinstance(address, tuple):
            rank.socket = self._unused.pop()
            rank.socket.connect_ex(address)
        else:
            rank.socket = _new_socket(socket.AF_UNIX)
            self._sockets.append(rank.socket)
            rank.socket.connect(address)
        self._by_descriptor[rank.socket.fileno()] = rank
        self._epoll.register(rank.socket, select.EPOLLIN)

    def _receive(self, rank):
        missing = rank.missing
        data = rank.socket.recv(4096 if missing == LINE else missing)
        if len(data) == missing and not rank.chunks:
            return data
        if not data:
            raise ConnectionError("the server closed a rank's connection")
        rank.chunks.append(data)
        if missing == LINE:
            return b"".join(rank.chunks) if data.endswith(b"\n") else None
        rank.missing -= len(data)
        return None if rank.missing else b"".join(rank.chunks)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self, goodbye=b""):
        """`goodbye` is each rank's last line to its gateway."""
        for open_socket in self._sockets:
            if goodbye and open_socket.family == socket.AF_UNIX:
                open_socket.send(goodbye)
            open_socket.close()
        self._epoll.close()
