"""What the watcher costs a rank: its thread's CPU time, and the time of a training step with and without it.

    python bench/watcher.py [--seconds 20] [--pairs 3]

Two ranks train a small model with DDP on Gloo under `rallypoint run`, in five groups. Small steps, in which
Python holds the GIL much of the time, are the worst case for a second thread.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path


def watcher_seconds() -> float:
    threads = set(sys._current_frames()) - {threading.get_ident()}
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread)) for thread in threads)


def rank(seconds: float) -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    for _ in range(4):
        dist.new_group()
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
    )

    def train(seconds: float) -> tuple[float, float]:
        began, used, steps, done = time.monotonic(), watcher_seconds(), 0, torch.zeros(1)
        while not done:
            for _ in range(20):
                model(torch.ones(32, 64)).sum().backward()
            steps += 20
            done += time.monotonic() - began >= seconds
            dist.all_reduce(done)
        took = time.monotonic() - began
        return took / steps, (watcher_seconds() - used) / took

    train(2)
    result = train(seconds)
    if dist.get_rank() == 0:
        print(json.dumps(result))
    dist.destroy_process_group()


def measure(seconds: float, watch: bool) -> tuple[float, float]:
    command = [Path(sys.executable).with_name("rallypoint"), "run", "--nodes", "2", "--"]
    command += [sys.executable, __file__, "--rank", "--seconds", str(seconds)]
    environment = {**os.environ, "RALLYPOINT_WATCH": str(int(watch)), "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=environment, text=True).partition("] ")[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        rank(options.seconds)
        return
    ratios, shares = [], []
    for pair in range(options.pairs):
        runs = {watch: measure(options.seconds, watch) for watch in (pair % 2 == 0, pair % 2 == 1)}
        ratios.append(runs[True][0] / runs[False][0])
        shares.append(runs[True][1])
        print(f"a step: {runs[True][0] * 1e3:.2f} ms watched, {runs[False][0] * 1e3:.2f} ms not")
    print(f"the watcher's thread: {statistics.median(shares):.3%} of a core")
    print(
        f"step time, watched to not: {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
    )


if __name__ == "__main__":
    main()
