"""The shapes of the cached keys, held to what real ranks write."""

import os
import re
import subprocess

import pytest

from rallypoint_engines.torch_keys import is_write_once
from support import wire
from support.jobs import PYTHON
from support.valkey import ask

pytestmark = pytest.mark.old_torch

PROGRAM = """
import sys, torch.distributed as dist, torch.distributed.rpc as rpc
rank = int(sys.argv[1])
dist.init_process_group("gloo", rank=rank, world_size=2)
dist.new_group([0, 1])
rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2)
rpc.shutdown()
"""


def test_what_ranks_tell_each_other_is_cached_and_never_written_again(services, connect):
    shard = services.shard().ready()
    sidecar = services.sidecar([shard]).ready()
    env = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(sidecar.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        "TP_SOCKET_IFNAME": "lo",
    }
    ranks = [subprocess.Popen([PYTHON, "-c", PROGRAM, rank], env=env) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    client = connect(sidecar)
    keys = [client.string() for _ in range(client.send(wire.LIST_KEYS).integer())]
    of_a_rank = {name for name in keys if re.search(rb"(/|/worker|pg/\d/0/rank_)[01]\Z", name)}
    assert len(of_a_rank) >= 10
    assert set(filter(is_write_once, keys)) == of_a_rank
    assert b"LEASED" not in ask(shard, "INFO", "errorstats")
