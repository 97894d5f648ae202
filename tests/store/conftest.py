import itertools
import zlib
from contextlib import ExitStack

import pytest

from support.processes import Services
from support.proxy import Proxy
from support.wire import Wire

_serial = itertools.count()


@pytest.fixture(scope="package")
def stores(tmp_path_factory):
    """For each engine, the sidecars of one store. Tests share them, so each uses keys of its own."""
    with Services(tmp_path_factory.mktemp("stores")) as services:
        memory = services.sidecar()
        tier = services.tier(3)
        relayed = [services.relayed(tier, home=home) for home in (0, 0, 1)]
        yield {
            "sharded": services.sidecars(3, services.shards(3)),
            "relayed": [sidecar.ready() for sidecar in relayed],
            "memory": [memory.ready()] * 3,
        }


@pytest.fixture(params=["memory", "sharded", "relayed"])
def sidecars(request, stores):
    return stores[request.param]


@pytest.fixture(params=[0, 2], ids=["memory", "sharded"])
def own_sidecar(request, services):
    return services.sidecar(services.shards(request.param)).ready()


@pytest.fixture
def key():
    """Makes new keys; with arguments, one that lives on that shard of so many."""

    def make(shard=0, of=1):
        candidates = (b"/key-%d" % serial for serial in _serial)
        return next(name for name in candidates if zlib.crc32(name) % of == shard)

    return make


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda sidecar, **options: stack.enter_context(Wire(sidecar.port, sidecar.host, **options))


@pytest.fixture
def interpose():
    with ExitStack() as stack:
        yield lambda shard: stack.enter_context(Proxy(shard))
