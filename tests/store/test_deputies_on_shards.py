"""Real deputies, relays and sidecars, with shards that are killed, frozen or emptied under them."""

import itertools
import signal

import pytest

from rallypoint_engines.valkey.homes import home_of
from rallypoint_registrar.link_watch import UNLINKED_SECONDS
from support.pod_group import RelayedGroup
from support.processes import wait_until
from support.valkey import ask

JOURNALS = b"rp/0/journal/"


@pytest.fixture
def pods(services):
    with RelayedGroup(services, services.tier(2)) as group:
        yield group


def named(*homes):
    """Node names with these home shards."""
    names = (f"worker-{index}" for index in itertools.count())
    return [next(name for name in names if home_of(name, 2) == home) for home in homes]


def join_all(started, each=2, port=29500):
    places = [pod for pod in started for _ in range(each)]
    return [pod.rank().join(rank, len(places), port) for rank, pod in enumerate(places)]


def space_of(ranks):
    [space] = {rank.reply()["space"] for rank in ranks}
    return space


def restart(shard):
    shard.kill()
    shard.start().ready()


def test_direct_and_relayed_pods_meet_in_one_world_and_in_its_disputes(pods, connect):
    first, near, far = named(0, 0, 1)
    started = [*pods.start(first, direct=True), *pods.start(near, far)]
    grants = [rank.reply() for rank in join_all(started)]
    assert len({grant["space"] for grant in grants}) == 1
    connect(started[0].at(grants[0])).set(b"key", b"shared")
    assert connect(started[2].at(grants[5])).get(b"key") == b"shared"
    [join] = pods.roster()["joins"]
    assert (join["joined"], join["nodes"]["count"]) == (6, 3)
    assert [len(ask(shard, "KEYS", JOURNALS + b"verdicts/*")) for shard in pods.shards] == [2, 1]

    trickling = []
    for rank in 1, 2, 0:
        pod = started[2 if rank else 0]
        if trickling:
            pods.await_joined(len(trickling))
        trickling.append(pod.rank().join(rank, 3, port=3))
    space = space_of(trickling).encode()
    [far_journal] = ask(pods.shards[1], "KEYS", JOURNALS + b"verdicts/*")
    assert sum(space in entry for entry in ask(pods.shards[1], "LRANGE", far_journal, 0, -1)) == 1

    error = started[0].rank().join(5, 6).reply()["error"]
    assert "duplicate rank 5" in error and far in error and first in error
    lonely = started[2].rank().join(1, 3, port=2)
    pods.await_joined(1)
    assert "waiting for ranks 0,2: 1 of 3 ranks joined" in lonely.expire().reply()["error"]


def test_restarts_of_either_shard_are_a_pause_and_no_event_counts_twice(pods):
    started = pods.start(*named(0, 1, 1))
    assert "out of range" in started[1].rank().join(9, 6).reply()["error"]
    ranks = []
    for rank, shard in enumerate([1, 0, 1]):
        ranks += [started[rank].rank().join(2 * rank + local, 7) for local in range(2)]
        pods.await_joined(len(ranks))
        restart(pods.shards[shard])
    assert "disagree on the world size" in started[1].rank().join(6, 8).reply()["error"]
    assert [(error["kind"], error["count"]) for error in pods.roster()["errors"]] == [
        ("out_of_range", 1),
        ("world_size", 1),
    ]
    space_of([*ranks, started[2].rank().join(6, 7)])
    assert pods.roster()["deaths"] == []


def test_a_frozen_deputy_is_not_taken_for_dead_pods(pods):
    near, far = pods.start(*named(0, 1))
    far.rank().join(1, 3)
    pods.await_joined(1)
    pods.shards[1].process.send_signal(signal.SIGSTOP)
    rival = near.rank().join(1, 3)  # so `far` is summoned, and cannot hear it
    assert rival.reply(timeout=UNLINKED_SECONDS + 4) is None
    assert pods.roster()["sidecars"]["nodes"]["count"] == 2

    restart(pods.shards[1])
    assert "duplicate rank 1" in rival.reply()["error"]


@pytest.mark.full
def test_a_restarted_deputy_finds_the_pods_that_died_meanwhile(pods):
    far, doomed = pods.start(*named(1, 1))
    for rank, pod in (1, far), (2, doomed):
        pod.rank().join(rank, 3)
    pods.await_joined(2)
    pods.shards[1].kill()
    doomed.kill()
    pods.shards[1].start().ready()
    wait_until(lambda: pods.pending()["missing"]["ranges"] == "0,2", "the dead rank to count as missing")


def test_a_deputy_that_is_away_holds_up_only_the_worlds_of_its_own_pods(pods):
    one, other, far = pods.start(*named(0, 0, 1))
    held = [far.rank().join(1, 2)]
    pods.await_joined(1)
    pods.shards[1].kill()
    held.append(one.rank().join(0, 2))
    pods.await_joined(2)
    space_of(join_all([one, other], port=2))
    assert held[1].reply(timeout=0) is None
    late = far.rank().join(0, 2, port=3)
    assert "the store is out of reach" in late.expire().reply()["error"]
    pods.shards[1].start().ready()
    space_of(held)


@pytest.mark.parametrize("emptied", [0, pytest.param(1, marks=pytest.mark.full)])
def test_the_loss_of_either_journal_fails_held_joins_with_the_cause(pods, emptied):
    [pod] = pods.start(*named(1))
    held = pod.rank().join(1, 2)
    pods.await_joined(1)
    pods.shards[emptied].wipe()
    for rank in held, pod.rank().join(0, 1):
        assert f"{pods.shards[emptied].address} has lost the data" in rank.reply()["error"]


def journals_on(shards):
    return {
        (index, key.removeprefix(JOURNALS).partition(b"/")[0].decode()): ask(shard, "LRANGE", key, 0, -1)
        for index, shard in enumerate(shards)
        for key in ask(shard, "KEYS", JOURNALS + b"*")
    }


@pytest.mark.parametrize(
    ("inits", "each", "padding"), [(42, 2, 12_000), pytest.param(200, 48, 0, marks=pytest.mark.full)]
)
def test_journals_stay_short_over_many_inits_and_restarted_shards_go_on(pods, inits, each, padding):
    """The padding stands for the ranks of a larger job."""
    first, far = named(0, 1)
    started, spaces, longest = [*pods.start(first, direct=True), *pods.start(far)], [], {}
    standing = join_all(started, port=2)
    space_of(standing)

    def init():
        ranks = join_all(started, each=each)
        spaces.append(space_of(ranks))
        for rank in ranks:
            rank.die()

    for _ in range(inits):
        ask(pods.shards[0], "RPUSH", JOURNALS + b"events", b'["nobody",["used","%b"]]' % (b"x" * padding))
        init()
        for name, entries in journals_on(pods.shards).items():
            size = sum(map(len, entries)) if name == (0, "events") else len(entries)
            longest[name] = max(longest.get(name, 0), size)
    assert ask(pods.shards[0], "LINDEX", JOURNALS + b"events", 0).startswith(b'["snapshot"')
    bounds = {"events": 400_000, "verdicts": 38, "orders": 30, "home-events": 85}
    assert {name for _, name in longest} == bounds.keys()
    assert all(size < bounds[name] for (_, name), size in longest.items()), longest

    for shard in pods.shards:
        restart(shard)
    init()
    assert len(set(spaces)) == len(spaces)
    assert "duplicate rank 3" in started[0].rank().join(3, 4, port=2).reply()["error"]
