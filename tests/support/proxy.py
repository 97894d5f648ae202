"""A TCP proxy before a real shard or relay, which can be told to misbehave."""

import contextlib
import socket
import threading
import time

from support.processes import free_port


class Proxy:
    def __init__(self, shard):
        self._target = (shard.host, shard.port)
        self._listener = socket.create_server(("127.0.0.1", free_port()))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.delay = 0
        self.refusing = False
        self.drop_reply_to = None  # bytes: the next request that holds them is applied, but its reply is lost
        self.swallow = None  # bytes: requests that hold them never arrive
        self.dropped = self.swallowed = 0
        self.arrivals = []
        self._pairs, self._silent = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.arrivals.append(time.monotonic())
                server = socket.socket()
                if self.refusing or server.connect_ex(self._target):
                    client.close()
                    server.close()
                    continue
                pair, doomed = (client, server), threading.Event()
                self._pairs.append(pair)
                for end in pair:  # before a copier can close it, which would end this loop too
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, sink in (pair, pair[::-1]):
                    arguments = (source, sink, source is client, doomed)
                    threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    def _copy(self, source, sink, towards_shard, doomed):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if source in self._silent:
                    continue
                if towards_shard:
                    time.sleep(self.delay)
                    if self.swallow and self.swallow in data:
                        self.swallowed += 1
                        continue
                    if (trigger := self.drop_reply_to) and trigger in data:
                        self.drop_reply_to = None
                        doomed.set()
                elif doomed.is_set():
                    self.dropped += 1
                    break
                sink.sendall(data)
        if source not in self._silent:
            _shut(sink)

    def fall_silent(self, for_good=False):
        """The open connections lose every byte from now on, and neither end is told, not even of a close."""
        self.refusing |= for_good
        self._silent.update(end for pair in self._pairs for end in pair)

    def pass_on_closes(self):
        """After the client's death. The copiers would do it too, but whenever their turn comes."""
        for _, server in self._pairs:
            if server not in self._silent:
                _shut(server)

    def cut(self):
        while self._pairs:
            for end in self._pairs.pop():
                _shut(end)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()
        self.cut()


def _shut(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
