"""The small decisions of the sharded engine."""

import pytest

from rallypoint_engines.torch_keys import (
    is_never_deleted,
    is_polled,
    is_write_once,
    resembles_pytorchs,
    successors,
)
from rallypoint_engines.valkey import layout
from rallypoint_engines.valkey.cache import WriteOnceCache
from rallypoint_engines.valkey.leases import Lease
from rallypoint_engines.valkey.reads import Reader
from rallypoint_engines.valkey.rounds import Round
from rallypoint_engines.valkey.timing import MAX_BACKOFF, backoff


@pytest.mark.parametrize(
    "key",
    [
        b"/default_pg/0//cpu//0/17",
        b"/default_pg/0//3//cpu//0/0",
        b"/0//cpu//0/0",
        b"/default_pg/0//" + b"5e" * 20 + b"//cpu//0/0",
        b"//worker/attempt_0/default_pg/1/0/1",
        b"/default_pg/0/0/rank_3",
        b"/default_pg/0//cuda//0",
        b"/default_pg/0//CUDASymmetricMemory/2/3",
        b"/rpc_prefix_0/names/4",
        b"/rpc_prefix_0/addrs/trainer",
    ],
)
def test_pytorchs_write_once_keys_are_known(key):
    assert is_write_once(key)
    assert is_never_deleted(key)
    assert resembles_pytorchs(key)


@pytest.mark.parametrize(
    "key",
    [
        b"init/",
        b"/step/0/1",
        b"/cpu/0/1",
        b"/mine//cpu//0/1",
        b"/default_pg/17",
        b"/default_pg/7/3",
        b"/default_pg/loss/3",
        b"/default_pg/0//cpu//0/1\n",
        b"/default_pg/0//cuda//2:3",
        b"/default_pg/0//cuda//UniqueNCCLID:1",
        b"/default_pg/store_based_barrier_key:0",
        b"/default_pg/0//CUDASymmetricMemory/2",
        b"/rpc_prefix_0/addrs/of/mine",
        b"/rpc_prefix_0/shutdown/READY_ID_1",
        b"/torch.rendezvous.job",
    ],
)
def test_other_keys_are_not_taken_for_them(key):
    assert not is_write_once(key)


def test_only_nccls_own_keys_count_as_polled():
    polled = [b"/exception_dump", b"/default_pg/0//cuda//remote_error:0", b"/0//cuda//tp//remote_error:tp"]
    assert all(is_polled(key) and resembles_pytorchs(key) for key in polled)
    users = [b"/mine/exception_dump", b"/exception_dump/1", b"/remote_error:0", b"/a//remote_error:b"]
    assert not any(map(is_polled, users))


def test_successors_count_on_from_a_rank():
    assert successors(b"/cpu//0/9", 2) == [b"/cpu//0/10", b"/cpu//0/11"]
    assert successors(b"/addrs/ps", 2) == []


def test_reconnects_spread_out_and_slow_down():
    first, late = ([backoff(failures) for _ in range(1000)] for failures in (0, 500))
    assert max(first) < 0.1 < max(late) <= MAX_BACKOFF
    assert len({int(10 * delay / MAX_BACKOFF) for delay in late}) == 10


def test_adds_to_one_key_merge_unless_another_change_comes_between():
    batch, totals = Round(), []
    batch.add(b"space", b"key", 2, totals.append)
    batch.add(b"space", b"key", 3, totals.append)
    batch.change(b"delete", b"space", b"key", b"", b"", lambda _: None)
    batch.add(b"space", b"key", 7, totals.append)
    assert b"".join(batch.encode(b"prefix", b"link")[0]).count(b"\r\nadd\r\n") == 2
    batch.complete([[105, 1, 7]])
    assert totals == [102, 105, 7]


def test_no_key_space_name_covers_another():
    prefixes = [layout.space_prefix(0, name) for name in ("a", "a/b", "a*", "a%2Fb", "")]
    assert not any(one.startswith(other) for one in prefixes for other in prefixes if one is not other)
    assert not set(b"*?[\\") & set(b"".join(prefixes))


def test_a_value_that_was_on_its_way_when_it_went_stale_is_not_cached():
    batch, cache, key = Round(), WriteOnceCache(), b"/default_pg/0//cpu//0/0"
    batch.lease = Lease(lambda: None)
    reader = Reader(b"space/", [batch], cache)
    reader.look_up([key], lambda _: None, read_ahead=False)
    cache.clear()
    batch.complete([1, [b"old"]])
    assert reader.values == {}
