"""One job's life, played on real sidecars and shards of any release. It causes every event and verdict.

The recordings in released/ were made from it, so a change here must leave what it does as it is.
"""

import contextlib
import json
import socket
import tempfile
from pathlib import Path

from support import wire
from support.processes import http_get, wait_until

PORT = 29500
LONG_VALUE = bytes(range(256)) * 80


def document(service, path):
    status, body = http_get(service.metrics_port, path)
    return json.loads(body) if status == 200 else None


class Line:
    """A connection to a gateway."""

    def __init__(self, hook_dir):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(60)
        self._socket.connect(str(hook_dir / "gateway.sock"))
        self._replies = self._socket.makefile()

    def send(self, text):
        self._socket.sendall(f"{text}\n".encode())

    def reply(self):
        return json.loads(self._replies.readline())

    def close(self):
        self._replies.close()
        self._socket.close()


class Client:
    """A process that says what the released hook would, and then uses the store that it is granted."""

    def __init__(self, sidecar, pid):
        self._line, self.store = Line(sidecar.hook_dir), None
        self._sender = {"process": f"process-{pid}", "family": f"process-{pid}", "pid": pid, "node": ""}

    def say(self, op, **fields):
        self._line.send(json.dumps({"op": op, **fields, **self._sender}))
        return self

    def granted(self):
        grant = self._line.reply()
        assert "error" not in grant, grant
        self.space, self.store = grant["space"], wire.Wire(grant["port"])
        return self

    def refused(self):
        return self._line.reply()["error"]

    def close(self):
        if self.store:
            self.store.close()
        self._line.close()


def write_keys(store):
    """Of every stored kind, under enough names to reach two shards."""
    for name in b"a", b"d":
        store.set(name + b"/short", b"\xff\0value")
        store.set(name + b"/long", LONG_VALUE)
        store.send(wire.APPEND, name + b"/appended", b"one").send(wire.APPEND, name + b"/appended", b"two")
        store.send(wire.QUEUE_PUSH, name + b"/queue", b"first")
        store.send(wire.QUEUE_PUSH, name + b"/queue", LONG_VALUE)
        assert store.add(name + b"/counter", 41) == 41
        store.set(name + b"/deleted", b"gone")
        assert store.delete(name + b"/deleted") == 1


def check_keys(store):
    """Uses up the queues."""
    for name in b"a", b"d":
        assert store.get(name + b"/short") == b"\xff\0value"
        assert store.get(name + b"/long") == LONG_VALUE
        assert store.get(name + b"/appended") == b"onetwo"
        assert [store.pop(name + b"/queue") for _ in range(3)] == [b"first", LONG_VALUE, None]
        assert store.add(name + b"/counter", 1) == 42
        assert not store.check(name + b"/deleted")


class Story(contextlib.ExitStack):
    """Two nodes of two ranks. `options` go to Services.sidecar: one for even sidecars, one for odd ones."""

    def __init__(self, services, shards, options=({}, {})):
        super().__init__()
        self._services, self._shards, self._options = services, shards, options
        # Not pytest's folder: the path of a Unix socket must be short.
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="story-")))
        self.sidecars, self._ranks = [], {}

    def states(self):
        """Plays on, and stops to yield the name of each state that the roster has reached."""
        for act in self._launch, self._gather, self._train, self._die, self._replace_a_sidecar:
            yield from act()

    def _launch(self):
        for index in range(2):
            self._start_sidecar(f"worker-{index}")
            self._until(lambda roster, count=index + 1: roster["sidecars"]["nodes"]["count"] == count)
        yield "linked"
        for index, state in enumerate(["launching", "launched"]):
            launcher = self._client(index, 10 + index).say("fact", kind="hook")
            launcher.say("attach", port=PORT, host=index == 0, launchers=2, node_rank=index)
            self._space = launcher.granted().space
            self._until(lambda roster, count=index + 1: roster["hooks"]["nodes"]["count"] == count)
            yield state

    def _gather(self):
        for rank in range(3):
            self._hold(rank)
        yield "pending"
        self._ranks[2].say(
            "fact", kind="unknown_interface", detail="GLOO_SOCKET_IFNAME=ib0 names no interface"
        )
        self._until(lambda roster: roster["findings"])
        yield "findings"
        self._ranks[2].say("expired")
        refusal = self._ranks[2].refused()
        assert "waiting for rank 3" in refusal, refusal
        self._until(lambda roster: roster["errors"])
        yield "timeout"
        self._hold(2)
        for pid, (rank, world) in enumerate([(1, 4), (3, 8), (4, 4)], 200):
            assert self._join(1, pid, rank, world).refused()
        self._until(lambda roster: len(roster["errors"]) == 4)
        yield "errors"

    def _train(self):
        self._ranks[3] = self._join(1, 103, 3)
        stores = [self._ranks[rank].granted().store for rank in range(4)]
        write_keys(stores[0])
        assert [store.add(b"count", 1) for store in stores] == [1, 2, 3, 4]
        self._until(lambda roster: roster["first_sealed_at"])
        yield "sealed"
        stores[0].park(b"checkpoint")
        self._until(lambda roster: roster["waits"])
        yield "waits"
        check_keys(stores[3])
        stores[3].set(b"checkpoint", b"saved")
        assert (stores[0].byte(), stores[0].get(b"checkpoint")) == (0, b"saved")
        self._until(lambda roster: not roster["waits"])

    def _die(self):
        last_words = {2: "ValueError: the loss is nan", 0: ""}
        for count, rank in enumerate([2, 0, 3], 1):
            if rank in last_words:
                self._ranks[rank].say("exit", detail=last_words[rank])
            self._ranks[rank].close()
            self._until(lambda roster, count=count: len(roster["deaths"]) == count)
        yield "deaths"

    def _replace_a_sidecar(self):
        # The host's sidecar is silent from before the guest's starts, so the registrar has to call it.
        host = self._client(0, 300).say("attach", port=PORT + 1, host=True).granted()
        self._start_sidecar("extra-0")
        guest = self._client(2, 301).say("attach", port=PORT + 1).granted()
        host.store.set(b"greeting", b"hello")
        assert guest.store.get(b"greeting") == b"hello"
        host.close()
        guest.close()
        self._until(lambda roster: roster["sidecars"]["nodes"]["count"] == 3)
        yield "visited"
        self._start_sidecar("extra-0")
        assert "newer sidecar" in self._client(2, 302).say("attach", port=PORT + 2).refused()
        self.sidecars[3].process.terminate()
        self._until(lambda roster: roster["sidecars"]["nodes"]["count"] == 2)
        yield "ended"

    def _start_sidecar(self, node):
        index = len(self.sidecars)
        flags = "--node", node, "--hook-dir", self._folder / str(index)
        self.sidecars.append(self._services.sidecar(self._shards, *flags, **self._options[index % 2]).ready())
        self.sidecars[-1].hook_dir = flags[-1]

    def _client(self, sidecar, pid):
        return self.enter_context(contextlib.closing(Client(self.sidecars[sidecar], pid)))

    def _join(self, sidecar, pid, rank, world=4):
        place = {"launch": self._space, "port": PORT, "standing": True}
        return self._client(sidecar, pid).say(
            "join", function="init_process_group", rank=rank, world=world, **place
        )

    def _hold(self, rank):
        pid = 100 + rank + 10 * (rank in self._ranks)
        self._ranks[rank] = self._join(rank // 2, pid, rank)
        self._until(lambda roster: roster["joins"] and roster["joins"][0]["joined"] == rank + 1)

    def _until(self, condition):
        wait_until(
            lambda: (roster := document(self._shards[0], "/roster")) and condition(roster), "the roster"
        )
