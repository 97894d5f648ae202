"""A job that trains, and only polls for a rank's failure, outlives whatever happens to its shards."""

import pytest

from support import wire
from support.processes import http_get, wait_until
from support.ranks import SpokenRank

SIGNALS = [b"/exception_dump", b"/default_pg/0//cuda//remote_error:0"]
OUTAGE_TIMEOUT = 2


def unseen_signal(group):
    return b"/default_pg/0//%d//cuda//remote_error:%d" % (group, group)


def poll(rank, *more):
    return any(rank.check(signal) for signal in [*SIGNALS, *more])


@pytest.mark.parametrize("mishap", ["gone", "frozen", "emptied", "unanswered"])
def test_polls_are_answered_whenever_the_first_one_came(services, interpose, connect, key, mishap):
    shard = services.shard().ready()
    proxy = interpose(shard)
    sidecar = services.sidecar([proxy], "--outage-timeout", OUTAGE_TIMEOUT).ready()
    rank = connect(sidecar, timeout=OUTAGE_TIMEOUT)
    if mishap == "unanswered":
        proxy.swallow = b"park"
    assert not poll(rank)
    proxy.swallow = None
    valkey = shard.tree()[1]
    {"gone": shard.kill, "frozen": valkey.suspend, "emptied": shard.wipe, "unanswered": shard.wipe}[mishap]()
    ending = "has lost the data" if mishap in ("emptied", "unanswered") else "gave up"
    wait_until(lambda: poll(rank, unseen_signal(1)) or ending in sidecar.log())
    assert not poll(rank, unseen_signal(1), unseen_signal(2))
    assert sidecar.metric("sidecar_errors_total") == 0
    assert sidecar.is_ready()
    assert not sidecar.is_linked()
    assert '"lost": true' not in http_get(shard.metrics_port, "/status")[1]
    for keys in [key()], [b"/mine/exception_dump"], SIGNALS:
        assert connect(sidecar).send(wire.CHECK, keys).is_closed()
    assert not sidecar.is_ready()


def test_a_signal_that_came_during_an_outage_is_seen_after_it(services, interpose, connect):
    shard = services.shard().ready()
    proxy = interpose(shard)
    sidecar = services.sidecar([proxy], "--outage-timeout", OUTAGE_TIMEOUT)
    failing, rank = connect(services.sidecar([shard]).ready()), connect(sidecar.ready())
    assert not poll(rank)
    proxy.refusing = True
    proxy.cut()
    for signal in SIGNALS:
        failing.set(signal, b"rank")
    wait_until(lambda: "gave up" in sidecar.log())
    assert not poll(rank)
    proxy.refusing = False
    wait_until(lambda: all(map(rank.check, SIGNALS)))


def test_a_check_of_a_signal_sees_what_was_written_before_it(sidecars, connect):
    signal, (writer, other) = unseen_signal(3), map(connect, sidecars[:2])
    for _ in range(20):
        assert not writer.check(signal)
        assert writer.send(wire.SET, signal, b"rank").check(signal)
        assert writer.delete(signal) == 1
    writer.set(signal, b"rank")
    assert other.check(signal)


def test_a_pod_is_not_ready_while_its_ranks_cannot_join(services, tmp_path):
    shard = services.shard().ready()
    sidecar = services.sidecar([shard], "--hook-dir", tmp_path / "hook").ready()
    shard.kill()
    wait_until(lambda: not sidecar.is_linked())
    assert sidecar.is_ready()
    rank = SpokenRank(tmp_path / "hook").join(0, 1)
    wait_until(lambda: "cannot reach shard" in http_get(sidecar.metrics_port, "/readyz")[1])
    shard.start()
    assert "port" in rank.reply()
    assert sidecar.is_ready()
    rank.die()
