"""Running tests/rpc/programs/group.py, and reading what its ranks report."""

import json
import re
from pathlib import Path

from support.jobs import PATIENCE, PYTHON, Job
from support.processes import wait_until

PROGRAM = Path(__file__).parents[1] / "rpc" / "programs" / "group.py"


def group(ranks, flags=""):
    """The command for a node with so many ranks."""
    return f"exec {PYTHON} {PROGRAM} --ranks {ranks} {flags}"


def results(output):
    return [json.loads(text) for text in re.findall(r"RESULT (\{.*?\})", output)]


def leader_of(output, world_size):
    """The parameter server's report, after checking that it answered every trainer correctly."""
    *trainers, leader = sorted(results(output), key=lambda result: result["rank"])
    assert [trainer["total"] for trainer in trainers] == list(range(1, world_size))
    return leader


def run_on_one_host(shards, ranks, flags="", **options):
    """The leader's report. With `shards=None`, on stock PyTorch."""
    with Job(shards, nodes=1, procs=ranks, **options) as job:
        return leader_of(job.run(group(ranks, flags)), ranks)


def output_of_failure(job, command, **env):
    """What the nodes had written when the first of them failed. Empty if all succeeded."""
    nodes = job.start_all(command, **env)
    wait_until(lambda: any(n.code for n in nodes) or all(n.code == 0 for n in nodes), "the nodes", PATIENCE)
    return "".join(node.output for node in nodes) if any(node.code for node in nodes) else ""


def findings(job, kind):
    return job.await_roster(lambda roster: [one for one in roster["findings"] if one["kind"] == kind], kind)
