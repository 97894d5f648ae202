"""The relay's decisions: what merging may change, when rounds wait, and which jobs get relays."""

import asyncio
import time

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from rallypoint_contracts import relay
from rallypoint_engines import counters
from rallypoint_engines.valkey.rounds import Round
from rallypoint_operator.sizing import pods_per_relay
from rallypoint_relay.changes import MergedChanges, share
from rallypoint_relay.waves import LONGEST_LINGER, Wave

KEYS = st.sampled_from([b"a", b"b"])
NUMBERS = st.sampled_from([1, -3, 2**63 - 1, -(2**63)])
REQUESTS = st.tuples(st.sampled_from(["add", "add", "set", "delete"]), KEYS, NUMBERS)


def apply(store, arguments):
    results, arguments = [], list(arguments)
    while arguments:
        (op, _, key, first, _), arguments = arguments[:5], arguments[5:]
        if op == b"add":
            store[key] = counters.wrap(store.get(key, 0) + first)
        elif op == b"sets":
            entries, arguments = arguments[:first], arguments[first:]
            store.update(zip(entries[::2], map(int, entries[1::2]), strict=True))
        results.append(
            store[key] if op == b"add" else 1 if op == b"sets" else int(store.pop(key, None) is not None)
        )
    return results


def changes_of(requests):
    batch = Round()
    for op, key, number in requests:
        if op == "add":
            batch.add(b"space", key, number, print)
        elif op == "set":
            batch.set(b"space", key, b"%d" % number, b"", print)
        else:
            batch.change(b"delete", b"space", key, b"", b"", print)
    return batch.parts()[0]


@given(st.lists(st.lists(REQUESTS, min_size=1, max_size=5).map(changes_of), max_size=6))
def test_merged_rounds_have_the_results_of_one_after_the_other(rounds):
    apart, together, merged = {}, {}, MergedChanges(b"relay")
    expected = [apply(apart, changes) for changes in rounds]
    places = [merged.take(changes) for changes in rounds]
    results = apply(together, merged.arguments)
    assert [share(results, merged.sums, own) for own in places] == expected
    assert together == apart


@given(st.lists(st.binary(max_size=600), max_size=5), st.integers(1, 700))
def test_frames_survive_any_split_and_either_way_of_framing(values, size):
    answer = relay.Answer(1, 2, [1, values, None])
    stream = relay.frame(answer) + b"".join(relay.frame_without_copying(answer, {}))
    splitter, decoder = relay.FrameSplitter(), relay.relay_frames(Exception)
    bodies = [body for at in range(0, len(stream), size) for body in splitter.feed(stream[at : at + size])]
    assert [decoder.decode(body) for body in bodies] == [answer] * 2


def play(arrivals):
    """The flights that pods need which arrive at these times, and the longest that one waits."""
    wave, until, flights, longest = Wave(), None, 0, 0
    for now, pod in arrivals:
        if until is not None and now >= until:
            wave.end_linger()
            until = None
        wave.arrive(pod, now)
        if until is None:
            flights += 1
            length = wave.begin_linger(now)
            until, longest = now + length if length else None, max(longest, length)
    return flights, longest


def test_one_pod_or_two_never_wait():
    assert play((step * 0.001, step % 2) for step in range(500)) == (500, 0)


def test_pods_that_come_far_apart_never_wait():
    assert play((pod * 0.9, pod) for pod in range(20)) == (20, 0)


@pytest.mark.parametrize("gap", [0.0001, 0.01])
def test_pods_that_trickle_in_share_a_few_flights(gap):
    flights, longest = play((pod * gap, pod) for pod in range(128))
    assert flights <= 10
    assert longest <= min(LONGEST_LINGER, 2 * 128 * gap)


@pytest.mark.parametrize("gap", [0.00005, 0.0001, 0.0002])
def test_the_real_timer_does_not_cut_a_fast_wave_s_linger_to_nothing(gap):
    wave = Wave()
    for pod in range(3):
        wave.arrive(pod, pod * gap)

    async def linger():
        began = time.monotonic()
        await asyncio.sleep(wave.begin_linger(2 * gap))
        return time.monotonic() - began

    assert min(uvloop.run(linger()) for _ in range(20)) > 4 * gap


def test_pods_that_each_wait_for_the_one_before_lose_little():
    wave, now, gap = Wave(), 0, 0.001
    for pod in range(128):
        wave.arrive(pod, now)
        if length := wave.begin_linger(now):
            wave.end_linger()
        now += gap + length
    assert now < 1.5 * 128 * gap


@pytest.mark.parametrize(
    ("wanted", "shards", "pods", "expected"),
    [
        (None, 1, 200, 0),
        (None, 4, 255, 0),
        (None, 4, 256, 64),
        (None, 16, 2048, 128),
        (None, 8, None, 1),
        (False, 16, 2048, 0),
        (True, 2, 3, 2),
    ],
)
def test_only_large_jobs_get_relays_unasked(wanted, shards, pods, expected):
    assert pods_per_relay(wanted, shards, pods) == expected
