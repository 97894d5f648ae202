"""Builds its own store, counts its visits there, and fails until both ranks have come twice."""

import os
import sys

import torch.distributed as dist
from shared import TIMEOUT, finish, init, restarts, total

store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=TIMEOUT)
rank = int(os.environ["RANK"])
visits = store.add(f"visits/{rank}", 1)
assert visits == restarts() + 1
init(store=dist.PrefixStore(str(visits), store), rank=rank, world_size=2)
total()
if visits == 1:
    sys.exit(3)
finish()
