"""Real `init_process_group` on stock PyTorch and through `rallypoint run`, to see what small jobs pay.

Run as a script, this file is one node: it imports torch once, forks its ranks, and prints their times.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SHAPES = [(2, 2), (2, 8), (8, 8), (16, 8)]


def _slowest(outputs, world):
    seconds = [float(text) for text in re.findall(r"init took (\S+)", "".join(outputs))]
    assert len(seconds) == world, outputs
    return max(seconds)


def _stock(nodes, procs, folder):
    from support.processes import free_port

    env = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "WORLD_SIZE": str(nodes * procs),
    }
    command = [sys.executable, __file__, folder, str(nodes), str(procs)]
    started = [
        subprocess.Popen(command, env={**env, "NODE_RANK": str(node)}, stdout=subprocess.PIPE, text=True)
        for node in range(nodes)
    ]
    return _slowest([node.communicate()[0] for node in started], nodes * procs)


def _ours(nodes, procs, folder):
    from support.processes import RALLYPOINT

    flags = ["--nodes", nodes, "--procs-per-node", procs, "--shards", 1]
    command = [RALLYPOINT, "run", *flags, "--", sys.executable, __file__, folder, nodes, procs]
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return _slowest([ended.stdout], nodes * procs)


def run(report, options):
    for nodes, procs in SHAPES:
        times = {_stock: [], _ours: []}
        for start in [_stock, _ours] * options.pairs:
            with tempfile.TemporaryDirectory() as folder:
                times[start].append(start(nodes, procs, folder))
        theirs, mine = times.values()
        ratio = median(b / a for a, b in zip(theirs, mine, strict=True))
        report.row("Real init", ranks=nodes * procs, stock_s=median(theirs), ours_s=median(mine), ratio=ratio)


def node(folder, nodes, procs):
    import torch
    import torch.distributed as dist

    index = int(os.environ["NODE_RANK"])
    (folder / str(index)).touch()
    while len(arrived := list(folder.iterdir())) < nodes:
        time.sleep(0.05)
    start = max(path.stat().st_mtime for path in arrived) + 1.5
    for local in range(procs):
        if os.fork() == 0:
            rank = index * procs + local
            # Rank 0 goes first: a stock client that finds no server backs off for half a second or more.
            time.sleep(max(0, start - (0.25 if rank == 0 else 0) - time.time()))
            dist.init_process_group("gloo", rank=rank, world_size=nodes * procs)
            took, total = time.time() - start, torch.ones(1)
            dist.all_reduce(total)
            assert total.item() == nodes * procs
            os.write(1, b"init took %f\n" % took)
            dist.barrier()
            os._exit(0)
    for _ in range(procs):
        os.wait()


if __name__ == "__main__":
    node(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
