import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rallypoint_common.errors import ProtocolError
from rallypoint_sidecar.tcpstore import codec
from support import wire
from support.wire import frame

CURRENT = [
    (wire.HELLO, [(codec.VALIDATE, codec.MAGIC)]),
    (frame(wire.SET, b"/k", b""), [(codec.SET, b"/k", b"")]),
    (frame(wire.COMPARE_SET, b"/k", b"a", b"bc"), [(codec.COMPARE_SET, b"/k", b"a", b"bc")]),
    (frame(wire.GET, b""), [(codec.GET, b"")]),
    (frame(wire.ADD, b"init/", -2), [(codec.ADD, b"init/", -2)]),
    (frame(wire.CHECK, []), [(codec.CHECK, [])]),
    (frame(wire.WAIT, [b"/a", b"/b"]), [(codec.WAIT, [b"/a", b"/b"])]),
    (frame(wire.NUM_KEYS), [(codec.NUM_KEYS,)]),
    (frame(wire.DELETE_KEY, b"/k"), [(codec.DELETE_KEY, b"/k")]),
    (frame(wire.APPEND, b"/k", b"\0"), [(codec.APPEND, b"/k", b"\0")]),
    (frame(wire.MULTI_GET, [b"/a"]), [(codec.MULTI_GET, [b"/a"])]),
    (frame(wire.MULTI_SET, []), []),
    (
        frame(wire.MULTI_SET, [(b"/a", b"1"), (b"/b", b"2")]),
        [(codec.MULTI_SET, b"/a", b"1"), (codec.NEXT_PAIR, b"/b", b"2")],
    ),
    (frame(wire.CANCEL_WAIT), [(codec.CANCEL_WAIT,)]),
    (b"\x0d0w\0\0", [(codec.PING, b"0w\0\0")]),
    (frame(wire.QUEUE_PUSH, b"/q", b"v"), [(codec.QUEUE_PUSH, b"/q", b"v")]),
    (frame(wire.QUEUE_POP, b"/q"), [(codec.QUEUE_POP, b"/q")]),
    (frame(wire.QUEUE_LEN, b"/q"), [(codec.QUEUE_LEN, b"/q")]),
    (frame(wire.LIST_KEYS), [(codec.LIST_KEYS,)]),
    (frame(wire.BARRIER, b"/b", 4), [(codec.BARRIER, b"/b", 4)]),
]
OLD = [
    (frame(0, b"/k", b"v"), [(codec.SET, b"/k", b"v")]),
    (frame(1, b"/k", b"a", b"b"), [(codec.COMPARE_SET, b"/k", b"a", b"b")]),
    (frame(2, b"/k"), [(codec.GET, b"/k")]),
    (frame(3, b"/k", 1), [(codec.ADD, b"/k", 1)]),
    (frame(4, [b"/k"]), [(codec.CHECK, [b"/k"])]),
    (frame(5, [b"/k"]), [(codec.WAIT, [b"/k"])]),
    (frame(6), [(codec.NUM_KEYS,)]),
    (frame(8, b"/k"), [(codec.DELETE_KEY, b"/k")]),
]


def read(*chunks):
    """The requests, and the complaint that ended them or whether one is unfinished."""
    reader, requests = codec.RequestReader(), []
    try:
        for chunk in chunks:
            reader.feed(chunk, requests)
    except ProtocolError as error:
        return requests, str(error)
    return requests, reader.mid_request


@pytest.mark.parametrize("dialect", [CURRENT, OLD, OLD[::-1]], ids=["current", "old set first", "old"])
def test_every_split_gives_the_same_requests(dialect):
    data = b"".join(encoded for encoded, _ in dialect)
    expected = ([request for _, requests in dialect for request in requests], False)
    for at in range(len(data) + 1):
        assert read(data[:at], data[at:]) == expected
    assert read(*(bytes([byte]) for byte in data)) == expected


@pytest.mark.parametrize(
    ("opening", "limit"),
    [(frame(wire.GET), 8192), (frame(wire.SET, b"k"), 8 * 1024 * 1024), (frame(wire.WAIT), 131072)],
)
def test_a_length_is_judged_before_its_bytes_arrive(opening, limit):
    assert read(wire.HELLO, opening, wire.encode(limit))[1] is True
    assert f"above the limit of {limit:,}" in read(wire.HELLO, opening, wire.encode(limit + 1))[1]


def test_a_claimed_length_holds_no_memory():
    reader, data = codec.RequestReader(), frame(wire.SET, b"k", 8 * 1024 * 1024)
    reader.feed(wire.HELLO + data, [])
    assert reader.held == len(data)


def test_the_keys_of_one_request_are_limited_in_all():
    assert "keys of one request" in read(wire.HELLO, frame(wire.CHECK, [b"k" * 8192] * 2048))[1]


@given(st.data())
@settings(derandomize=True, database=None, deadline=None, max_examples=500)
def test_the_shortcut_reads_a_request_as_the_reader_does_or_not_at_all(data):
    whole = data.draw(st.sampled_from([encoded for encoded, _ in CURRENT]))
    chunk = whole[: data.draw(st.integers(1, len(whole)))] + data.draw(st.binary(max_size=9))
    if request := codec.lone_request(chunk):
        assert read(wire.HELLO, chunk) == ([(codec.VALIDATE, codec.MAGIC), request], False)


@pytest.mark.parametrize("key", [b"", b"/k", b"k" * 8193])
def test_the_shortcut_takes_gets_adds_and_waits_within_the_limit(key):
    for request in (codec.GET, key), (codec.ADD, key, -2), (codec.WAIT, [key]):
        assert codec.lone_request(frame(*request)) == (request if len(key) <= codec.MAX_KEY else None)


def test_watch_key_is_refused_by_name():
    assert "WATCH_KEY" in read(frame(7, b"/k"))[1]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([encoded for encoded, _ in CURRENT + OLD]) | st.binary(max_size=9)))
def test_garbage_ends_alike_however_it_is_split(chunks):
    assert read(*chunks) == read(b"".join(chunks))
