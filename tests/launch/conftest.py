import contextlib
import tempfile
from pathlib import Path

import pytest

from support.job_fixtures import *  # noqa: F403
from support.jobs import Job
from support.puppets import Puppeteer
from support.runs import run  # noqa: F401

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def new_job(shared_shards):
    with contextlib.ExitStack() as stack:

        def start(nodes=2, procs=1, shards=shared_shards, env=None, **options):
            env = {"PROGRAMS": str(PROGRAMS), **(env or {})}
            return stack.enter_context(Job(shards, nodes, procs, env=env, **options))

        yield start


@pytest.fixture(scope="session")
def puppeteer():
    with (
        tempfile.TemporaryDirectory(prefix="puppets-") as folder,
        contextlib.closing(Puppeteer(PROGRAMS / "puppeteer.py", Path(folder))) as started,
    ):
        yield started


@pytest.fixture
def rank_of(puppeteer):
    """Makes a process that is one of a job's ranks, by default on the node of that number."""

    def start(job, rank, node=None, **variables):
        node = rank % job.role.nodes if node is None else node
        chosen = {name: str(value) for name, value in {"RANK": rank, **variables}.items()}
        return puppeteer.puppet(job.variables(node) | chosen)

    yield start
    puppeteer.kill_puppets()
