"""What each simulated rank says, and what it must hear back.

A rank is a generator. It yields a Connect, or a request with the size of its reply, and is sent that reply.
"""

import json
import struct
from collections import Counter, defaultdict
from typing import NamedTuple

from support import wire
from support.wire import encode, frame

HANDSHAKE = wire.HELLO + bytes([wire.PING]) + b"rank"
LINE = -1  # as a reply's size: up to a line break
GLOO_BATCH = 128  # keys in one of Gloo's multi-gets


class Connect(NamedTuple):
    address: object  # a port on loopback, or the path of a Unix socket


def expect(reply, wanted):
    if reply != wanted:
        raise AssertionError(f"wanted {wanted[:60]!r}, got {reply[:60]!r}")


class Workload:
    """One run. Its keys carry `run`, so that no run finds another's."""

    measures_connecting = False

    def __init__(self, ranks, run):
        self.ranks, self.run = ranks, run
        self._totals = defaultdict(Counter)

    def key(self, name):
        return f"/run-{self.run}/{name}".encode()

    def connect(self, rank, node):
        yield Connect(node.port)
        expect((yield HANDSHAKE, 4), b"rank")

    def count(self, key):
        (total,) = struct.unpack("<q", (yield frame(wire.ADD, key, 1), 8))
        self._totals[key][total] += 1
        return total

    def verify(self):
        """Every rank must have drawn a total of its own from each counter."""
        assert self._totals
        for key, totals in self._totals.items():
            assert totals == Counter(range(1, self.ranks + 1)), key


class Stampede(Workload):
    measures_connecting = True

    def work(self, rank):
        key, value = self.key(f"rank/{rank}"), encode((b"%d" % rank).ljust(64))
        yield from self.count(self.key("init"))
        yield frame(wire.SET, key) + value, 0
        expect((yield frame(wire.WAIT, [key]), 1), b"\0")
        expect((yield frame(wire.GET, key), len(value)), value)


class JoiningStampede(Stampede):
    def connect(self, rank, node):
        if node.gateway:  # PyTorch's own server has no join to pay for
            yield Connect(node.gateway)
            process = f"{self.run}-{rank}"
            request = {"op": "join", "function": "init_process_group", "port": 20000 + self.run}
            request |= {
                "rank": rank,
                "world": self.ranks,
                "process": process,
                "family": process,
                "pid": rank + 1,
            }
            node = node._replace(port=json.loads((yield json.dumps(request).encode() + b"\n", LINE))["port"])
        yield from super().connect(rank, node)


class Barriers(Workload):
    _released = 0

    def work(self, rank):
        for barrier in range(20):
            released = self.key(f"barrier/{barrier}:last_worker")
            if (yield from self.count(self.key(f"barrier/{barrier}"))) == self.ranks:
                self._released += 1
                yield frame(wire.SET, released, b"1"), 0
            expect((yield frame(wire.WAIT, [released]), 1), b"\0")
            assert self._released > barrier, "woken before the last rank had arrived"


class GlooInit(Workload):
    def __init__(self, ranks, run):
        super().__init__(ranks, run)
        self.keys = [self.key(f"default_pg/0//cpu//0/{rank}") for rank in range(ranks)]
        self.values = [encode((b"%d" % rank).ljust(168 + 8 * ranks)) for rank in range(ranks)]
        self.reads = self.plan_reads()

    def plan_reads(self):
        reads = []
        for key, value in zip(self.keys, self.values, strict=True):
            reads += [(frame(wire.WAIT, [key]), b"\0")] * 2 + [(frame(wire.GET, key), value)]
        return reads

    def work(self, rank):
        yield from self.count(self.key("init"))
        yield frame(wire.SET, self.keys[rank]) + self.values[rank], 0
        for request, reply in self.reads:
            expect((yield request, len(reply)), reply)


class GlooMultiGetInit(GlooInit):
    def plan_reads(self):
        reads = []
        for first in range(0, self.ranks, GLOO_BATCH):
            keys, values = (items[first : first + GLOO_BATCH] for items in (self.keys, self.values))
            reads += [(frame(wire.WAIT, keys), b"\0"), (frame(wire.MULTI_GET, keys), b"".join(values))]
        return reads
