"""With --follow-attempts, sidecars get over a shard's lost data, but never under a running job."""

import pytest

from rallypoint_engines.valkey import layout
from support import wire
from support.processes import wait_until
from support.ranks import SpokenRank
from support.valkey import ask, calls, info

FOLLOW = "--follow-attempts"


def lose(shard, *sidecars):
    shard.wipe()
    for sidecar in sidecars:
        wait_until(lambda sidecar=sidecar: "has lost the data" in sidecar.log())


def let_them_decide(healthy):
    """Until idle sidecars have looked at the shard several times since it is old enough to be believed."""
    wait_until(lambda: info(healthy, "uptime_in_seconds") > 5)
    before = calls(healthy, "hgetall")
    wait_until(lambda: calls(healthy, "hgetall") >= before + 4 or generation(healthy))


def generation(shard):
    return int(ask(shard, "HGET", layout.GENERATION_KEY, "number"))


def test_neither_an_idle_pod_nor_a_new_one_empties_shards_that_another_uses(services, connect, key):
    shards, kept = services.shards(2), key(0, 2)
    busy, idle = services.sidecars(2, shards, FOLLOW)
    client = connect(busy)
    assert client.add(kept, 1) == 1
    lose(shards[1], busy, idle)
    assert connect(busy).send(wire.GET, key(1, 2)).is_closed()
    replacement = services.sidecar(shards, FOLLOW)
    wait_until(lambda: "begins once no other pod uses" in replacement.log())
    let_them_decide(shards[0])
    assert client.add(kept, 1) == 2
    assert idle.is_ready()
    assert not replacement.is_ready()

    client.close()
    assert [connect(one.linked()).add(kept, 1) for one in (replacement, idle, busy)] == [1, 2, 3]
    assert busy.log().count("starting again as attempt 1") == 1


def test_a_workload_whose_pods_were_all_replaced_gets_going(services, connect, key):
    shards, kept = services.shards(2), key(0, 2)
    old = services.sidecar(shards, FOLLOW).ready()
    connect(old).add(kept, 1)
    lose(shards[1], old)
    old.kill()
    assert [connect(new).add(kept, 1) for new in services.sidecars(2, shards, FOLLOW)] == [1, 2]


def test_with_no_data_left_to_protect_a_new_pod_does_not_wait(services, connect, key):
    shard = services.shard().ready()
    busy = services.sidecar([shard], FOLLOW).ready()
    rank = connect(busy)
    rank.add(key(), 1)
    lose(shard, busy)
    assert connect(services.sidecar([shard], FOLLOW).ready()).add(key(), 1) == 1
    assert not rank.check(b"/exception_dump")
    assert busy.is_ready()


def test_ranks_that_wait_for_one_that_the_loss_has_failed_hold_nobody_back(services, connect, key):
    shards = services.shards(2)
    stuck, failed = services.sidecars(2, shards, FOLLOW)
    waiting, failing = connect(stuck).park(key(0, 2)), connect(failed)
    lose(shards[1], stuck, failed)
    assert failing.send(wire.GET, key(1, 2)).is_closed()
    assert waiting.is_closed()
    assert connect(failed.linked()).add(key(1, 2), 1) == 1


@pytest.mark.parametrize("lost", [0, pytest.param(1, marks=pytest.mark.full)])
def test_a_rank_between_two_inits_waits_for_the_others_and_meets_them_afresh(services, key, tmp_path, lost):
    shards, hooks = services.shards(2), [tmp_path / "early", tmp_path / "late"]
    pods = [services.sidecar(shards, FOLLOW, "--hook-dir", hook, "--node", hook.name) for hook in hooks]

    def init():
        ranks = [SpokenRank(hook).join(number, 2) for number, hook in enumerate(hooks)]
        return ranks, [wire.Wire(rank.reply()["port"]) for rank in ranks]

    assert all(pod.ready() for pod in pods)
    ranks, (early, late) = init()
    kept = key(1 - lost, 2)
    assert [early.add(kept, 1), late.add(kept, 1)] == [1, 2]
    lose(shards[lost], *pods)
    early.close()
    wait_until(lambda: "begins once no other pod uses" in pods[0].log())
    impatient = SpokenRank(hooks[0]).join(0, 2).expire()
    assert "once no other pod uses the store" in impatient.reply()["error"]
    ranks[0].join(0, 2)
    let_them_decide(shards[1 - lost])
    assert late.add(kept, 1) == 3
    late.close()
    # The hook asks again when its sidecar closes the connection, and gives up on any other error.
    assert ranks[0].reply() == {"error": "the gateway closed the connection"}
    assert all(pod.linked() for pod in pods)
    again, (early, late) = init()
    with early, late:
        assert [early.add(key(lost, 2), 1), late.add(kept, 1)] == [1, 1]
    for rank in *ranks, *again, impatient:
        rank.die()


def test_a_rank_that_asks_before_its_sidecar_knows_the_attempt_is_not_refused(services, tmp_path):
    shard = services.shard().ready()
    services.sidecar([shard], "--attempt", 2).ready().kill()
    shard.kill()
    new = services.sidecar([shard], FOLLOW, "--hook-dir", tmp_path / "hook")
    wait_until(lambda: "serving" in new.log())
    rank = SpokenRank(tmp_path / "hook").join(0, 1)
    assert rank.reply(0.2) is None
    shard.start()
    assert rank.reply() == {"error": "the gateway closed the connection"}
    assert new.linked()
    assert "port" in rank.join(0, 1).reply()
    rank.die()
