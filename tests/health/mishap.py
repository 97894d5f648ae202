"""A job with one thing wrong, named by the first argument. Rank 1, or rank $CULPRIT, is at fault."""

import os
import resource
import signal
import sys
import time
from datetime import timedelta

mishap = sys.argv[1]
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
culprit = rank == int(os.environ.get("CULPRIT", 1))

# One Python of this node has had the hook, and its rank does not.
if culprit and mishap == "unhooked" and "REPLACED" not in os.environ:
    own_paths = [path for path in os.environ["PYTHONPATH"].split(":") if "rallypoint" not in path]
    os.execve(
        sys.executable, sys.orig_argv, {**os.environ, "PYTHONPATH": ":".join(own_paths), "REPLACED": "1"}
    )
if culprit and mishap in ("asleep", "impatient", "interface", "descriptors"):
    time.sleep(3600)
if culprit and mishap == "early-crash":
    raise FileNotFoundError("no such dataset")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
import torch.distributed.rpc  # noqa: E402

if mishap == "rpc-killed":
    dist.rpc.init_rpc(f"w{rank}", rank=rank, world_size=world)
    if culprit:
        time.sleep(3600)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # or `run` may stop it before it has printed its error
    dist.rpc.rpc_sync("w1", signal.raise_signal, (signal.SIGKILL,))
if culprit:
    rank, world = {"duplicate": (0, world), "world": (rank, world + 1), "range": (7, world)}.get(
        mishap, (rank, world)
    )
if mishap == "interface":
    os.environ["GLOO_SOCKET_IFNAME"] = "nowhere0"
if mishap == "descriptors":
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    world = 512
dist.init_process_group(
    "gloo", rank=rank, world_size=world, timeout=timedelta(seconds=2 if mishap == "impatient" else 600)
)
dist.barrier()

if mishap == "long-wait" and not culprit:
    dist.distributed_c10d._get_default_store().get("vocabulary\x1b[2J")
if culprit and mishap == "raises":
    raise KeyError("learning_rate")
if culprit and mishap == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
if mishap == "long-wait":
    time.sleep(3600)
dist.all_reduce(torch.ones(1))
if mishap == "none":
    time.sleep(3600)
dist.destroy_process_group()  # or Gloo's threads may abort the interpreter's exit
