"""Puts a checkpointing DDP job through seeded faults, on whatever runs its pods.

The schedule is a file in a folder that all pods share. tests/launch/programs/faulty.py causes the faults that
come from inside a rank. For any other it says that the fault is due, and waits until the test has caused it.
"""

import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.jobs import base_environment
from support.processes import wait_until

ROOT = Path(__file__).parents[2]
NODES, STALL_TIMEOUT, PATIENCE = 2, 6, 280
# The cause of the restart that each must bring.
CAUSES = {
    "crash": "WorkerFailed",
    "segfault": "WorkerFailed",
    "stall": "Stalled",
    "deleted pod": "Disruption",
    "killed sidecar": None,
    "killed shard": None,
    "second fault": "WorkerFailed",
    "operator down": "WorkerFailed",
}


def schedule(seed, count, kinds=tuple(CAUSES)):
    """Each kind comes once before any comes again. The first comes after the first checkpoint."""
    dice, faults, step = random.Random(seed), [], 10
    while len(faults) < count:
        for kind in dice.sample(kinds, len(kinds)):
            step += dice.randint(2, 7)
            faults.append({"kind": kind, "step": step, "rank": dice.randrange(NODES)})
    return faults[:count]


def prepare(folder, faults):
    """The command's last words."""
    for program in ROOT / "examples/resume.py", ROOT / "tests/launch/programs/faulty.py":
        shutil.copy(program, folder)
    steps = faults[-1]["step"] + 5
    (folder / "schedule.json").write_text(json.dumps({"faults": faults, "steps": steps}))
    return steps


def undisturbed(folder, steps, python=sys.executable):
    """The weights, on stock PyTorch."""
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", str(NODES)]
    argv = [*torchrun, folder / "resume.py", folder / "undisturbed.pt", "--steps", str(steps)]
    (weights,) = set(weights_in(subprocess.check_output(argv, env=base_environment(), text=True)))
    return weights


def weights_in(output):
    return re.findall(r"weights (\[.*\])", output)


def inflict(gang, folder, faults):
    """Returns the cause and the rank of each restart that there must have been."""

    def reached(name):
        wait_until(lambda: gang.check() or (folder / name).exists(), f"{name} of {faults}", PATIENCE)

    for number, fault in enumerate(faults):
        kind, rank = fault["kind"], fault["rank"]
        if kind in ("crash", "segfault", "stall"):
            reached(f"done-{number}")
            continue
        reached(f"due-{number}")
        start = json.loads((folder / f"due-{number}").read_text())
        if kind == "operator down":
            with gang.without_operator():
                (folder / f"done-{number}").touch()
                reached(f"began-{start['attempt'] + 1}-{rank}")
            continue
        if kind == "killed shard":
            gang.kill_shard(rank)
        else:
            cause = {
                "deleted pod": gang.delete,
                "second fault": gang.kill,
                "killed sidecar": gang.kill_sidecar,
            }
            cause[kind](start["pod"])
        (folder / f"done-{number}").touch()
    return [(CAUSES[fault["kind"]], fault["rank"]) for fault in faults if CAUSES[fault["kind"]]]
