"""Pods that die without a goodbye, or only go quiet, as a real shard 0 sees them through their links."""

import contextlib
import signal

import pytest

from support import wire
from support.pod_group import PodGroup, RelayedGroup
from support.processes import wait_until


@pytest.fixture(params=["direct", pytest.param("relayed", marks=pytest.mark.full)])
def pods(request, services):
    kind, shards = (PodGroup, services.shards) if request.param == "direct" else (RelayedGroup, services.tier)
    with kind(services, shards(1)) as group:
        yield group


def spaces(ranks):
    return {rank.reply()["space"] for rank in ranks}


def test_a_world_is_not_sealed_with_a_dead_pod_and_its_replacement_may_have_any_name(pods):
    first, doomed, last = pods.start("a", "b", "c")
    ranks = [first.rank().join(0, 3), doomed.rank().join(1, 3)]
    pods.await_joined(2)
    doomed.kill()
    ranks.append(last.rank().join(2, 3))
    wait_until(lambda: pods.pending()["missing"]["ranges"] == "1", "the dead rank to count as missing")
    assert pods.roster()["sidecars"]["nodes"]["names"] == {"a": "", "c": ""}
    assert "waiting for rank 1: 2 of 3 ranks joined" in ranks[2].expire().reply()["error"]
    ranks[1:] = pods.start("d")[0].rank().join(1, 3), last.rank().join(2, 3)
    assert len(spaces(ranks)) == 1


def test_successors_get_past_a_dead_world_a_dead_size_and_a_dead_host(pods, connect):
    old = pods.start("a", "b")
    sealed = [pod.rank().join(rank, 2) for rank, pod in enumerate(old)]
    grant = sealed[0].reply()
    connect(old[0].at(grant)).set(b"key", b"old")
    old[1].rank().join(2, 3, port=2)
    hosted = old[0].rank().attach(host=True, port=3).reply()
    launched = old[0].rank().attach(host=True, port=4, launchers=1, node_rank=0).reply()
    pods.await_joined(1)
    for pod in old:
        pod.kill()

    new = pods.start("c", "d")
    again, smaller = ([pod.rank().join(n, 2, port=port) for n, pod in enumerate(new)] for port in (29500, 2))
    host = new[0].rank().attach(host=True, port=3)
    launcher = new[0].rank().attach(host=True, port=4, launchers=1, node_rank=0)
    assert len(spaces(again) - {grant["space"]}) == 1
    assert len(spaces(smaller)) == 1
    assert host.reply()["space"] != hosted["space"]
    assert launcher.reply()["space"] != launched["space"]


def test_a_living_rival_is_still_a_duplicate(pods):
    first, second = pods.start("a", "b")
    first.rank().join(0, 2)
    pods.await_joined(1)
    assert "duplicate rank 0" in second.rank().join(0, 2).reply()["error"]
    assert "disagree on the world size" in second.rank().join(1, 3).reply()["error"]


def test_a_pod_that_was_cut_off_loses_nothing_if_nobody_claimed_its_place(pods, connect):
    near, far = pods.start("a", "b")
    ranks = [near.rank().join(0, 2), far.rank().join(1, 2)]
    store = connect(far.at(ranks[1].reply()))
    store.set(b"key", b"kept")
    held = far.rank().join(1, 2, port=2)
    pods.await_joined(1)
    far.links[0].refusing = True
    far.links[0].cut()
    wait_until(lambda: pods.roster()["sidecars"]["nodes"]["count"] == 1, "the pod to count as absent")
    completing = near.rank().join(0, 2, port=2)
    wait_until(lambda: pods.pending()["missing"]["ranges"] == "1", "its rank to count as missing")
    far.links[0].refusing = False
    assert len(spaces([held, completing])) == 1
    assert store.get(b"key") == b"kept"
    assert (pods.roster()["sidecars"]["nodes"]["count"], pods.roster()["deaths"]) == (2, [])


def test_a_frozen_pod_gives_way_and_is_told_so_when_it_thaws(pods):
    first, frozen, spare = pods.start("a", "b", "c")
    displaced = frozen.rank().join(1, 2)
    pods.await_joined(1)
    frozen.sidecar.process.send_signal(signal.SIGSTOP)
    replacement = spare.rank().join(1, 2)
    assert "whether pid" in spare.rank().join(1, 2).expire().reply()["error"]
    wait_until(lambda: pods.pending()["nodes"]["names"] == {"c": ""}, "the replacement's seat")
    assert len(spaces([first.rank().join(0, 2), replacement])) == 1
    frozen.sidecar.process.send_signal(signal.SIGCONT)
    assert "another pod has taken its place" in displaced.reply()["error"]
    assert "port" in frozen.rank().join(0, 1, port=2).reply()


def test_a_pod_that_froze_before_it_joined_is_found_while_others_wait_for_it(pods):
    waiting, frozen, _ = pods.start("a", "b", "merely-slow")
    wait_until(lambda: pods.roster()["sidecars"]["nodes"]["count"] == 3, "every sidecar")
    frozen.sidecar.process.send_signal(signal.SIGSTOP)
    waiting.rank().join(0, 3)
    left = {"a": "", "merely-slow": ""}
    wait_until(lambda: pods.roster()["sidecars"]["nodes"]["names"] == left, "the frozen one to be absent")


def test_a_pod_that_comes_back_too_late_loses_its_stores_and_is_never_told_missing(pods, connect):
    [cut_off] = pods.start("a")
    place = cut_off.at(cut_off.rank().join(0, 1).reply())
    store, waiter = connect(place), connect(place).park(b"never")
    store.set(b"key", b"value")
    cut_off.links[0].refusing = True
    cut_off.links[0].cut()
    assert "port" in pods.start("b")[0].rank().join(0, 1).reply()
    store.send(wire.CHECK, [b"key"])
    cut_off.links[0].refusing = False
    assert waiter.is_closed()
    with contextlib.suppress(wire.Closed):
        assert store.byte() == 0
    assert store.is_closed()
    assert "another pod has taken its place" in cut_off.sidecar.log()
    wait_until(lambda: pods.shards[0].metric("shard_keys") == 0, "its key space to be freed")


def test_a_pod_that_was_replaced_by_name_loses_its_stores_when_their_space_is_freed(pods, connect):
    [earlier] = pods.start("a")
    waiter = connect(earlier.at(earlier.rank().join(0, 1).reply())).park(b"never")
    assert "port" in pods.start("a")[0].rank().join(0, 1).reply()
    assert waiter.is_closed()


def test_looking_into_a_long_wait_does_not_count_as_needing_lost_data(services, connect, key):
    with PodGroup(services, services.shards(2)) as pods:
        [pod] = pods.start("a")
        place, found, lacking, other = pod.at(pod.rank().join(0, 1).reply()), key(1, 2), key(0, 2), key(0, 2)
        connect(place).set(found, b"")
        waiter = connect(place).park(found, lacking)
        connect(place).park(other)
        pods.shards[1].wipe()
        assert other.decode() in str(wait_until(lambda: pods.roster()["waits"], "the long waits"))
        assert found.decode() not in str(pods.roster()["waits"])
        assert pod.sidecar.is_ready()
        connect(place).set(lacking, b"")
        assert waiter.byte() == 0
