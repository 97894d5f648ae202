"""Random sequences from real torch clients must get the answers that PyTorch's own server gives."""

import itertools
from datetime import timedelta

import pytest
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

from support.processes import Services

# The last two are keys that the sharded engine caches.
KEYS = st.sampled_from(["a", "b", "c", "d/é", "cpu/1", "/cpu//0/1", "/cpu//0/2"])
VALUES = st.sampled_from(
    [b"", b"0", b"7", b" +007x", b"-9223372036854775808", b"abc", b"\xff\0", b"9" + b"x" * 9000]
)
DELTAS = st.sampled_from([0, 1, -3, 2**53 + 1, 2**63 - 1, -(2**63)])
KEY_LISTS = st.lists(KEYS, max_size=4)
OPERATIONS = st.one_of(
    st.tuples(st.sampled_from(["set", "append", "queue_push"]), KEYS, VALUES),
    st.tuples(st.sampled_from(["get", "delete_key", "queue_len", "queue_pop"]), KEYS),
    st.tuples(st.sampled_from(["check", "wait", "multi_get"]), KEY_LISTS),
    st.tuples(st.just("add"), KEYS, DELTAS),
    st.tuples(st.just("compare_set"), KEYS, VALUES, VALUES),
    st.tuples(st.just("multi_set"), st.lists(st.tuples(KEYS, VALUES), max_size=4)),
    st.tuples(st.just("barrier"), KEYS, st.integers(1, 3)),
    st.tuples(st.sampled_from(["num_keys", "list_keys"])),
)
LONG, SHORT = timedelta(seconds=60), timedelta(milliseconds=2)
_examples = itertools.count()


class Store:
    """Three torch clients of one store, through three ports."""

    def __init__(self, ports):
        self.ports = ports
        self.clients = [self.connect(index) for index in range(len(ports))]

    def connect(self, index):
        return dist.TCPStore("127.0.0.1", self.ports[index], timeout=LONG)

    def apply(self, index, prefix, operation):
        client = self.clients[index]
        try:
            answer = call(client, prefix, *operation)
            client.check([])  # as the hook does, since the next call may come from another client
        except dist.DistNetworkError:
            self.clients[index] = self.connect(index)
            return "closed"
        except dist.DistError as error:
            client.check([])
            return type(error).__name__
        return answer


def call(client, prefix, op, *arguments):
    store = dist.PrefixStore(prefix, client)
    match op:
        case "get" | "wait" | "multi_get":
            # Only a call that is bound to time out gets a short time-out, so that speed decides nothing.
            keys = [arguments[0]] if op == "get" else arguments[0]
            client.set_timeout(LONG if store.check(keys) else SHORT)
            try:
                return getattr(store, op)(*arguments)
            finally:
                client.set_timeout(LONG)
        case "barrier":
            key, size = arguments
            # Whether it passes depends on speed, so the count that it leaves is compared.
            try:
                client.barrier(f"{prefix}/{key}", size, SHORT)
            except dist.DistStoreError:
                client.check([])
            return store.add(key, 0)
        case "queue_pop":
            return store.queue_pop(*arguments, block=False)
        case "multi_set":
            return store.multi_set([key for key, _ in arguments[0]], [value for _, value in arguments[0]])
        case "list_keys":
            return sorted(client.list_keys())
    return getattr(store, op)(*arguments)


@pytest.fixture(scope="module")
def three_stores(tmp_path_factory):
    with (
        Services(tmp_path_factory.mktemp("against-stock")) as services,
        pytest.MonkeyPatch.context() as patch,
    ):
        # PyTorch asks DNS for a name at each connection and time-out, which can stall for seconds.
        patch.setenv("RES_OPTIONS", "attempts:0")
        server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        memory, sharded = services.sidecar(), services.sidecars(3, services.shards(3))
        yield [
            Store([server.port] * 3),
            Store([memory.ready().port] * 3),
            Store([sidecar.port for sidecar in sharded]),
        ]


def compare(three_stores, steps):
    prefix = f"example-{next(_examples)}"  # queues cannot be listed, so each example has its own
    for client in (store.clients[0] for store in three_stores):
        for key in client.list_keys():
            client.delete_key(key)
    for index, operation in steps:
        # Cached keys may be briefly stale on another sidecar once overwritten, so one client has them all.
        index = 0 if "//" in repr(operation) else index
        stock, memory, sharded = (store.apply(index, prefix, operation) for store in three_stores)
        assert memory == stock, operation
        assert sharded == stock, operation


STEPS = st.lists(st.tuples(st.integers(0, 2), OPERATIONS), min_size=10, max_size=40)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(steps=STEPS)
def test_both_engines_answer_as_pytorch_does(three_stores, steps):
    compare(three_stores, steps)


@pytest.mark.full
@pytest.mark.timeout(1800)
@settings(max_examples=600, deadline=None, database=None)
@given(steps=STEPS)
def test_both_engines_answer_as_pytorch_does_at_length(three_stores, steps):
    compare(three_stores, steps)
