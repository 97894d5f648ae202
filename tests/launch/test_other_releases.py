"""A PyTorch that lacks a name on which the hook relies. What needs it runs as on stock, on all nodes."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.jobs import PYTHON, succeed
from support.processes import free_port

C10D = "--rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:{} --rdzv_id job --rdzv_conf last_call_timeout=1"
full = pytest.mark.full


@pytest.fixture
def job_without(new_job, tmp_path):
    """Makes a job on a copy of the real PyTorch, in whose `distributed` package one name has changed."""

    def start(old, new, nodes=1):
        code = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
        real = Path(subprocess.check_output([PYTHON, "-c", code], text=True).strip())
        copy = tmp_path / "torch"
        copy.mkdir()
        for entry in real.iterdir():
            if entry.name != "distributed":
                (copy / entry.name).symlink_to(entry)
        shutil.copytree(real / "distributed", copy / "distributed")
        for path in list((copy / "distributed").rglob("*.py")):
            if old in (source := path.read_text()):
                path.write_text(re.sub(rf"\b{old}\b", new, source))
            if path.stem == old:
                path.rename(path.with_stem(new))
        return new_job(nodes, env={"PYTHONPATH": str(tmp_path), "PET_MONITOR_INTERVAL": "0.1"})

    return start


def said(output):
    return re.findall("rallypoint: (the hook .*)", output)


@pytest.mark.parametrize(
    ("name", "other"),
    [("_create_c10d_store", "_make_store"), pytest.param("init_process_group", "start_group", marks=full)],
)
def test_without_a_name_that_every_init_needs_the_hook_steps_aside(job_without, name, other):
    job = job_without(name, other)
    init = f"(getattr(dist, 'init_process_group', None) or dist.{other})('gloo')"
    program = f"import torch.distributed as dist; print('imported'); {init}; dist.barrier()"
    output = job.run(["python", "-c", program])
    [warning] = said(output)
    assert name in warning
    assert output.index("imported") < output.index(warning)
    assert job.await_roster(lambda roster: roster["findings"])[0]["detail"] == warning
    assert job.roster()["joins"] == []


@pytest.mark.parametrize(
    ("name", "other", "captured"),
    [
        ("_create_store_from_options", "_dynamic_store", ["init_process_group", "init_rpc"]),
        pytest.param("init_rpc", "start_rpc", ["init_process_group"], marks=full),
    ],
)
def test_without_a_name_that_rpc_needs_only_rpc_is_left_to_pytorch(job_without, name, other, captured):
    job = job_without(name, other, nodes=2)
    nodes = job.start_all("python $PROGRAMS/every_init.py")
    succeed(nodes)
    for node in nodes:
        [warning] = said(node.output)
        assert name in warning
        assert node.output.index("counted 2") < node.output.index(warning)
    roster = job.roster()
    assert sorted(join["function"] for join in roster["joins"]) == captured
    assert roster["findings"] == []


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("static_tcp_rendezvous", "static"),
        pytest.param("c10d_rendezvous_backend", "c10d", marks=full),
        pytest.param("start_processes", "static", marks=full),
        pytest.param("rdzv_configs", "static", marks=full),
    ],
)
def test_without_a_name_that_a_launcher_needs_it_and_its_workers_are_left_to_pytorch(
    job_without, name, backend
):
    job = job_without(name, f"other_{name}", nodes=2)
    flags = C10D.format(free_port()) if backend == "c10d" else ""
    nodes = job.start_all(f"torchrun {flags} $PROGRAMS/count.py")
    assert succeed(nodes).count("counted 2") == 2
    for node in nodes:
        [warning] = said(node.output)
        assert name in warning
    assert job.roster()["first_arrival_at"] is None


@full
def test_a_program_that_only_imports_an_unknown_launcher_is_served(job_without):
    job = job_without("start_processes", "start_workers")
    program = "import torch.distributed.run, torch.distributed as dist; dist.init_process_group('gloo')"
    assert said(job.run(["python", "-c", program])) == []
    assert job.await_roster(lambda roster: roster["first_sealed_at"])
