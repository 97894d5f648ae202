"""On the first try node 1 dies, and node 0 goes on writing until the test lets it notice."""

import os
import sys
import time
from pathlib import Path

import torch.distributed as dist
from shared import finish, init, say, total

node = os.environ["NODE_RANK"]
first_try = not Path(f"tried-{node}").exists()
init()
store = dist.distributed_c10d._get_default_store()
# What a checkpoint helper does to find its peers.
helper = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if first_try:
    Path(f"tried-{node}").touch()
    total()
    while node == "0" and not Path("notice").exists():
        store.add("stale", 1)
        helper.add("stale", 1)
        time.sleep(0.05)
    sys.exit(3)
say(f"stale writes: {store.add('stale', 0)} and {helper.add('stale', 0)}")
finish()
