"""What each simulated rank says, and what it must hear back.

A rank is a generator. It yields a Connect, or a request with the size of its reply, and is sent that reply.
Requests are encoded before the clock starts.
"""

import json
import struct
from collections import defaultdict
from typing import NamedTuple

from support import wire
from support.wire import encode, frame

HANDSHAKE = wire.HELLO + bytes([wire.PING]) + b"rank"
LINE = -1  # as a reply's size: up to a line break
BARRIERS = 20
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
        self._totals = defaultdict(list)
        self.arrival = frame(wire.ADD, self.key("init"), 1)

    def key(self, name):
        return f"/run-{self.run}/{name}".encode()

    def connect(self, rank, node):
        yield Connect(node.port)
        expect((yield HANDSHAKE, 4), b"rank")

    def count(self, request):
        (total,) = struct.unpack("<q", (yield request, 8))
        self._totals[request].append(total)
        return total

    def arrive_write_read(self, write, reads):
        yield from self.count(self.arrival)
        yield write, 0
        for request, reply in reads:
            expect((yield request, len(reply)), reply)

    def verify(self):
        """Every rank must have drawn a total of its own from each counter."""
        assert self._totals
        for request, totals in self._totals.items():
            assert sorted(totals) == list(range(1, self.ranks + 1)), request


class Stampede(Workload):
    measures_connecting = True

    def work(self, rank):
        key, value = self.key(f"rank/{rank}"), encode((b"%d" % rank).ljust(64))
        reads = [(frame(wire.WAIT, [key]), b"\0"), (frame(wire.GET, key), value)]
        return self.arrive_write_read(frame(wire.SET, key) + value, reads)


class JoiningStampede(Stampede):
    def __init__(self, ranks, run):
        super().__init__(ranks, run)
        join = {"op": "join", "function": "init_process_group", "port": 20000 + run, "world": ranks}
        self._lines = [(self._line(rank, op="hello"), self._line(rank, **join)) for rank in range(ranks)]

    def _line(self, rank, **fields):
        process = f"{self.run}-{rank}"
        sender = {"rank": rank, "process": process, "family": process, "pid": rank + 1}
        return json.dumps(fields | sender).encode() + b"\n"

    def connect(self, rank, node):
        if node.gateway:  # PyTorch's own server has no join to pay for
            hello, join = self._lines[rank]
            yield Connect(node.gateway)  # the hook has two, but the driver has too few descriptors for that
            yield hello, 0
            node = node._replace(port=json.loads((yield join, LINE))["port"])
        yield from super().connect(rank, node)


class Barriers(Workload):
    def __init__(self, ranks, run):
        super().__init__(ranks, run)
        self._released = 0
        keys = [(self.key(f"barrier/{n}"), self.key(f"barrier/{n}:last_worker")) for n in range(BARRIERS)]
        self._requests = [
            (frame(wire.ADD, counter, 1), frame(wire.SET, flag, b"1"), frame(wire.WAIT, [flag]))
            for counter, flag in keys
        ]

    def work(self, rank):
        for barrier, (arrive, release, wait) in enumerate(self._requests):
            if (yield from self.count(arrive)) == self.ranks:
                self._released += 1
                yield release, 0
            expect((yield wait, 1), b"\0")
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
        return self.arrive_write_read(frame(wire.SET, self.keys[rank]) + self.values[rank], self.reads)


class GlooMultiGetInit(GlooInit):
    def plan_reads(self):
        reads = []
        for first in range(0, self.ranks, GLOO_BATCH):
            keys, values = (items[first : first + GLOO_BATCH] for items in (self.keys, self.values))
            reads += [(frame(wire.WAIT, keys), b"\0"), (frame(wire.MULTI_GET, keys), b"".join(values))]
        return reads
