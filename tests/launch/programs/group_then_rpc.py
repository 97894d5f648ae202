"""All ranks but the last form a process group. Then all meet for RPC, on the port in the argument."""

import os
import sys

import torch
from shared import init, say, total
from torch.distributed import rpc

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master, server = os.environ["MASTER_ADDR"], world - 1
if rank != server:
    init(init_method=f"tcp://{master}:{os.environ['MASTER_PORT']}", rank=rank, world_size=server)
    assert total() == server
options = rpc.TensorPipeRpcBackendOptions(
    init_method=f"tcp://{master}:{sys.argv[1]}", rpc_timeout=200, _transports=["uv"], _channels=["basic"]
)
rpc.init_rpc(f"w{rank}", rank=rank, world_size=world, rpc_backend_options=options)
answer = rpc.rpc_sync(f"w{server}", torch.add, (torch.zeros(1), world))
rpc.shutdown()
say(f"rank {rank} counted {answer.item():.0f}")
