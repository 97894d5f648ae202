"""Bad input costs its own connection and nothing else, and no client can fill the sidecar's memory."""

import contextlib
import resource
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support import wire
from support.processes import wait_until

MIB = 1024 * 1024
BAD_INPUT = {
    "wrong magic": (b"\x00\xde\xad\xbe\xef", "wrong magic"),
    "wrong second magic": (wire.HELLO + b"\x00\x00\x00\x00\x00", "wrong magic"),
    "unknown opcode": (wire.HELLO + b"\x13", "unknown opcode 19"),
    "no validate": (b"\x0d\x01\x02\x03\x04", "unknown opcode 13"),
    "http": (b"GET /healthz HTTP/1.1\r\n\r\n", "looks like HTTP"),
    "long key": (wire.HELLO + wire.frame(wire.GET, 8193), "key's length is 8,193"),
    "long value": (wire.HELLO + wire.frame(wire.SET, b"k", 8 * MIB + 1), "value's length is 8,388,609"),
    "negative length": (wire.HELLO + wire.frame(wire.APPEND, b"k", -1), "above the limit"),
    "many keys": (wire.HELLO + wire.frame(wire.MULTI_GET, 131073), "number of keys is 131,073"),
}


def resident(service):
    return psutil.Process(service.process.pid).memory_info().rss


def peak_resident(service):
    with open(f"/proc/{service.process.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_closes_that_connection_alone(sidecars, connect, key, case):
    data, complaint = BAD_INPUT[case]
    sidecar, name = sidecars[0], key()
    errors, logged = sidecar.metric("sidecar_errors_total", kind="protocol"), len(sidecar.log())
    bystander = connect(sidecar).park(name)
    assert connect(sidecar, hello=data).is_closed()
    assert sidecar.metric("sidecar_errors_total", kind="protocol") == errors + 1
    (line,) = sidecar.log()[logged:].splitlines()
    assert complaint in line
    connect(sidecar).set(name, b"v")
    assert bystander.byte() == 0


def test_a_write_that_came_before_bad_input_lands(sidecars, connect, key):
    name = key()
    assert connect(sidecars[0], hello=wire.HELLO + wire.frame(wire.SET, name, b"v") + b"\xff").is_closed()
    assert connect(sidecars[1]).get(name) == b"v"


def test_closing_before_the_first_byte_is_no_error(sidecars, connect):
    sidecar = sidecars[0]
    errors, seen = sidecar.metric("sidecar_errors_total"), sidecar.metric("sidecar_connections_total")
    connect(sidecar, hello=b"").close()
    wait_until(lambda: sidecar.metric("sidecar_connections_total") > seen)
    wait_until(lambda: sidecar.metric("sidecar_open_connections") == 0)
    assert sidecar.metric("sidecar_errors_total") == errors


def send_until_blocked(client, data, limit):
    client.socket.settimeout(1)
    sent = 0
    with contextlib.suppress(TimeoutError):
        while sent < limit:
            client.socket.sendall(data)
            sent += len(data)
    return sent


def test_a_client_that_never_reads_is_held_back(own_sidecar, connect, key):
    client, keys = connect(own_sidecar), [key() for _ in range(4)]
    for name in keys:
        client.set(name, b"x" * MIB)
    before = resident(own_sidecar)
    greedy = connect(own_sidecar).send(wire.MULTI_GET, keys * 5000)
    for request in (wire.frame(wire.GET, keys[0]), bytes([wire.PING]) + b"ping"):
        assert send_until_blocked(connect(own_sidecar), request * 10000, 200 * MIB) < 200 * MIB
    assert client.add(key(), 1) == 1
    assert resident(own_sidecar) - before < 32 * MIB
    assert all(greedy.string() == b"x" * MIB for _ in range(50))


def test_clients_that_never_finish_a_request_hold_little_and_block_nobody(own_sidecar, connect, key):
    before, unfinished = resident(own_sidecar), wire.frame(wire.SET, b"k", b"x" * 8 * MIB)[:-1]
    with ThreadPoolExecutor(20) as pool:
        stalled = [connect(own_sidecar) for _ in range(20)]
        list(pool.map(lambda client: send_until_blocked(client, unfinished, 1), stalled))
    assert connect(own_sidecar).add(key(), 1) == 1
    assert resident(own_sidecar) - before < 48 * MIB
    for client in stalled[5:]:
        client.close()
    client, name = connect(own_sidecar), key()
    client.set(name, b"y" * 8 * MIB)
    assert client.get(name) == b"y" * 8 * MIB


def test_eight_busy_ranks_keep_a_sidecar_within_64_mib(services, connect, key, tmp_path):
    sidecar = services.sidecar(
        services.shards(2), "--hook-dir", tmp_path / "hook", "--node", "node-0"
    ).ready()
    addresses = [b"/default_pg/0//cpu//0/%d" % rank for rank in range(512)]
    connect(sidecar).send(wire.MULTI_SET, [(name, name.ljust(131_000)) for name in addresses]).sync()

    def rank(client):
        client.set(name := key(), b"x" * MIB)
        assert client.wait_and_get(name) == b"x" * MIB
        assert all(client.wait_and_get(name) == name.ljust(131_000) for name in addresses)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(rank, [connect(sidecar) for _ in range(8)]))
    assert peak_resident(sidecar) < 64 * MIB


def test_nothing_grows_over_ten_thousand_cancelled_waits(services, key):
    shard = services.shard().ready()
    engines = [services.sidecar([shard]).ready(), services.sidecar().ready()]

    def cycle(sidecar, count):
        for index in range(count):
            with wire.Wire(sidecar.port) as client:
                client.park(key())
                if index % 10:
                    assert client.send(wire.CANCEL_WAIT).byte() == 1
                # A reset leaves no TIME_WAIT behind to use up the machine's ports.
                client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1, 0, 0, 0, 0, 0, 0, 0]))

    def measure(count):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(cycle, engines * 8, [count // 8] * 16))
        for sidecar in engines:
            wait_until(lambda sidecar=sidecar: sidecar.metric("sidecar_open_connections") == 0)
            assert sidecar.metric("sidecar_parked_waits") == 0
        return [*map(resident, engines), shard.metric("shard_memory_bytes")]

    warm = measure(2000)
    growth = [after - before for before, after in zip(warm, measure(10_000), strict=True)]
    # Under 100 and 20 bytes a cycle: less than any object that could have been left behind.
    assert max(growth[:2]) < 1_000_000
    assert growth[2] < 200_000


def test_running_out_of_descriptors_is_survived_and_named(own_sidecar, connect, key):
    resource.prlimit(own_sidecar.process.pid, resource.RLIMIT_NOFILE, (80, 80))
    early, crowd = connect(own_sidecar), [connect(own_sidecar, hello=b"") for _ in range(100)]
    assert crowd[-1].is_closed()
    wait_until(lambda: "too many open files" in own_sidecar.log())
    assert "RLIMIT_NOFILE" in own_sidecar.log()
    assert own_sidecar.metric("sidecar_errors_total", kind="network") > 0
    assert early.add(key(), 1) == 1
    for client in crowd:
        client.close()
    wait_until(lambda: own_sidecar.metric("sidecar_open_connections") == 1)
    assert connect(own_sidecar).add(key(), 1) == 1


def start_a_large_request(sidecar, connect):
    client = connect(sidecar)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)  # so that sent means read
    client.socket.sendall(wire.frame(wire.SET, b"/slow", 8 * MIB) + b"x" * 7 * MIB)
    return client


def test_a_client_that_trickles_a_large_request_blocks_no_other(own_sidecar, connect, key):
    slow = start_a_large_request(own_sidecar, connect)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(connect(own_sidecar, timeout=20).set, key(), b"y" * MIB)
        wait_until(lambda: slow.socket.send(b"x") and other.done())
    other.result()


def throttle_to_its_end(process):
    """As a CPU limit does, so that timers fall due together."""
    while process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.06)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.01)


@pytest.mark.parametrize("throttled", [False, True])
def test_a_large_write_that_waits_for_its_turn_lands_after_sigterm(services, connect, key, throttled):
    shards, name = services.shards(1), key()
    sidecar, other = services.sidecars(2, shards)
    start_a_large_request(sidecar, connect)
    connect(sidecar).send(wire.SET, name, b"y" * 600_000)
    sidecar.process.terminate()
    if throttled:
        throttle_to_its_end(sidecar.process)
    assert sidecar.process.wait(60) == 0
    assert len(connect(other).get(name)) == 600_000
