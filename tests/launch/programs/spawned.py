"""mp.spawn with tcp://. The arguments are node 0's URL and the other nodes'."""

import os
import sys

import torch
from shared import finish, init

NODE, PROCS = int(os.environ["NODE_RANK"]), int(os.environ["PET_NPROC_PER_NODE"])


def main(local_rank):
    world = int(os.environ["WORLD_SIZE"])
    init(init_method=sys.argv[2 if NODE else 1], rank=NODE * PROCS + local_rank, world_size=world)
    finish()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=PROCS)
