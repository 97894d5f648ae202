"""What a roster costs to make and to read: python bench/diagnosis.py [PODS]. Half of the pods are missing."""

import sys
import time
import tracemalloc
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rallypoint_contracts import wire
from rallypoint_operator.diagnosis import Observation, diagnose
from support.gangs import Gang
from support.rosters import T0


def least_cpu_ms(work):
    def once():
        began = time.process_time()
        work()
        return time.process_time() - began

    return round(1000 * min(once() for _ in range(3)))


def measure(naming, pods, procs, dealt):
    gang = Gang(naming, pods, procs, dealt)
    gang.join(range(0, pods, 2))
    roster = gang.seen().roster

    def read():
        diagnose(Observation(gang.roles, gang.workers, roster), {}, T0 + 60)

    making, reading = least_cpu_ms(lambda: wire.encode(gang.registrar.roster())), least_cpu_ms(read)
    tracemalloc.start()
    read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{pods} {naming} pods of {procs}, {'dealt' if dealt else 'declared'} order: "
        f"roster {len(wire.encode(roster)) >> 10} KiB in {making} ms; read in {reading} ms, {peak >> 20} MiB"
    )


if __name__ == "__main__":
    for shape in ("numbered", 1, False), ("numbered", 8, False), ("longest", 8, True):
        measure(shape[0], int(sys.argv[1]) if sys.argv[1:] else 16_384, *shape[1:])
