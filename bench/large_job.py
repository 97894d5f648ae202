"""The operator's part in one job's start, as the job grows.

    PYTHONPATH=tests python bench/large_job.py [PODS...]

Pods of 8 ranks join within a minute of simulated time, in a random order, through real deputies and a real
registrar. The operator's own records and decisions run on that, as often as it may write a status. There is
no API server, so kopf's and the client's memory are left out: bench/operator_scale.py has those.
"""

import json
import random
import sys
import time
import tracemalloc

from compat.scenes import Scene
from rallypoint_contracts import wire
from rallypoint_contracts.roster import Roster
from rallypoint_operator.control.mirror import Mirror
from rallypoint_operator.gang.pacing import NEWS_SECONDS
from rallypoint_operator.gang.store_state import StoreReports
from rallypoint_operator.lifecycle.decide import decide
from rallypoint_operator.lifecycle.facts import Facts
from rallypoint_operator.spec.validation import parse_job
from support.deputies import PaperJob

_PASSES = 60 // NEWS_SECONDS
_SERVING = {"backlog": 65535, "attempt": 0, "lost": False, "data_lost": False}


def objects(scene, pods):
    job = scene.indexed_job()
    job["spec"] |= {"completions": pods, "parallelism": pods}
    yield from (job, *scene.store())
    for index in range(pods):
        pod = next(scene.pods())
        pod["metadata"] |= dict.fromkeys(("name", "uid"), f"llama-0-{index}-x7k2p")
        pod["metadata"]["annotations"] = {"batch.kubernetes.io/job-completion-index": str(index)}
        pod["spec"]["nodeName"] = f"gpu-{index}"
        yield json.loads(json.dumps(pod))


def rosters(job, pods):
    """With the CPU time that each took to make."""
    order = random.Random(0).sample(range(pods), pods)
    for turn in range(_PASSES + 1):
        if turn < _PASSES:
            job.hear(job.each_says(job.join, order[turn::_PASSES]))
        else:
            job.seal()
        began = time.process_time()
        yield wire.encode(job.registrar.roster()), time.process_time() - began


def measure(pods):
    job, mirror = PaperJob(pods, max(1, pods // 128)), Mirror()
    job.hear(job.each_says(job.hello))
    scene = Scene("pending", job.registrar.roster(), [_SERVING] * 2)
    body = scene.distributed_job()
    body["spec"] |= {"nodes": pods, "procsPerNode": job.ranks}
    tracemalloc.start()
    [key] = set(map(mirror.note, objects(scene, pods)))
    records = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    status, writes, seen = {}, 0, []
    for turn, (text, making) in enumerate(rosters(job, pods)):
        began = time.process_time()
        reports = StoreReports(scene.statuses, wire.decode(text, Roster, "the roster"))
        plan = decide(Facts(parse_job(body), status, mirror.observed(key), 10 + turn * NEWS_SECONDS, reports))
        writes += (plan.status != status) + len(plan.events)
        status = plan.status
        seen.append((len(text), making, time.process_time() - began, len(json.dumps(status))))
    assert status["ranks"]["joined"] == job.world, status
    roster, making, deciding, stored = map(max, zip(*seen, strict=True))
    print(
        f"{pods:6,} pods: {writes} writes; largest status {stored / 1024:.1f} KiB; "
        f"records {records / 2**20:.1f} MiB; largest roster {roster >> 10} KiB, "
        f"the last {len(text) / 1024:.1f} KiB; "
        f"at most {1000 * making:.0f} ms to make one and {1000 * deciding:.0f} ms for a pass"
    )


if __name__ == "__main__":
    for size in sys.argv[1:] or (256, 2048, 16_384):
        measure(int(size))
