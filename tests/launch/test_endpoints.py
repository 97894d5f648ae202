"""Launchers whose address names no pod, or that meet somewhere else."""

import importlib.util
import re
import shutil

import pytest

from rallypoint_operator import worker_env
from support.jobs import succeed
from support.pods import Pods
from support.processes import free_port

SERVICE = Pods.BRIDGE  # like a Service whose pod does not listen, it refuses
C10D = "torchrun --nnodes {} --rdzv_backend c10d --rdzv_id job --rdzv_endpoint {}:29400 --rdzv_conf {} "
COUNT = "$PROGRAMS/count.py"
QUICK = {"PET_MONITOR_INTERVAL": "0.1"}
full = pytest.mark.full


@pytest.fixture
def pods():
    with Pods(2) as started:
        started.hosts = dict(zip(started.names, started.addresses, strict=True))
        started.resolve(started.hosts | {"service": SERVICE})
        yield started


@pytest.fixture
def job(pods, new_job):
    return new_job(2, shards=pods.shards, **pods.job_options)


def start_both(job, command, injected=False):
    def variables(index):
        return worker_env.hook_variables(worker_env.Rpc(), str(job.hook_dir(index))) if injected else None

    return [job.start(index, command, variables(index), **QUICK) for index in range(2)]


def finding(roster, kind):
    return next((found for found in roster["findings"] if found["kind"] == kind), None)


def await_unresolved(job, nodes):
    def listed(roster):
        found = finding(roster, "unresolved_master")
        return (found["nodes"]["count"] if found else 0) == nodes and (found or True)

    return job.await_roster(listed, f"{nodes} nodes that wait for a name")


def sealed(job):
    return [join["expected"] for join in job.roster()["joins"] if join["sealed_at"]]


@pytest.mark.old_torch
@pytest.mark.parametrize(
    ("nodes", "patience"), [("2", 200), pytest.param("2:4", 15, marks=full)], ids=["fixed", "elastic"]
)
def test_c10d_trains_though_no_pod_takes_the_services_name_for_its_own(job, nodes, patience):
    options = f"read_timeout={patience},last_call_timeout=1"
    assert succeed(start_both(job, C10D.format(nodes, "service", options) + COUNT)).count("counted 2") == 2
    assert sealed(job) == [2]
    assert job.roster()["findings"] == []


def test_injected_c10d_tells_of_a_late_name_and_trains_once_it_resolves(pods, job):
    nodes = start_both(job, C10D.format(2, "late", "read_timeout=200") + COUNT, injected=True)
    assert "late, which does not resolve." in await_unresolved(job, 2)["detail"]
    pods.resolve(pods.hosts | {"late": SERVICE})
    assert succeed(nodes).count("counted 2") == 2
    assert sealed(job) == [2]
    assert job.roster()["findings"] == []


@pytest.mark.parametrize("server_first", [pytest.param(True, marks=full), False])
def test_a_stock_server_at_the_endpoint_is_left_alone(pods, job, server_first):
    code = (
        "import time, torch.distributed as d; s = d.TCPStore('127.0.0.1', 29400, is_master=True)\n"
        # In PyTorch 2.3 the write that makes this key ends no `wait`, and 1.13 has no `check`.
        "keys = s.num_keys(); print('serving')\nwhile s.num_keys() == keys: time.sleep(0.1)\n"
        "s.get('torch.rendezvous.job'); print('used'); time.sleep(600)"
    )
    command = C10D.format(2, Pods.BRIDGE, "read_timeout=200") + COUNT
    nodes = [] if server_first else [job.start(0, command, **QUICK)]
    job.await_roster(lambda roster: len(roster["launches"]) == len(nodes))
    job.prefixes.append(())  # the bridge's side
    server = job.start(2, ["python", "-c", code], {"MASTER_PORT": "1"})
    server.await_output("serving")
    nodes += [job.start(index, command, **QUICK) for index in range(len(nodes), 2)]
    assert succeed(nodes).count("counted 2") == 2
    server.await_output("used")
    assert (job.roster()["joins"], [one["kind"] for one in job.roster()["findings"]]) == ([], ["bypassed"])


@full
def test_a_c10d_host_on_another_pod_keeps_its_stock_store(job):
    assert (
        succeed(start_both(job, C10D.format(2, "pod1", "read_timeout=200") + COUNT)).count("counted 2") == 2
    )
    assert (job.roster()["joins"], [one["kind"] for one in job.roster()["findings"]]) == ([], ["bypassed"])


def test_the_wait_for_a_name_is_listed_only_while_it_lasts(pods, job):
    nodes = job.start_all(f"exec python {COUNT}", MASTER_ADDR="late")
    found = await_unresolved(job, 2)
    assert "late, which does not resolve and is not the job's master (10.77.0.1)" in found["detail"]
    assert all(node.output.count(found["detail"]) == 1 for node in nodes)
    nodes.pop().kill()
    assert await_unresolved(job, 1)["since"] == found["since"]
    pods.resolve(pods.hosts | {"late": pods.addresses[0]})
    await_unresolved(job, 0)
    assert succeed([*nodes, job.start(1, f"python {COUNT}", MASTER_ADDR="late")]).count("counted 2") == 2


def runs_beside_the_hook(job, nodes, reason):
    assert succeed(nodes).count("counted 2") == 2
    for node in nodes:
        [line] = re.findall("rallypoint: (.*)", node.output)
        assert reason in line and "steps aside" in line
    found = job.await_roster(lambda roster: finding(roster, "bypassed"))
    assert found["detail"] == line
    assert job.roster()["first_arrival_at"] is None


def test_a_rendezvous_in_a_file_is_left_to_pytorch_with_a_word(new_job):
    job = new_job()
    flags = f"--rdzv_backend c10d --rdzv_id job --rdzv_endpoint {job.folder}/meet --rdzv_conf store_type=file"
    runs_beside_the_hook(job, start_both(job, f"torchrun {flags} {COUNT}"), "store_type=file")


@full
@pytest.mark.skipif(
    not (shutil.which("etcd") and importlib.util.find_spec("etcd")), reason="needs etcd 3.4 and python-etcd"
)
@pytest.mark.parametrize("backend", ["etcd", "etcd-v2"])
def test_a_rendezvous_in_etcd_is_left_to_pytorch_with_a_word(new_job, backend):
    job, address = new_job(), f"127.0.0.1:{free_port()}"
    urls = f"--listen-client-urls http://{address} --advertise-client-urls http://{address}"
    etcd = job.start(0, f"etcd --enable-v2 {urls} --listen-peer-urls http://127.0.0.1:{free_port()}")
    etcd.await_output("ready to serve client requests")
    command = f"torchrun --rdzv_backend {backend} --rdzv_id job --rdzv_endpoint {address} {COUNT}"
    runs_beside_the_hook(job, start_both(job, command), f"back end {backend},")


@full
@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun_with_the_hook_on_its_own_node_only_runs_as_on_stock(job):
    """As under an MPIJob whose launcher is a worker: ssh passes on none of the container's variables."""
    ssh = job.folder / "ssh-like"
    enter = " ".join(job.prefixes[1])
    ssh.write_text(f'#!/bin/sh\nshift\nexec env -i PATH="$PATH" HOME="$HOME" {enter} sh -c "$*"\n')
    ssh.chmod(0o755)
    node = job.start(
        0,
        f"mpirun --allow-run-as-root --bind-to none --mca plm_rsh_agent {ssh} -H pod0,pod1 -x MASTER_ADDR "
        f"-x MASTER_PORT -x WORLD_SIZE -x PROGRAMS sh -c 'RANK=$OMPI_COMM_WORLD_RANK python {COUNT}'",
    )
    runs_beside_the_hook(job, [node], "mpirun")


@pytest.mark.parametrize(("local", "captured"), [(1, False), (2, True)])
@pytest.mark.parametrize(
    "names", [("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"), ("PMI_SIZE", "MPI_LOCALNRANKS")]
)
def test_only_an_mpirun_across_nodes_is_left_to_pytorch(new_job, rank_of, names, local, captured):
    job = new_job(1)
    assert rank_of(job, 0, **dict(zip(names, (2, local), strict=True))).do("init(); total()") == 1
    roster = job.await_roster(lambda roster: (roster["joins"] or roster["findings"]) and roster)
    assert (bool(roster["joins"]), bool(finding(roster, "bypassed"))) == (captured, not captured)
