"""What each simulated rank says, and what it must hear back.

A rank is a generator. It yields a Connect, or a request with the size of its reply, and is sent that reply.
Requests are encoded before the clock starts.
"""

import json
import struct
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from support import wire
from support.wire import encode, frame

HANDSHAKE = wire.HELLO + bytes([wire.PING]) + b"rank"
LINE = -1  # as a reply's size: up to a line break
GOODBYE = b'{"op": "exit"}\n'
BARRIERS = 20
GLOO_BATCH = 128  # keys in one of Gloo's multi-gets


class Connect(NamedTuple):
    address: object  # a host and a port, or the path of a Unix socket


def expect(reply, wanted):
    if reply != wanted:
        raise AssertionError(f"wanted {wanted[:60]!r}, got {reply[:60]!r}")


@dataclass
class Evidence:
    """What ranks in one process saw, for checks that need the whole job."""

    totals: dict = field(default_factory=lambda: defaultdict(list))
    # For each barrier, on the machine's monotonic clock.
    released: dict = field(default_factory=dict)
    first_woken: dict = field(default_factory=dict)

    @classmethod
    def together(cls, parts):
        whole = cls()
        for part in parts:
            whole.released |= part.released
            for request, totals in part.totals.items():
                whole.totals[request] += totals
            for barrier, at in part.first_woken.items():
                whole.first_woken[barrier] = min(at, whole.first_woken.get(barrier, at))
        return whole

    def verify(self, ranks):
        """Every rank must have drawn a total of its own from each counter."""
        assert self.totals
        for request, totals in self.totals.items():
            assert sorted(totals) == list(range(1, ranks + 1)), request
        for barrier, at in self.first_woken.items():
            assert at >= self.released[barrier], "woken before the last rank had arrived"


class Workload:
    """One run. Its keys carry `run`, so that no run finds another's."""

    measures_connecting = False

    def __init__(self, ranks, run):
        self.ranks, self.run = ranks, run
        self.evidence = Evidence()
        self.arrival = frame(wire.ADD, self.key("init"), 1)

    def key(self, name):
        return f"/run-{self.run}/{name}".encode()

    def connect(self, rank, node):
        yield Connect((node.host, node.port))
        expect((yield HANDSHAKE, 4), b"rank")

    def count(self, request):
        (total,) = struct.unpack("<q", (yield request, 8))
        self.evidence.totals[request].append(total)
        return total

    def arrive_write_read(self, write, reads):
        yield from self.count(self.arrival)
        yield write, 0
        for request, reply in reads:
            expect((yield request, len(reply)), reply)

    def script(self, rank, node):
        """What is measured."""
        work = self.work(rank)
        return _one_after_another(self.connect(rank, node), work) if self.measures_connecting else work


def _one_after_another(first, second):
    yield from first
    yield from second


class Stampede(Workload):
    measures_connecting = True

    def work(self, rank):
        key, value = self.key(f"rank/{rank}"), encode((b"%d" % rank).ljust(64))
        reads = [(frame(wire.WAIT, [key]), b"\0"), (frame(wire.GET, key), value)]
        return self.arrive_write_read(frame(wire.SET, key) + value, reads)


class JoiningStampede(Stampede):
    """Its lifeline also carries the join, since one process has too few descriptors for the hook's two."""

    def _line(self, rank, **fields):
        process = f"{self.run}-{rank}"
        sender = {"rank": rank, "process": process, "family": process, "pid": rank + 1}
        return json.dumps(fields | sender).encode() + b"\n"

    def introduce(self, rank, node):
        return [Connect(node.gateway), (self._line(rank, op="hello"), 0)]

    def connect(self, rank, node):
        if not node.gateway:  # PyTorch's own server has no join to pay for
            return super().connect(rank, node)
        join = {"op": "join", "function": "init_process_group", "port": 20000 + self.run, "world": self.ranks}
        return self._join(rank, node, self.introduce(rank, node), self._line(rank, **join))

    def _join(self, rank, node, introduction, join):
        for step in introduction:  # noqa: UP028  a list's iterator cannot be sent to
            yield step
        grant = json.loads((yield join, LINE))
        assert "port" in grant, grant
        yield from super().connect(rank, node._replace(port=grant["port"]))


class HookedInit(JoiningStampede):
    """As the hook does it: the rank's address on the lifeline, and the join on a second connection."""

    def introduce(self, rank, node):
        pod = rank // 8
        address = self._line(rank, op="fact", kind="ipv4", detail=f"10.0.{pod // 256}.{pod % 256}")
        return [Connect(node.gateway), (address + self._line(rank, op="hello"), 0), Connect(node.gateway)]


class Barriers(Workload):
    barriers = BARRIERS

    def __init__(self, ranks, run):
        super().__init__(ranks, run)
        counters = [self.key(f"barrier/{n}") for n in range(self.barriers)]
        keys = [(counter, counter + b":last_worker") for counter in counters]
        self._requests = [
            (frame(wire.ADD, counter, 1), frame(wire.SET, flag, b"1"), frame(wire.WAIT, [flag]))
            for counter, flag in keys
        ]

    def work(self, rank):
        released, first_woken = self.evidence.released, self.evidence.first_woken
        for barrier, (arrive, release, wait) in enumerate(self._requests):
            if (yield from self.count(arrive)) == self.ranks:
                released[barrier] = time.monotonic()
                yield release, 0
            expect((yield wait, 1), b"\0")
            if barrier not in first_woken:
                first_woken[barrier] = time.monotonic()


class OneBarrier(Barriers):
    barriers = 1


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
