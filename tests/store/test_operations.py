"""Each opcode and its corner cases, on both engines, with the clients on different sidecars."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wire
from support.processes import wait_until

MAX, MIN = 2**63 - 1, -(2**63)


@pytest.fixture
def clients(sidecars, connect):
    return [connect(sidecar) for sidecar in sidecars]


@pytest.mark.parametrize("size", [0, 1, 8192, 8193, 8 * 1024 * 1024])
def test_values_of_any_allowed_size_come_back(clients, key, size):
    name, value = key(), bytes(range(256)) * (size // 256) + b"x" * (size % 256)
    clients[0].set(name, value)
    assert clients[1].wait_and_get(name) == value
    assert clients[2].compare_set(name, b"other", b"no") == value
    assert clients[2].compare_set(name, value, b"short") == b"short"
    assert clients[0].get(name) == b"short"


def test_a_value_that_looks_like_our_own_mark_stays_a_value(clients, key):
    name = key()
    clients[0].set(name, b"\xffrp-bulk:12")
    assert clients[1].wait_and_get(name) == b"\xffrp-bulk:12"


def test_appends_grow_a_value_past_the_inline_size(clients, key):
    name = key()
    for client in clients * 2:
        client.send(wire.APPEND, name, b"a" * 3000).sync()
    assert clients[0].get(name) == b"a" * 18000
    assert (clients[1].delete(name), clients[1].delete(name), clients[2].get(name)) == (1, 0, b"")


def test_compare_set_on_a_missing_key(clients, key):
    name = key()
    waiting = clients[2].park(name)
    assert clients[0].compare_set(name, b"expected", b"desired") == b"expected"
    assert not clients[1].check(name)
    assert waiting.sync() == b""
    assert clients[0].compare_set(name, b"", b"desired") == b"desired"
    assert waiting.byte() == 0
    assert clients[1].compare_set(name, b"", b"other") == b"desired"


@pytest.mark.parametrize(
    ("text", "delta", "total"),
    [
        (b"12abc", 1, 13),
        (b" +7", 1, 8),
        (b"1.9", 1, 2),
        (b"0x10", 1, 1),
        (b"007", 1, 8),
        (b"-0", -1, -1),
        (b"5" + b"x" * 9000, 1, 6),
        (b"9007199254740992", 1, 9007199254740993),
        (b"%d" % MAX, 1, MIN),
        (b"%d" % MAX, MAX, -2),
        (b"%d" % MIN, -1, MAX),
        (b"%d" % MIN, MIN, 0),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_add_reads_the_leading_integer_and_wraps(clients, key, text, delta, total):
    name = key()
    clients[0].set(name, text)
    assert clients[1].add(name, delta) == total
    assert clients[2].get(name) == b"%d" % total


@pytest.mark.parametrize("op", [wire.ADD, wire.BARRIER])
@pytest.mark.parametrize("text", [b"abc", b"", b"%d" % (MAX + 1), b"%d" % (MIN - 1), b"1" * 30])
def test_counting_on_other_text_closes_only_that_connection(clients, key, op, text):
    name = key()
    clients[0].set(name, text)
    assert clients[1].send(op, name, 1).is_closed()
    assert clients[2].get(name) == text


def test_concurrent_adds_each_see_their_own_total(sidecars, connect, key):
    name, clients = key(), [connect(sidecar) for sidecar in sidecars * 4]
    with ThreadPoolExecutor(len(clients)) as pool:
        totals = pool.map(lambda client: [client.add(name, 1) for _ in range(50)], clients)
    assert sorted(total for some in totals for total in some) == list(range(1, 601))


def test_a_wait_ticks_off_each_key_once(clients, key):
    first, second = key(0, 3), key(1, 3)
    waiting = clients[0].park(first, second, first)
    clients[1].set(first, b"1")
    clients[1].delete(first)
    assert waiting.sync() == b""
    clients[2].set(second, b"2")
    assert waiting.byte() == 0


def test_a_key_that_is_set_and_deleted_at_once_still_wakes(clients, key):
    name = key()
    waiting = clients[0].park(name)
    clients[1].socket.sendall(wire.frame(wire.SET, name, b"v") + wire.frame(wire.DELETE_KEY, name))
    assert waiting.byte() == 0


def test_no_keys_succeed_at_once(clients):
    assert clients[0].send(wire.WAIT, []).send(wire.MULTI_SET, []).send(wire.MULTI_GET, []).sync() == b"\0"
    assert clients[0].check()


def test_a_cancelled_wait_is_never_woken(clients, sidecars, key):
    name, timeouts = key(), sidecars[0].metric("sidecar_errors_total", kind="store")
    waiting, witness = clients[0].park(name), clients[2].park(name)
    assert waiting.send(wire.CANCEL_WAIT).byte() == 1
    clients[1].set(name, b"v")
    assert witness.byte() == 0
    assert waiting.sync() == b""
    assert waiting.send(wire.CANCEL_WAIT).byte() == 1
    assert sidecars[0].metric("sidecar_errors_total", kind="store") == timeouts + 1


def test_a_wake_up_that_wins_the_race_comes_before_the_cancellation(clients, key):
    name = key()
    clients[0].set(name, b"v")
    clients[1].socket.sendall(wire.frame(wire.WAIT, [name]) + wire.frame(wire.CANCEL_WAIT))
    assert clients[1].read(2) == b"\0\1"


def test_each_push_wakes_the_oldest_waiter_alone(clients, sidecars, connect, key):
    name = key()
    waiters = [connect(sidecar).park(name) for sidecar in sidecars * 2]
    assert waiters.pop(1).send(wire.CANCEL_WAIT).byte() == 1
    while waiters:
        clients[0].send(wire.QUEUE_PUSH, name, b"%d" % len(waiters)).sync()
        assert waiters[0].byte() == 0
        assert all(waiter.check(name) and waiter.sync() == b"" for waiter in waiters[1:])
        assert waiters[0].pop(name) == b"%d" % len(waiters)
        del waiters[0]


def test_queues_are_apart_from_values(clients, key):
    name, count = key(), clients[0].send(wire.NUM_KEYS).integer()
    clients[0].send(wire.QUEUE_PUSH, name, b"").send(wire.QUEUE_PUSH, name, b"b").sync()
    other = clients[1]
    assert other.check(name)
    assert (other.wait_and_get(name), other.delete(name)) == (b"", 0)
    assert other.send(wire.NUM_KEYS).integer() == count
    assert other.send(wire.QUEUE_LEN, name).integer() == 2
    assert [other.pop(name) for _ in range(3)] == [b"", b"b", None]
    assert not other.check(name)


def test_a_barrier_counts_cancelled_arrivals_and_is_never_reset(clients, sidecars, connect, key):
    name = key()
    watching = connect(sidecars[1]).park(name)
    assert clients[0].send(wire.BARRIER, name, 3).send(wire.CANCEL_WAIT).sync() == b"\1"
    assert clients[1].send(wire.BARRIER, name, 3).sync() == watching.sync() == b""
    assert clients[2].send(wire.BARRIER, name, 3).byte() == clients[1].byte() == watching.byte() == 0
    assert clients[0].send(wire.BARRIER, name, 3).sync() == b"\0"
    assert clients[0].get(name) == b"4"


def test_adding_zero_releases_a_barrier_early(clients, key):
    name = key()
    assert clients[0].send(wire.BARRIER, name, 9).sync() == b""
    assert clients[1].add(name, 0) == 1
    assert clients[0].byte() == 0


def test_calls_with_thousands_of_keys(clients, key):
    pairs = [(key(), b"%d" % index * (3000 if index % 100 == 0 else 1)) for index in range(3000)]
    keys = [name for name, _ in pairs]
    waiting = clients[0].park(*keys)
    clients[1].send(wire.MULTI_SET, pairs[:-1]).sync()
    assert not clients[2].check(*keys)
    clients[1].set(*pairs[-1])
    assert waiting.byte() == 0
    waiting.send(wire.MULTI_GET, keys)
    assert [waiting.string() for _ in keys] == [value for _, value in pairs]
    assert clients[2].check(*keys)
    listed = {clients[2].string() for _ in range(clients[2].send(wire.LIST_KEYS).integer())}
    assert listed >= set(keys)
    assert clients[2].send(wire.NUM_KEYS).integer() == len(listed)


def test_the_dialect_of_pytorch_1_13(sidecars, connect, key):
    old_set, old_compare_set, old_get, old_add, old_check, old_wait, old_count, _, old_delete = range(9)
    name, other = key(), key()
    silent, client = connect(sidecars[0], hello=b""), connect(sidecars[0], hello=b"")
    assert client.send(old_set, name, b"4").send(old_add, name, 1).integer() == 5
    assert client.send(old_compare_set, name, b"5", b"six").string() == b"six"
    assert client.send(old_wait, [name]).byte() == 0
    assert client.send(old_get, name).string() == b"six"
    assert client.send(old_count).integer() > 0
    assert client.send(old_delete, name).integer() == 1
    # It gives up a wait without a word. A late wake-up would be read as the start of the next reply.
    client.send(old_wait, [other])
    wait_until(lambda: sidecars[0].metric("sidecar_parked_waits") == 1)
    assert client.send(old_check, [name]).byte() == 1
    assert client.send(old_set, other, b"7").send(old_add, other, 1).integer() == 8
    assert silent.send(old_add, other, 1).integer() == 9


def test_a_request_may_arrive_byte_by_byte(sidecars, connect, key):
    name, client = key(), connect(sidecars[0], hello=b"")
    for byte in wire.HELLO + wire.frame(wire.MULTI_SET, [(name, b"41")]) + wire.frame(wire.ADD, name, 1):
        client.socket.sendall(bytes([byte]))
    client.socket.shutdown(socket.SHUT_WR)
    assert client.integer() == 42


def test_ipv6(services, connect, key):
    shard = services.shard(host="::1").ready()
    client = connect(services.sidecar([shard], host="::1").ready())
    assert client.socket.family == socket.AF_INET6
    assert client.add(key(), 5) == 5
