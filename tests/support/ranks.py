"""Ranks that speak the gateway's lines themselves, for tests that need many processes and no PyTorch."""

import itertools
import json
import socket

_pids = itertools.count(1)


class SpokenRank:
    """One process: a lifeline, and a connection for its request."""

    def __init__(self, hook_dir):
        self._path, pid = str(hook_dir / "gateway.sock"), next(_pids)
        self._sender = {"process": f"process-{pid}", "pid": pid}
        self._connections = []
        self._open({"op": "hello"})

    def _open(self, line):
        connection = socket.socket(socket.AF_UNIX)
        self._connections.append(connection)
        connection.connect(self._path)
        return self._say(line)

    def _say(self, line):
        self._connections[-1].sendall(json.dumps(line | self._sender).encode() + b"\n")
        return self

    def join(self, rank, world, port=29500):
        line = {"op": "join", "function": "init_process_group", "port": port, "rank": rank, "world": world}
        return self._open(line)

    def attach(self, **fields):
        return self._open({"op": "attach", "port": 29500, **fields})

    def expire(self):
        return self._say({"op": "expired"})

    def reply(self, timeout=60):
        """None if the request is still held after the timeout."""
        self._connections[-1].settimeout(timeout)
        try:
            data = self._connections[-1].recv(1 << 16)
        except (TimeoutError, BlockingIOError):
            return None
        return json.loads(data) if data else {"error": "the gateway closed the connection"}

    def die(self):
        while self._connections:
            self._connections.pop().close()
