"""What a write costs a shard grows with the bytes written, and not with what is there already."""

import random
from pathlib import Path

import pytest

from rallypoint_engines.valkey import layout
from support import wire
from support.processes import wait_until
from support.valkey import ask, calls, info

KIB, MIB = 2**10, 2**20


@pytest.fixture
def store(services):
    shard = services.shard().ready()
    ask(shard, "CONFIG", "SET", "auto-aof-rewrite-percentage", 0)
    return shard, services.sidecar([shard]).ready()


def peak_memory(sidecar):
    status = Path(f"/proc/{sidecar.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * KIB


@pytest.mark.parametrize(("count", "size"), [(256, 16 * KIB), (3000, 256), (3000, 1)])
def test_appends_are_logged_once_and_survive_a_kill(store, connect, key, count, size):
    shard, sidecar = store
    client, name = connect(sidecar), key()
    records = [random.Random(number).randbytes(size) for number in range(count)]
    for record in records:
        client.send(wire.APPEND, name, record).sync()
    assert info(shard, "aof_current_size") < count * (size + 512)
    assert info(shard, "used_memory_peak") < 4 * MIB + 3 * count * size
    shard.kill()
    shard.start()
    assert client.get(name) == b"".join(records)


def test_appends_in_memory_do_not_copy_the_value(services, connect, key):
    sidecar = services.sidecar().ready()
    client, name = connect(sidecar, timeout=20), key()
    client.set(name, bytes(8 * MIB))
    client.socket.sendall(wire.frame(wire.APPEND, name, b"x") * 100_000)  # with copies, 800 GiB of them
    assert client.get(name) == bytes(8 * MIB) + b"x" * 100_000


def test_a_value_that_grew_is_like_any_other(sidecars, connect, key):
    writer, reader = map(connect, sidecars[:2])
    names, choose = [key(0, 3) for _ in range(4)], random.Random(0)
    values = dict.fromkeys(names, b"")
    for _ in range(400):
        name, text = choose.choice(names), b"7".ljust(choose.choice([2, 400, 9000]), b"+")
        match choose.choice("aaaascdn"):
            case "a":
                writer.send(wire.APPEND, name, text).sync()
                text = values[name] + text
            case "s":
                writer.set(name, text)
            case "c":
                assert writer.compare_set(name, values[name], text) == text
            case "d":
                assert writer.delete(name) == bool(values[name])
                text = b""
            case "n":
                writer.send(wire.APPEND, name, b"0+").sync()
                text = b"%d" % (int((values[name] + b"0").partition(b"+")[0]) % 10**9)
                assert writer.add(name, 0) % 10**9 == int(text)
                writer.set(name, text)
        values[name] = text
        reader.send(wire.MULTI_GET, names)
        assert [reader.string() for _ in names] == list(values.values())


def test_nothing_is_left_of_a_grown_value_that_was_replaced(store, connect, key):
    shard, sidecar = store
    client = connect(sidecar)
    for op, *arguments in (wire.SET, b""), (wire.SET, bytes(9000)), (wire.DELETE_KEY,), (wire.ADD, 1):
        name = key()
        client.send(wire.APPEND, name, b"1".ljust(9000)).sync()
        assert len(ask(shard, "KEYS", "*/grown/*")) == 1
        client.send(op, name, *arguments).sync()
        assert ask(shard, "KEYS", "*/grown/*") == []


def test_a_failed_swap_does_not_log_the_value_and_survives_a_lost_reply(services, interpose, connect, key):
    shard, name, value = services.shard().ready(), key(), b"state" * 20_000
    proxy = interpose(shard)
    client = connect(services.sidecar([proxy]).ready())
    client.set(name, value)
    proxy.drop_reply_to = b"swap"
    assert all(client.compare_set(name, b"other", b"new") == value for _ in range(100))
    assert proxy.dropped == 1
    assert info(shard, "aof_current_size") < 3 * len(value)


def test_a_links_record_does_not_keep_a_popped_item(store, connect, key):
    shard, sidecar = store
    client, name = connect(sidecar), key()
    assert client.send(wire.QUEUE_PUSH, name, bytes(MIB)).pop(name) == bytes(MIB)
    wait_until(lambda: sum(map(len, ask(shard, "HVALS", layout.links_key(0)))) < KIB)


def test_a_push_tries_a_dead_sidecar_once_however_many_waited_there(services, store, connect, key):
    (shard, sidecar), queue = store, key()
    doomed = services.sidecar([shard]).ready()
    for _ in range(100):
        connect(doomed).park(queue)
    consumer = connect(sidecar).park(queue)
    doomed.kill()
    wait_until(lambda: shard.metric("shard_open_connections") == 1)
    before = calls(shard, "publish", "lindex", "lrange")
    connect(sidecar).send(wire.QUEUE_PUSH, queue, b"item")
    assert consumer.byte() == 0
    assert calls(shard, "publish", "lindex", "lrange") - before < 15


def test_a_long_line_of_waiters_is_not_searched_and_keeps_its_order(store, connect, key):
    (shard, sidecar), queue = store, key()
    writer, line = connect(sidecar), []
    for _ in range(2):
        line += [connect(sidecar).park(queue) for _ in range(150)]
        for leaving in line.pop(70), line.pop(0):
            assert leaving.send(wire.CANCEL_WAIT).byte() == 1
    line.append(connect(sidecar).park(queue))
    assert ask(shard, "LLEN", layout.space_prefix(0, "default") + b"waiters/" + queue) == 2
    ask(shard, "CLIENT", "KILL", "TYPE", "pubsub")
    for consumer in line[:200]:
        writer.send(wire.QUEUE_PUSH, queue, b"item")
        assert (consumer.byte(), consumer.pop(queue)) == (0, b"item")
    assert not any(consumer.sync() for consumer in line[200:])
    writer.set(queue, b"")
    assert not any(consumer.byte() for consumer in line[200:])
    for leaving in [connect(sidecar).park(b"never") for _ in range(150)]:
        assert leaving.send(wire.CANCEL_WAIT).byte() == 1
    writer.add(key(), 1)
    assert ask(shard, "KEYS", "*/waiters/*") == ask(shard, "KEYS", "*/older/*") == []


@pytest.mark.parametrize("count", [100_000, pytest.param(500_000, marks=pytest.mark.full)])
def test_eight_ranks_list_many_keys_in_little_memory(store, connect, count):
    shard, sidecar = store
    fill = "for n = 1, ARGV[2] do redis.call('HSET', ARGV[1], string.format('/sample/%022d', n), '') end"
    ask(shard, "EVAL", fill, 0, layout.space_prefix(0, "default") + b"keys", count)
    before = peak_memory(sidecar)
    ranks = [connect(sidecar).send(wire.LIST_KEYS) for _ in range(8)]
    for rank in ranks:
        assert rank.integer() == count
        listed = rank.read(count * 38)
        assert len({listed[at : at + 38] for at in range(0, len(listed), 38)}) == count
        assert rank.sync() == b""
    assert peak_memory(sidecar) - before < 260 * count
