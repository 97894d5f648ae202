"""A process group, RPC of a fixed size, and dynamic RPC with a direct client of its store."""

import os

import torch.distributed as dist
from shared import TIMEOUT, await_file, finish, init
from torch.distributed import rpc

rank = int(os.environ["RANK"])
init_rpc = getattr(rpc, "init_rpc", None) or rpc.start_rpc
init()
finish()

init_rpc(f"fixed{rank}", rank=rank, world_size=2)
assert rpc.rpc_sync("fixed0", sum, ([1, 2],)) == 3
rpc.shutdown()

# A stock server that is about to close would take the other rank's next connection with it.
if rank == 0:
    open("closed", "w").close()
await_file("closed")
host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
del os.environ["WORLD_SIZE"]
init_rpc(f"dynamic{rank}", rank=rank)
direct = dist.TCPStore(host, port, timeout=TIMEOUT)
direct.set(f"here/{rank}", "")
direct.wait(["here/0", "here/1"])
assert rpc.rpc_sync("dynamic0", sum, ([1, 2],)) == 3
if rank == 0:
    await_file("left")
rpc.shutdown()
open("left", "w").close()
