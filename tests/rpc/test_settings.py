"""`spec.rpc` applies where the program chose nothing. TensorPipe's threads show what it really uses."""

import pytest

from rallypoint_operator.worker_env import Rpc
from support.rpc_groups import run_on_one_host

MULTIPLEXED_LANES = 16


@pytest.mark.old_torch
def test_the_basic_channel_replaces_the_others(shared_shards):
    stock = run_on_one_host(None, 2)["threads"]
    assert stock.count("TP_UV_loop") == 1 + MULTIPLEXED_LANES

    basic = run_on_one_host(shared_shards, 2, rpc=Rpc(channels=["basic"]))["threads"]
    assert basic.count("TP_UV_loop") == 1
    assert "TP_CMA_loop" not in basic
    assert "TP_SHM_reactor" in basic


def test_the_program_keeps_what_it_chose_and_gets_the_rest(shared_shards):
    spec = Rpc(transports=["uv"], channels=["basic"])
    threads = run_on_one_host(shared_shards, 2, "--channels mpt_uv", rpc=spec)["threads"]
    assert threads == ["TP_UV_loop"] * (1 + MULTIPLEXED_LANES)
