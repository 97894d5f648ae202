"""Running the programs in tests/frameworks on two nodes with a sidecar each."""

import re
from pathlib import Path

from support.jobs import Job

PROGRAMS = Path(__file__).parents[1] / "frameworks" / "programs"


def run_scenarios(shards, command, procs, **env):
    """For each scenario, the ranks that passed it."""
    with Job(shards, nodes=2, procs=procs) as job:
        output = job.run(command, **env)
        for sidecar in job.sidecars.values():
            assert sidecar.metric("sidecar_requests_total", op="set"), "the job went round its sidecar"
        assert job.roster()["errors"] == []
    passes = sorted(re.findall(r"PASSED (\S+) (\d+)", output))
    return {scenario: [int(rank) for name, rank in passes if name == scenario] for scenario, _ in passes}


def on_four_ranks(*scenarios):
    return {scenario: [0, 1, 2, 3] for scenario in scenarios}
