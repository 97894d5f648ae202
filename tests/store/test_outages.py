"""A shard that is late, killed, cut off or frozen is a pause, up to the timeout. Lost data is an error."""

import asyncio
import shutil
import signal
import zlib

import pytest

from rallypoint_common.address import Address
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.resp import RespConnection
from support import wire
from support.processes import has_ended, http_get, wait_until

DUMP_SIGNAL = b"/exception_dump"


def cut_off(proxy, sidecar):
    proxy.refusing = True
    proxy.cut()
    wait_until(lambda: not sidecar.is_linked(), "the sidecar to notice")


def test_a_sidecar_started_before_its_shard_waits_for_it(services, connect, key):
    shard = services.shard()
    shard.kill()
    sidecar = services.sidecar([shard])
    wait_until(lambda: http_get(sidecar.metrics_port, "/healthz")[0] == 200)
    status, reason = http_get(sidecar.metrics_port, "/readyz")
    assert status == 503
    assert shard.address in reason
    client = connect(sidecar).send(wire.ADD, key(), 3)
    shard.start()
    assert client.integer() == 3
    sidecar.ready()
    assert sidecar.log().count("cannot reach shard") == 1


@pytest.mark.parametrize("op", [wire.ADD, wire.BARRIER, wire.APPEND, wire.QUEUE_PUSH, wire.QUEUE_POP])
def test_a_change_whose_reply_was_lost_is_made_once(services, interpose, connect, key, op):
    proxy = interpose(services.shard().ready())
    client, name = connect(services.sidecar([proxy]).ready()), key()
    client.send(wire.QUEUE_PUSH, name, b"first").send(wire.QUEUE_PUSH, name, b"second").sync()
    proxy.drop_reply_to = name
    arguments = {wire.ADD: [1], wire.BARRIER: [1], wire.QUEUE_POP: []}.get(op, [b"1"])
    reply = client.send(op, name, *arguments).sync()
    assert proxy.dropped == 1
    assert (reply, client.get(name), client.send(wire.QUEUE_LEN, name).integer()) == {
        wire.ADD: (wire.encode(1), b"1", 2),
        wire.BARRIER: (b"\0", b"1", 2),
        wire.APPEND: (b"", b"1", 2),
        wire.QUEUE_PUSH: (b"", b"", 3),
        wire.QUEUE_POP: (wire.encode((2, b"first")), b"", 1),
    }[op]


def test_wake_ups_during_a_cut_are_neither_missed_nor_invented(services, interpose, connect, key):
    shard = services.shard().ready()
    proxy = interpose(shard)
    sidecar, writer = services.sidecar([proxy]).ready(), connect(services.sidecar([shard]).ready())
    fleeting, queue, barrier, untouched = key(), key(), key(), key()
    waiting, first, second, still = (
        connect(sidecar).park(name) for name in (fleeting, queue, queue, untouched)
    )
    arrived = connect(sidecar).send(wire.BARRIER, barrier, 2)
    assert arrived.sync() == b""
    cut_off(proxy, sidecar)
    writer.send(wire.SET, fleeting, b"v").delete(fleeting)
    writer.send(wire.QUEUE_PUSH, queue, b"item").send(wire.BARRIER, barrier, 2).byte()
    writer.delete(barrier)
    proxy.refusing = False
    assert (waiting.byte(), first.byte(), arrived.byte()) == (0, 0, 0)
    assert first.pop(queue) == b"item"
    assert second.sync() == still.sync() == b""


def test_an_item_meant_for_a_consumer_that_gave_up_goes_to_the_next(services, interpose, connect, key):
    shard = services.shard().ready()
    proxy, queue = interpose(shard), key()
    sidecar, other = services.sidecar([proxy]).ready(), services.sidecar([shard]).ready()
    first, second = connect(sidecar).park(queue), connect(other).park(queue)
    proxy.swallow = b"withdraw"
    assert first.send(wire.CANCEL_WAIT).byte() == 1
    connect(other).send(wire.QUEUE_PUSH, queue, b"item").sync()
    assert second.sync() == b""
    proxy.swallow = None
    proxy.cut()
    assert second.byte() == 0


def test_a_dead_sidecars_consumer_swallows_no_item(services, connect, key):
    shard, queue = services.shard().ready(), key()
    doomed, other = services.sidecars(2, [shard])
    connect(doomed).park(queue)
    consumer = connect(other).park(queue)
    doomed.kill()
    wait_until(lambda: shard.metric("shard_open_connections") == 1)
    connect(other).send(wire.QUEUE_PUSH, queue, b"item")
    assert consumer.byte() == 0


def test_a_link_that_connects_but_never_delivers_is_an_outage_too(services, interpose, connect, key):
    proxy = interpose(services.shard().ready())
    sidecar, name = services.sidecar([proxy], "--outage-timeout", 4).ready(), key()
    proxy.swallow = name
    assert connect(sidecar).send(wire.ADD, name, 1).is_closed()
    proxy.swallow = None
    wait_until(lambda: not connect(sidecar).send(wire.CHECK, [name]).is_closed())


def test_an_old_client_that_gave_up_during_an_outage_gets_no_stray_wake_up(services, interpose, connect, key):
    old_set, old_add, old_wait = 0, 3, 5
    proxy = interpose(services.shard().ready())
    sidecar, name = services.sidecar([proxy]).ready(), key()
    cut_off(proxy, sidecar)
    client = connect(sidecar, hello=wire.frame(old_set, name, b"6") + wire.frame(old_wait, [name, name]))
    wait_until(lambda: sidecar.metric("sidecar_requests_total", op="wait") == 1)
    client.send(old_add, name, 1)
    wait_until(lambda: sidecar.metric("sidecar_requests_total", op="add") == 1)
    proxy.refusing = False
    assert client.integer() == 7


def test_a_shard_does_not_trust_a_log_that_was_open_when_its_machine_crashed(services, connect, key):
    shard, name = services.shard().ready(), key()
    writing, reading = services.sidecars(2, [shard])
    connect(writing).set(name, b"v")
    writing.kill()
    shard.process.terminate()
    shard.process.wait(60)
    assert not (shard.data / "running").exists()
    shard.start()
    assert connect(reading).get(name) == b"v"
    shard.kill()
    (shard.data / "running").write_text("the id of an earlier boot")
    shard.start()
    assert connect(reading).send(wire.CHECK, [name]).is_closed()
    assert "machine" in shard.log()


def test_a_sidecar_names_the_shard_that_keeps_it_from_starting(services):
    shards = services.shards(2)
    shards[1].kill()
    sidecar = services.sidecar(shards)
    wait_until(lambda: f"waits for shard {shards[1].address}" in http_get(sidecar.metrics_port, "/readyz")[1])


def test_a_killed_shard_keeps_its_keys_and_its_waiters(services, connect, key):
    shard = services.shard().ready()
    sidecar, counter, awaited = services.sidecar([shard]).ready(), key(), key()
    client, waiting = connect(sidecar), connect(sidecar).park(awaited)
    client.add(counter, 1)
    shard.kill()
    client.send(wire.SET, awaited, b"v").send(wire.ADD, counter, 1)
    shard.start()
    assert (client.integer(), waiting.byte()) == (2, 0)
    assert sidecar.metric("sidecar_shard_reconnects_total") == 1


def test_a_wait_ends_at_the_clients_timeout_during_an_outage(services, interpose, connect, key):
    proxy = interpose(services.shard().ready())
    sidecar, name, barrier = services.sidecar([proxy]).ready(), key(), key()
    cut_off(proxy, sidecar)
    client = connect(sidecar)
    assert client.send(wire.WAIT, [name]).send(wire.CANCEL_WAIT).byte() == 1
    client.send(wire.SET, name, b"v").send(wire.WAIT, [key().ljust(100) for _ in range(1000)])
    wait_until(lambda: sidecar.metric("sidecar_requests_total", op="wait") == 2)
    assert client.send(wire.CANCEL_WAIT).byte() == 1
    assert (
        client.send(wire.SET, name, b"v").send(wire.WAIT, [name, barrier]).send(wire.CANCEL_WAIT).byte() == 1
    )
    assert (
        client.send(wire.SET, DUMP_SIGNAL, b"").send(wire.BARRIER, barrier, 1).send(wire.CANCEL_WAIT).byte()
        == 1
    )
    proxy.refusing = False
    assert client.sync() == b""
    assert (client.get(name), client.get(barrier)) == (b"v", b"1")


@pytest.mark.parametrize("mishap", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "gone"])
def test_an_outage_past_the_timeout_closes_the_connections_that_need_the_shard(
    services, connect, key, mishap
):
    shards = services.shards(2)
    sidecar = services.sidecar(shards, "--outage-timeout", 4).ready()
    waiting, bystander = connect(sidecar).park(key(0, 2)), connect(sidecar)
    valkey = shards[0].tree()[1]
    valkey.send_signal(mishap)
    wait_until(lambda: has_ended(valkey) if mishap == signal.SIGKILL else valkey.status() == "stopped")
    assert connect(sidecar).send(wire.ADD, key(0, 2), 1).is_closed()
    assert waiting.is_closed()
    assert bystander.add(key(1, 2), 1) == 1
    assert not sidecar.is_ready()
    assert sidecar.metric("sidecar_errors_total", kind="network") == 2
    assert "--outage-timeout" in sidecar.log()
    if mishap == signal.SIGSTOP:
        assert "frozen" in sidecar.log()
        valkey.resume()
    else:
        assert shards[0].process.wait(60) == 1
        assert "valkey-server ended unexpectedly" in shards[0].log()
        shards[0].start()
    sidecar.ready()
    assert bystander.add(key(0, 2), 1) == 1


def test_a_shard_that_came_back_empty_fails_only_the_requests_that_need_it(services, connect, key):
    shards = services.shards(2)
    sidecar, gone, kept = services.sidecar(shards).ready(), key(1, 2), key(0, 2)
    client, nccl = connect(sidecar), connect(sidecar)
    client.set(gone, b"v")
    client.set(kept, b"v")
    assert not nccl.check(DUMP_SIGNAL)
    nccl.add(key(1, 2), 1)
    assert zlib.crc32(DUMP_SIGNAL) % 2 == 1
    shards[1].wipe()
    wait_until(lambda: "has lost the data" in sidecar.log())
    assert client.get(kept) == b"v"
    assert not nccl.check(DUMP_SIGNAL)
    wait_until(lambda: '"lost": false, "data_lost": true' in http_get(shards[1].metrics_port, "/status")[1])
    assert sidecar.is_ready()
    assert client.send(wire.CHECK, [gone]).is_closed()
    assert sidecar.metric("sidecar_errors_total", kind="backend") == 1
    wait_until(lambda: '"lost": true' in http_get(shards[1].metrics_port, "/status")[1])
    assert not sidecar.is_ready()


def test_a_sidecar_that_never_saw_the_lost_data_still_reports_it(services, connect, key):
    shards = services.shards(2)
    first, gone = services.sidecar(shards).ready(), key(0, 2)
    connect(first).set(gone, b"v")
    first.kill()
    shards[0].wipe()
    late = services.sidecar(shards)
    wait_until(lambda: "has lost the data" in late.log())
    assert connect(late).send(wire.CHECK, [gone]).is_closed()
    assert not connect(services.sidecar(shards, "--attempt", 1).ready()).check(gone)


def test_a_shard_emptied_a_moment_after_its_first_greeting_is_noticed(services):
    shard = services.shard().ready()
    greet = (*layout.FCALL, b"greet", layout.links_key(0), b"0" * layout.LINK_ID_SIZE, 0, b"1/2")

    async def verdicts():
        valkey = await RespConnection.open(Address(shard.host, shard.port), None, b"test", lambda *_: None)
        await valkey.call(b"FUNCTION", b"LOAD", layout.LIBRARY)
        found = []
        for _ in range(20):
            await valkey.call(b"FLUSHALL")
            first, epoch = await valkey.call(*greet, b"", 0)
            await valkey.call(b"FLUSHALL")
            second, _ = await valkey.call(*greet, epoch, 0)
            found.append((first, second))
        valkey.abort("the test is over")
        return found

    assert set(asyncio.run(verdicts())) == {(b"ok", b"lost")}


def test_a_shard_that_lost_only_its_last_writes_is_noticed(services, connect, key, tmp_path):
    shard = services.shard().ready()
    sidecar, name = services.sidecar([shard]).ready(), key()
    client = connect(sidecar)
    client.add(name, 1)
    shutil.copytree(shard.data, tmp_path / "older")
    client.add(name, 1)
    shard.kill()
    shutil.copytree(tmp_path / "older", shard.data, dirs_exist_ok=True)
    shard.start()
    assert client.send(wire.ADD, name, 1).is_closed()
    assert "has lost the data" in sidecar.log()


def test_a_new_attempt_starts_empty_and_shuts_out_the_old_one(services, connect, key):
    shard, name = services.shard().ready(), key()
    old = services.sidecar([shard]).ready()
    straggler = connect(old)
    straggler.set(name, b"old")
    client = connect(services.sidecar([shard], "--attempt", 1).ready())
    assert straggler.send(wire.SET, name, b"late").is_closed()
    assert not client.check(name)
    assert shard.metric("shard_keys") == 0
    assert "now serves attempt 1" in old.log()


def test_sidecars_that_disagree_on_the_shards_are_refused(services, connect, key):
    shards = services.shards(3)
    sound = services.sidecar(shards).ready()
    muddled = services.sidecar([shards[1], shards[0], shards[2]])
    wait_until(lambda: muddled.log().count("ERROR") == 3)
    assert muddled.log().count("the same --shards") == 3
    assert connect(muddled).send(wire.GET, key()).is_closed()
    assert [connect(sound).add(key(shard, 3), 1) for shard in range(3)] == [1, 1, 1]
