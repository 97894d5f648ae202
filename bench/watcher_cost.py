"""What the watcher costs a rank: its thread's CPU time, and the step time with and without it.

    python bench/watcher_cost.py

Two real ranks on Gloo, each in five groups, train a small model with DDP. Its steps are short and mostly
Python, so they lose as much as any can to a thread that wants the GIL.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from rallypoint_hook.names import WATCH

RALLYPOINT = str(Path(sys.executable).with_name("rallypoint"))
LIMIT = 0.002
WARM_UP_STEPS = 100


def watchers_cpu():
    for thread, frame in sys._current_frames().items():
        while frame.f_back:
            frame = frame.f_back
        if Path(frame.f_code.co_filename).name == "watcher.py":
            return time.clock_gettime(time.pthread_getcpuclockid(thread))
    return 0.0


def train(steps):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    for _ in range(4):
        dist.new_group()
    layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(20)))
    model, batch = torch.nn.parallel.DistributedDataParallel(layers), torch.ones(32, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def timed_step():
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        return time.perf_counter() - began

    for _ in range(WARM_UP_STEPS):
        timed_step()
    before = watchers_cpu()
    seconds = sum(timed_step() for _ in range(steps))
    print(json.dumps({"step": seconds / steps, "share": (watchers_cpu() - before) / seconds}))
    dist.destroy_process_group()


def one_run(steps, watched):
    command = [
        RALLYPOINT,
        "run",
        "--nodes",
        "2",
        "--",
        sys.executable,
        __file__,
        "--rank",
        f"--steps={steps}",
    ]
    output = subprocess.check_output(
        command, env=os.environ | {WATCH: watched, "OMP_NUM_THREADS": "1"}, text=True
    )
    ranks = [json.loads(line) for line in re.findall(r"\{.*\}", output)]
    return {name: max(rank[name] for rank in ranks) for name in ("step", "share")}


def compare(pairs, steps):
    runs = {"1": [], "0": []}
    for pair in range(pairs):
        for watched in "01" if pair % 2 else "10":
            runs[watched].append(one_run(steps, watched))
    assert all(run["share"] for run in runs["1"]) and not any(run["share"] for run in runs["0"])
    share = statistics.median(run["share"] for run in runs["1"])
    print(f"the watcher's thread takes {share:.3%} of a core")
    for watched, name in ("1", "with"), ("0", "without"):
        times = [1000 * run["step"] for run in runs[watched]]
        print(f"a step {name} it: {statistics.median(times):.2f} ms ({min(times):.2f} to {max(times):.2f})")
    if share >= LIMIT:
        sys.exit(f"that is not under {LIMIT:.1%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=5, help="runs with the watcher, and as many without")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.rank:
        train(flags.steps)
    else:
        compare(flags.pairs, flags.steps)


if __name__ == "__main__":
    main()
