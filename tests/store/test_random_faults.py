"""Seeded jobs on real sidecars and shards, under random faults. The seed picks the faults and the requests.

Each episode forms a world while one pod may die, then works in it while things break. Whatever happens: every
key's history is linearizable (no lost or doubled write, no stale read), no world is sealed with a
dead pod, and every request ends. A fault that promises to be a pause fails nobody.
"""

import contextlib
import itertools
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import ANY

import pytest

from rallypoint_registrar.link_watch import FRESH_SECONDS
from support import wire
from support.history import Call, is_linearizable
from support.pod_group import PodGroup
from support.processes import wait_until
from support.wire import Closed, Wire

SHARDS, PODS = 2, 3
# Shaped like PyTorch's own, so that the cache is tried too.
TEXTS = (b"/text-0", b"/text-4", b"/default_pg/0//cpu//0/1", b"/default_pg/0//cpu//0/4")
COUNTERS, QUEUES = (b"/count-0", b"/count-4"), (b"/queue-0", b"/queue-4")
_groups = itertools.count(1)
PERFORM = {
    "add": Wire.add,
    "get": Wire.get,
    "set": Wire.set,
    "check": Wire.check,
    "delete": Wire.delete,
    "compare_set": Wire.compare_set,
    "pop": Wire.pop,
    "append": lambda client, key, more: client.send(wire.APPEND, key, more).sync() or None,
    "push": lambda client, key, item: client.send(wire.QUEUE_PUSH, key, item).sync() or None,
}


def random_request(chance, unique):
    text, counter, queue = map(chance.choice, (TEXTS, COUNTERS, QUEUES))
    long = unique.ljust(chance.choice([0, 0, 9000]), b".")
    return chance.choice(
        [
            *[(counter, "add", (1,)), (counter, "get", ()), (text, "get", ()), (queue, "pop", ())] * 2,
            *[(text, "set", (long,)), (text, "append", (long,)), (text, "compare_set", (b"", unique))],
            *[(text, "check", ()), (text, "delete", ()), (queue, "push", (unique,))],
        ]
    )


class Worker:
    """One rank's requests. If its connection is closed, the last one may or may not have been applied."""

    def __init__(self, client, seed):
        self.client, self.seed = client, seed
        self.calls, self.count, self.closed = defaultdict(list), 0, False

    def work(self, stop):
        chance = random.Random(self.seed)
        # Paced, since the search for a legal order grows with the history.
        while not (self.closed or stop.wait(0.004)):
            key, op, arguments = random_request(chance, b"%d.%d;" % (self.seed, self.count))
            began = time.monotonic()
            try:
                result = PERFORM[op](self.client, key, *arguments)
                self.calls[key].append(Call(op, arguments, result, began, time.monotonic()))
            except (Closed, ConnectionError):
                self.calls[key].append(Call(op, arguments, ANY, began))
                self.closed = True
            self.count += 1


@contextlib.contextmanager
def frozen(service):
    processes = service.tree()
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


def lose_a_reply(links):
    before = sum(link.dropped for link in links)
    for link in links:
        link.drop_reply_to = b"add"
    wait_until(lambda: sum(link.dropped for link in links) > before, "a reply to be dropped")


class Scenario:
    """The sleeps here are the lengths of faults."""

    def __init__(self, group, chance, relayed):
        self.group, self.chance, self.relayed = group, chance, relayed
        self.generation, self.spaces, self._names = 0, set(), itertools.count()
        self.pods = self._start(PODS)

    def _start(self, count):
        """With relays, two pods in a row share one, and every fourth pod goes straight to the shards."""
        flags = ["--attempt", self.generation, "--pods-per-relay", 2]
        numbers = list(itertools.islice(self._names, count))
        relayed = [f"pod-{number}" for number in numbers if self.relayed and number % 4 != 3]
        return self.group.start(*(f"pod-{number}" for number in numbers), flags=flags, relayed=relayed)

    def form_world(self, death):
        order = self.chance.sample(range(PODS), PODS)
        ranks = {rank: self.pods[rank].rank().join(rank, PODS) for rank in order[:-1]}
        self.group.await_joined(PODS - 1)
        victim = self.chance.choice(order[:-1])
        if death:
            getattr(self, death)(self.pods[victim])
        ranks[order[-1]] = self.pods[order[-1]].rank().join(order[-1], PODS)
        if death:
            [self.pods[victim]] = self._start(1)
            assert ranks[order[-1]].reply(0.2) is None, "a world was sealed with a dead pod"
            ranks[victim] = self.pods[victim].rank().join(victim, PODS)
        grants = [ranks[rank].reply() for rank in range(PODS)]
        assert all(grant and "space" in grant for grant in grants), grants
        [space] = {grant["space"] for grant in grants}
        assert space not in self.spaces
        self.spaces.add(space)
        return ranks, grants

    # Deaths before the seal

    def pod_killed(self, pod):
        pod.kill()

    def machine_died(self, pod):
        for link in pod.links:
            link.fall_silent(for_good=True)
        pod.kill()
        time.sleep(FRESH_SECONDS + 0.2)

    # Pauses

    def shard_killed(self):
        shard = self.chance.choice(self.group.shards)
        shard.kill()
        shard.start().ready()

    def shard_frozen(self):
        with frozen(self.chance.choice(self.group.shards)):
            time.sleep(self.chance.uniform(0.1, 3))

    def sidecar_frozen(self):
        with frozen(self.chance.choice(self.pods).sidecar):
            time.sleep(self.chance.uniform(0.1, 3))

    def link_cut(self):
        for link in self._some_links():
            link.cut()

    def link_silent(self):
        for link in self._some_links():
            link.fall_silent()

    def reply_lost(self):
        lose_a_reply(self._some_links())

    def _some_links(self):
        """A relayed pod uses only one of its links at a time."""
        links = self.chance.choice(self.pods).links
        return links if self.relayed else [self.chance.choice(links)]

    def trunks_cut(self):
        self.chance.choice(self.group.shards).peer.cut()

    def flights_reply_lost(self):
        lose_a_reply([self.chance.choice(self.group.shards).peer])

    def relay_frozen(self):
        """Its Valkey runs on. The pods move, and it wakes up with their rounds."""
        process = self.group.shards[self.chance.randrange(SHARDS)].tree()[0]
        with frozen(SimpleNamespace(tree=lambda: [process])):
            for pod in self.pods:
                for link in pod.links:
                    link.cut()
            time.sleep(self.chance.uniform(0.1, 3))

    # Losses. Each returns the ranks that must see their connections closed, and how to go on afterwards.

    def pod_replaced(self):
        victim = self.chance.randrange(PODS)
        self.pods[victim].kill()
        return {victim}, lambda: self.pods.__setitem__(victim, *self._start(1))

    def pod_displaced(self):
        """It is cut off until another pod has claimed its rank, and then comes back."""
        victim = self.chance.randrange(PODS)
        cut_off, [self.pods[victim]] = self.pods[victim], self._start(1)
        for link in cut_off.links:
            link.refusing = True
            link.cut()
        claim = self.pods[victim].rank().join(victim, PODS)
        self.group.await_joined(1)
        claim.die()
        for link in cut_off.links:
            link.refusing = False
        return {victim}, cut_off.kill

    def outage_outlasts_patience(self):
        victim = self.chance.randrange(PODS)
        for link in self.pods[victim].links:
            link.refusing = True
            link.cut()
        return {victim}, self._next_generation

    def shard_emptied(self):
        shard = self.chance.choice(self.group.shards)
        shard.kill()
        shard.data.rename(shard.data.with_name(f"{shard.data.name}-{self.generation}"))
        shard.start().ready()
        return set(range(PODS)), self._next_generation

    def _next_generation(self):
        for pod in self.pods:
            pod.kill()
        self.generation += 1
        self.pods = self._start(PODS)


DEATHS = (None, "pod_killed", "machine_died")
PAUSES = ("shard_killed", "shard_frozen", "sidecar_frozen", "link_cut", "link_silent", "reply_lost")
RELAY_PAUSES = ("trunks_cut", "flights_reply_lost", "relay_frozen")
LOSSES = ("pod_replaced", "pod_displaced", "shard_emptied")
SLOW_LOSSES = ("outage_outlasts_patience",)


def await_progress(workers, requests=30):
    goals = [(worker, worker.count + requests) for worker in workers]
    wait_until(
        lambda: all(worker.closed or worker.count >= goal for worker, goal in goals), "requests to end"
    )


def episode(scenario, connect, death, pauses, loss):
    ranks, grants = scenario.form_world(death)
    places = [pod.at(grant) for pod, grant in zip(scenario.pods, grants, strict=True)]
    workers = [Worker(connect(place), scenario.chance.randrange(10**6)) for place in places]
    waiters = [connect(place).park(b"/awaited") for place in places]
    stop, doomed, recover = threading.Event(), set(), None
    with ThreadPoolExecutor(PODS) as pool:
        running = [pool.submit(worker.work, stop) for worker in workers]
        try:
            for pause in pauses:
                await_progress(workers)
                writer, *readers = map(connect, scenario.chance.sample(places, PODS))
                cached = b"/default_pg/%d//cpu//0/0" % next(_groups)
                writer.set(cached, b"old")
                assert [reader.get(cached) for reader in readers] == [b"old"] * len(readers)
                getattr(scenario, pause)()
                writer.set(cached, b"new")
                assert [reader.get(cached) for reader in readers] == [b"new"] * len(readers), "a stale read"
            await_progress(workers)
            assert not any(worker.closed for worker in workers), "a pause closed a connection"
            connect(places[0]).set(b"/awaited", b"")
            assert [waiter.byte() for waiter in waiters] == [0] * PODS
            waiters = [waiter.park(b"/never") for waiter in waiters]
            if loss:
                doomed, recover = getattr(scenario, loss)()
                wait_until(lambda: all(workers[rank].closed for rank in doomed), "the loss to be reported")
                await_progress(workers)
        finally:
            stop.set()
    assert [one.result() for one in running] == [None] * PODS
    assert {rank for rank, worker in enumerate(workers) if worker.closed} == doomed
    for waiter in waiters:
        with contextlib.suppress(Closed, ConnectionError):
            assert waiter.send(wire.CANCEL_WAIT).byte() == 1
    for key in (*TEXTS, *COUNTERS, *QUEUES):
        assert is_linearizable([worker.calls[key] for worker in workers]), key
    for rank in ranks.values():
        rank.die()
    if recover:
        recover()


LONG = [pytest.mark.full, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    ("seed", "decks"), [(0, 1), *(pytest.param(seed, 3, marks=LONG) for seed in range(1, 7))]
)
@pytest.mark.parametrize("relayed", [False, True], ids=["direct", "relayed"])
def test_the_promises_hold(services, interpose, connect, seed, decks, relayed):
    """Faults are dealt from shuffled decks, so that even the short run meets every kind."""
    chance = random.Random(seed)
    kinds = PAUSES + RELAY_PAUSES if relayed else PAUSES
    deaths, pauses = (chance.sample(deck * decks, len(deck) * decks) for deck in (DEATHS, kinds))
    each = len(pauses) // len(deaths)
    losses = chance.sample(LOSSES * decks + (SLOW_LOSSES if decks > 1 else ()), len(deaths))
    shards = services.tier(SHARDS, interpose) if relayed else services.shards(SHARDS)
    with PodGroup(services, shards, "--outage-timeout", 20) as group:
        scenario = Scenario(group, chance, relayed)
        for number, (death, loss) in enumerate(zip(deaths, losses, strict=True)):
            print("episode:", death, chosen := pauses[each * number : each * (number + 1)], loss)
            episode(scenario, connect, death, chosen, loss)
        scenario.form_world(None)
