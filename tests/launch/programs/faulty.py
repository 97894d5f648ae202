"""examples/resume.py, with the faults of tests/support/faults.py."""

import ctypes
import fcntl
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

FOLDER = Path(__file__).parent
ATTEMPT, RANK = int(os.environ["RALLYPOINT_ATTEMPT"]), int(os.environ["RANK"])
SCHEDULE = json.loads((FOLDER / "schedule.json").read_text())


def check_that_earlier_attempts_are_gone():
    for earlier in range(ATTEMPT):
        with (FOLDER / f"alive-{earlier}").open("a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, RANK)
            except OSError:
                (FOLDER / "overlap").touch()
    fcntl.lockf(os.open(FOLDER / f"alive-{ATTEMPT}", os.O_RDWR | os.O_CREAT), fcntl.LOCK_SH)
    (FOLDER / f"began-{ATTEMPT}-{RANK}").touch()


def say_due(number):
    draft = FOLDER / f"draft-{RANK}"
    draft.write_text(json.dumps({"attempt": ATTEMPT, "pod": os.environ["POD"]}))
    draft.replace(FOLDER / f"due-{number}")


def wait_for(name):
    while not (FOLDER / name).exists():
        time.sleep(0.02)


def once(name):
    """Whether this is the first attempt to get here."""
    mark = FOLDER / f"{name}-{RANK}"
    first = not mark.exists()
    mark.touch()
    return first


def from_inside(number, kind):
    (FOLDER / f"done-{number}").touch()
    if kind == "segfault":
        ctypes.string_at(0)
    if kind == "stall":
        time.sleep(3600)
    raise ValueError(f"fault {number}")


def second_fault(number, is_first):
    """One rank crashes. The other is slow to stop, and loses its pod meanwhile."""
    if is_first:
        wait_for(f"armed-{number}")
        raise ValueError(f"fault {number}")
    signal.signal(signal.SIGTERM, lambda *_: say_due(number))
    (FOLDER / f"armed-{number}").touch()
    time.sleep(3600)


def from_outside(number, kind, is_target):
    if is_target:
        say_due(number)
    wait_for(f"done-{number}")
    if kind == "deleted pod":
        time.sleep(3600)
    if kind == "operator down" and is_target:
        raise ValueError(f"fault {number}")


def before_step(step):
    for number, fault in enumerate(SCHEDULE["faults"]):
        if fault["step"] != step or not once(f"met-{number}"):
            continue
        dist.barrier()  # so that no rank is stopped before it has met this fault too
        kind, is_target = fault["kind"], fault["rank"] == RANK
        if kind == "second fault":
            second_fault(number, is_target)
        elif kind not in ("crash", "segfault", "stall"):
            from_outside(number, kind, is_target)
        elif is_target:
            from_inside(number, kind)


check_that_earlier_attempts_are_gone()
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

import resume  # noqa: E402
import torch._dynamo  # noqa: E402, F401  # DDP would after init, where a slow rank looks stalled
import torch.distributed as dist  # noqa: E402

dist.init_process_group("gloo")
if dist.distributed_c10d._get_default_store().add(f"starts of {RANK}", 1) != 1:
    (FOLDER / "stale keys").touch()
resume.train(FOLDER / "checkpoint.pt", SCHEDULE["steps"], before_step)
sys.stdout.flush()
dist.destroy_process_group()
