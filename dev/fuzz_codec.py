"""Fuzzes the request reader with atheris: `make fuzz`. Add each finding to tests/unit/test_codec.py.

Any input must end in requests, a ProtocolError or a wish for more, and the same way however it is split.
"""

import sys

import atheris

with atheris.instrument_imports(include=["rallypoint_sidecar"]):
    from rallypoint_common.errors import ProtocolError
    from rallypoint_sidecar.tcpstore.codec import RequestReader

from support.wire import HELLO


def outcome(data, chunk_size):
    reader, requests = RequestReader(), []
    try:
        for at in range(0, len(data), chunk_size):
            reader.feed(data[at : at + chunk_size], requests)
            assert reader.held <= at + chunk_size
    except ProtocolError as error:
        return requests, str(error)
    return requests, reader.held, reader.mid_request


def check(data):
    if data:
        stream = (HELLO if data[0] & 128 else b"") + data[1:]
        assert outcome(stream, data[0] % 128 + 1) == outcome(stream, len(stream) + 1)


atheris.Setup(sys.argv, check)
atheris.Fuzz()
