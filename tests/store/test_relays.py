"""Through a relay the store is the same: whatever breaks between sidecar, relay and shard is a pause."""

import contextlib
import shutil
import socket
from types import SimpleNamespace

import pytest

from rallypoint_engines.valkey import layout
from support import wire
from support.processes import Services, free_port, http_get, wait_until
from support.proxy import Proxy
from support.valkey import ask

ADDRESS = b"/default_pg/0//cpu//0/0"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Two shards. `pod` reaches each relay through a proxy, and so does each relay each shard."""
    with Services(tmp_path_factory.mktemp("relays")) as services, contextlib.ExitStack() as stack:
        shards = services.tier(2, lambda place: stack.enter_context(Proxy(place)))
        ways = [stack.enter_context(Proxy(shard.relay)) for shard in shards]
        pod = services.relayed(shards, "--outage-timeout", 60, relays=ways, home=0)
        other, direct = services.relayed(shards, home=0), services.sidecar(shards)
        yield SimpleNamespace(
            services=services, shards=shards, ways=ways, pod=pod, other=other.ready(), direct=direct.ready()
        )


@pytest.fixture
def healed(store):
    for proxy in [*store.ways, *(shard.peer for shard in store.shards)]:
        proxy.refusing, proxy.swallow, proxy.drop_reply_to, proxy.dropped = False, None, None, 0
    store.pod.linked()
    return store


def cut_off(store):
    for way in store.ways:
        way.refusing = True
        way.cut()
    wait_until(lambda: not store.pod.is_linked(), "the sidecar to notice")


def let_back(store):
    for way in store.ways:
        way.refusing = False


def relayed(shards):
    return [shard.metric("shard_relayed_sidecars") for shard in shards]


@pytest.mark.parametrize("hop", ["to the relay", "to the shard"])
@pytest.mark.parametrize("op", [wire.ADD, wire.BARRIER, wire.APPEND, wire.QUEUE_PUSH, wire.QUEUE_POP])
def test_a_change_whose_reply_was_lost_is_made_once(healed, connect, key, op, hop):
    client, name = connect(healed.pod), key(1, 2)
    client.send(wire.QUEUE_PUSH, name, b"first").send(wire.QUEUE_PUSH, name, b"second").sync()
    proxies = healed.ways if hop == "to the relay" else [healed.shards[1].peer]
    for proxy in proxies:
        proxy.drop_reply_to = name
    arguments = {wire.ADD: [1], wire.BARRIER: [1], wire.QUEUE_POP: []}.get(op, [b"1"])
    reply = client.send(op, name, *arguments).sync()
    assert any(proxy.dropped for proxy in proxies)
    assert (reply, client.get(name), client.send(wire.QUEUE_LEN, name).integer()) == {
        wire.ADD: (wire.encode(1), b"1", 2),
        wire.BARRIER: (b"\0", b"1", 2),
        wire.APPEND: (b"", b"1", 2),
        wire.QUEUE_PUSH: (b"", b"", 3),
        wire.QUEUE_POP: (wire.encode((2, b"first")), b"", 1),
    }[op]


def test_a_round_that_a_relay_still_holds_is_not_applied_after_its_sidecar_has_moved(
    services, interpose, connect, key
):
    """The first relay's flight is stuck on its way to the shard, and goes again after the second's."""
    shards = services.tier(2, interpose)
    ways = [interpose(shard.relay) for shard in shards]
    stayer = connect(services.relayed(shards, home=0).ready())
    client, name = connect(services.relayed(shards, relays=ways, home=0).ready()), key(1, 2)
    trunk = shards[1].peer
    trunk.swallow = name
    client.send(wire.ADD, name, 1)
    wait_until(lambda: trunk.swallowed)
    trunk.swallow = None
    ways[0].refusing = True
    ways[0].cut()
    assert client.integer() == 1
    trunk.cut()
    assert stayer.add(name, 1) == 2


def test_wake_ups_during_a_cut_are_neither_missed_nor_invented(healed, connect, key):
    writer = connect(healed.direct)
    fleeting, queue, barrier, untouched = key(), key(), key(), key()
    waiting, first, second, still = (
        connect(healed.pod).park(name) for name in (fleeting, queue, queue, untouched)
    )
    arrived = connect(healed.pod).send(wire.BARRIER, barrier, 2)
    assert arrived.sync() == b""
    cut_off(healed)
    writer.send(wire.SET, fleeting, b"v").delete(fleeting)
    writer.send(wire.QUEUE_PUSH, queue, b"item").send(wire.BARRIER, barrier, 2).byte()
    writer.delete(barrier)
    let_back(healed)
    assert (waiting.byte(), first.byte(), arrived.byte()) == (0, 0, 0)
    assert first.pop(queue) == b"item"
    assert second.sync() == still.sync() == b""
    writer.send(wire.QUEUE_PUSH, queue, b"next").set(untouched, b"")
    assert (second.byte(), still.byte()) == (0, 0)


def test_a_push_passes_over_a_sidecar_that_has_left_its_relay(healed, connect, key):
    queue, shard = key(0, 2), healed.shards[0]
    away, present = connect(healed.pod).park(queue), connect(healed.other).park(queue)

    def fences():
        names = ask(shard, "KEYS", layout.generation_prefix(0) + b"fences/*")
        return sum(ask(shard, "SCARD", name) for name in names)

    before, at_home = fences(), relayed(healed.shards)[1] == 0
    cut_off(healed)
    # A relay that has lost its last sidecar sends no fence. It hangs up, through a proxy.
    wait_until(
        lambda: fences() > before if at_home else ask(shard, "CLIENT", "LIST").count(b" name=relay/") == 1
    )
    connect(healed.direct).send(wire.QUEUE_PUSH, queue, b"item")
    assert (present.byte(), present.pop(queue)) == (0, b"item")
    let_back(healed)
    connect(healed.pod).add(key(0, 2), 1)
    assert away.sync() == b""


def test_a_cached_key_that_is_changed_is_never_served_stale(healed, connect):
    writer, reader = connect(healed.other), connect(healed.pod)
    writer.set(ADDRESS, b"old")
    assert reader.get(ADDRESS) == b"old"
    writer.set(ADDRESS, b"new")
    assert reader.get(ADDRESS) == b"new"


def test_pods_move_to_another_relay_while_theirs_is_away_and_then_return(services, connect, key):
    shards = services.tier(2)
    sidecar = services.relayed(shards, "--outage-timeout", 12, home=0).ready()
    counter, awaited = key(1, 2), key(1, 2)
    client, waiting = connect(sidecar), connect(sidecar).park(awaited)
    assert (client.add(counter, 1), relayed(shards)) == (1, [1, 0])
    shards[0].kill()
    assert client.add(counter, 1) == 2
    shards[0].start().ready()
    wait_until(lambda: relayed(shards) == [1, 0], "the sidecar to return")
    assert (client.add(counter, 1), waiting.sync()) == (3, b"")
    client.set(awaited, b"")
    assert waiting.byte() == 0


@pytest.mark.parametrize("kept", ["nothing", "older writes"])
def test_a_sidecar_notices_lost_data_that_no_living_relay_has_seen(services, connect, key, tmp_path, kept):
    [shard] = services.tier(1)
    sidecar, name = services.relayed([shard]).ready(), key()
    client = connect(sidecar)
    client.add(name, 1)
    shutil.copytree(shard.data, tmp_path / "older")
    client.add(name, 1)
    shard.kill()
    shutil.rmtree(shard.data)
    if kept != "nothing":
        shutil.copytree(tmp_path / "older", shard.data)
    shard.start()
    wait_until(lambda: "has lost the data" in sidecar.log())
    assert client.send(wire.ADD, name, 1).is_closed()
    wait_until(lambda: '"lost": true' in http_get(shard.metrics_port, "/status")[1])


def test_relayed_sidecars_follow_attempts_but_not_under_a_running_pod(services, connect, key):
    shards, kept = services.tier(2), key(0, 2)
    busy, idle = (services.relayed(shards, "--follow-attempts", home=0).ready() for _ in range(2))
    client = connect(busy)
    assert client.add(kept, 1) == 1
    shards[1].wipe()
    wait_until(lambda: "begins once no other pod uses" in idle.log())
    assert client.add(kept, 1) == 2
    client.close()
    wait_until(lambda: all("starting again as attempt 1" in one.log() for one in (busy, idle)))
    assert [connect(one.linked()).add(kept, 1) for one in (idle, busy)] == [1, 2]


def test_a_sidecar_links_to_the_shards_itself_where_no_relay_can_be_reached(services, connect, key):
    shards = services.shards(1)
    nowhere = [SimpleNamespace(address=f"127.0.0.1:{free_port()}")]
    sidecar = services.relayed(shards, "--outage-timeout", 4, relays=nowhere)
    wait_until(lambda: "serving" in sidecar.log())
    early, name = connect(sidecar), key()
    assert early.send(wire.SET, name, b"1").add(name, 1) == 2
    assert "links to each" in sidecar.log()


def test_a_sidecar_stays_with_a_relay_that_reaches_some_shards(services, interpose, connect, key):
    shards = services.tier(3, interpose)
    shards[2].peer.refusing = True
    sidecar = services.relayed(shards, "--outage-timeout", 4, home=1)
    wait_until(lambda: "gave up after" in sidecar.log())  # which is later than it would have left
    assert connect(sidecar).add(key(1, 3), 1) == 1
    assert "links to each" not in sidecar.log()


def test_a_relay_says_why_it_refuses_a_sidecar_and_hangs_up_on_strangers(services):
    secret = {"RALLYPOINT_PASSWORD": "secret"}
    shards = services.tier(2, env=secret)
    mistaken, short = services.relayed(shards), services.relayed(shards[:1], env=secret)
    wait_until(lambda: "check RALLYPOINT_PASSWORD" in mistaken.log())
    wait_until(lambda: "the same --shards" in short.log())
    for nonsense in (b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\3abc"):
        with socket.create_connection(("127.0.0.1", shards[0].relay.port), timeout=60) as stranger:
            stranger.sendall(nonsense)
            with contextlib.suppress(ConnectionResetError):
                assert stranger.recv(100) == b""
    assert relayed(shards) == [0, 0]
    assert "Traceback" not in shards[0].log()
