"""Concurrent histories, recorded while shards are killed, links slowed and cut, and replies dropped."""

import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wire
from support.history import Call, is_linearizable
from support.processes import wait_until

SHARDS, SIDECARS, CLIENTS = 2, 3, 6


def random_call(client, choose, keys, unique):
    kind = choose.choice(list(keys))
    key = choose.choice(keys[kind])
    began = time.monotonic()
    match choose.choice({"counter": "ag", "text": "sgcdhp", "queue": "uo"}[kind]):
        case "a":
            call = ("add", (1,), client.add(key, 1))
        case "g":
            call = ("get", (), client.get(key))
        case "s":
            call = ("set", (unique,), client.set(key, unique))
        case "p":
            call = ("append", (unique,), client.send(wire.APPEND, key, unique).sync() or None)
        case "c":
            call = ("compare_set", (b"", unique), client.compare_set(key, b"", unique))
        case "d":
            call = ("delete", (), client.delete(key))
        case "h":
            call = ("check", (), client.check(key))
        case "u" if client.send(wire.QUEUE_LEN, key).integer() < 3:
            call = ("push", (unique,), client.send(wire.QUEUE_PUSH, key, unique).sync() or None)
        case _:
            call = ("pop", (), client.pop(key))
    return key, Call(*call, began, time.monotonic())


def record(client, seed, keys, stop):
    choose, calls, count = random.Random(seed), defaultdict(list), 0
    while not stop.is_set():
        key, call = random_call(client, choose, keys, b"%d.%d;" % (seed, count := count + 1))
        calls[key].append(call)
    return calls


def pass_messages(sender, receiver, key, stop):
    """Data goes to one shard and its flag to the other. Returns what the receiver found after each flag."""
    found = []
    while not stop.is_set():
        data, flag = key(len(found) % 2, SHARDS), key(1 - len(found) % 2, SHARDS)
        receiver.send(wire.WAIT, [flag])
        sender.send(wire.SET, data, b"sent").send(wire.SET, flag, b"")
        assert receiver.byte() == 0
        found.append(receiver.get(data))
    return found


def make_trouble(choose, shards, proxies, sidecars, rounds):
    for _ in range(rounds):
        slow = choose.choice(proxies[0])
        slow.delay = 0.02
        for proxy in choose.sample([proxy for row in proxies for proxy in row], 4):
            dropped = proxy.dropped
            proxy.drop_reply_to = b"\r\nadd\r\n"
            wait_until(lambda proxy=proxy, dropped=dropped: proxy.dropped > dropped, "a reply to be dropped")
        choose.choice(choose.choice(proxies)).cut()
        victim = choose.choice(shards)
        victim.kill()
        victim.start().ready()
        for sidecar in sidecars:
            sidecar.linked()
        slow.delay = 0


@pytest.mark.parametrize("rounds", [3, pytest.param(40, marks=[pytest.mark.full, pytest.mark.timeout(1800)])])
def test_every_key_stays_linearizable_and_no_client_fails(services, interpose, connect, key, rounds):
    shards = services.shards(SHARDS)
    proxies = [[interpose(shard) for shard in shards] for _ in range(SIDECARS)]
    sidecars = [sidecar.ready() for sidecar in [services.sidecar(row) for row in proxies]]
    keys = {kind: [key(shard, SHARDS) for shard in range(SHARDS)] for kind in ("counter", "text", "queue")}
    stop = threading.Event()
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        recorders = [
            pool.submit(record, connect(sidecars[seed % SIDECARS]), seed, keys, stop)
            for seed in range(CLIENTS)
        ]
        messages = pool.submit(pass_messages, connect(sidecars[0]), connect(sidecars[1]), key, stop)
        try:
            make_trouble(random.Random(0), shards, proxies, sidecars, rounds)
        finally:
            stop.set()
    histories = [recorder.result() for recorder in recorders]
    for name in (name for names in keys.values() for name in names):
        assert sum(len(calls[name]) for calls in histories) > 10
        assert is_linearizable([calls[name] for calls in histories]), name
    assert set(messages.result()) == {b"sent"}
    assert [sidecar.metric("sidecar_errors_total") for sidecar in sidecars] == [0] * SIDECARS
