"""A group of two on localhost, which adds up the numbers of its members' pods."""

import os

import torch.distributed as dist
from shared import init, say, total

pod = int(os.environ["NODE_RANK"])
init(init_method="tcp://localhost:12355", rank=int(os.environ["RANK"]), world_size=2)
say(f"pod {pod} summed {total(pod)}")
dist.destroy_process_group()
