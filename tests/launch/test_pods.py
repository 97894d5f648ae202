"""Nodes with networks and host names of their own, where an address really tells whose store it is."""

import re
import subprocess

import pytest

from rallypoint_operator import worker_env
from support.jobs import succeed
from support.pods import Pods
from support.processes import wait_until


@pytest.fixture
def pods():
    with Pods(2) as started:
        yield started


@pytest.fixture
def pod_job(pods, new_job):
    return lambda procs=1: new_job(2, procs, shards=pods.shards, **pods.job_options)


def injected(job, index, **variables):
    return worker_env.hook_variables(worker_env.Rpc(), str(job.hook_dir(index))) | variables


def counts(output):
    return re.findall(r"rank \d+ counted (\d+)", output)


def findings(job):
    return {found["kind"]: found for found in job.roster()["findings"]}


@pytest.mark.old_torch
def test_groups_on_localhost_stay_in_their_pods(pod_job):
    """Pod 0's rank 0 and pod 1's rank 1 come first, on one port, and must not meet."""
    job = pod_job(2)

    def start(pod, rank):
        return job.start(pod, "python $PROGRAMS/pod_sum.py", RANK=str(rank), RALLYPOINT_LOG="1")

    early = [start(0, 0), start(1, 1)]
    early[0].await_output("is captured")
    early[1].await_output("is left to PyTorch")
    output = succeed([*early, start(0, 1), start(1, 0)])
    assert sorted(re.findall(r"pod (\d) summed (\d)", output)) == [("0", "0")] * 2 + [("1", "2")] * 2


def test_the_first_pod_may_call_itself_localhost_and_the_others_may_name_it_before_it_resolves(pods, pod_job):
    job = pod_job()
    nodes = job.start_all("python $PROGRAMS/spawned.py tcp://localhost:$MASTER_PORT tcp://late:$MASTER_PORT")
    job.await_roster(lambda roster: roster["joins"], "rank 0")
    pods.resolve({**dict(zip(pods.names, pods.addresses, strict=True)), "late": pods.addresses[0]})
    assert counts(succeed(nodes)) == ["2", "2"]
    assert findings(job) == {}


@pytest.mark.old_torch
def test_injected_pods_take_the_master_from_their_launchers_flags(pod_job):
    job = pod_job()
    command = "torchrun --nnodes 2 --node_rank {} --master_addr {} --master_port 23456 "
    command += "$PROGRAMS/count.py env:// tcp://pod0:23457"
    nodes = [
        job.start(i, command.format(i, name), injected(job, i))
        for i, name in enumerate(["localhost", "pod0"])
    ]
    assert counts(succeed(nodes)) == ["2"] * 4
    assert [join["nodes"]["count"] for join in job.roster()["joins"]] == [2, 2]


def test_injected_pods_adopt_master_addr_and_stay_apart_if_each_names_itself(pod_job):
    job = pod_job()

    def start(pod, master, rank, world):
        shape = {"MASTER_ADDR": master, "MASTER_PORT": "23456", "RANK": str(rank), "WORLD_SIZE": str(world)}
        return job.start(pod, "python $PROGRAMS/count.py", injected(job, pod, **shape))

    held = [start(0, "pod0", 0, 2), start(1, "pod1", 1, 2)]
    job.await_roster(lambda roster: [join["joined"] for join in roster["joins"]] == [1, 1], "two joins apart")
    assert counts(succeed([held[0], start(1, "pod0", 1, 2)])) == ["2", "2"]
    assert held[1].code is None


def test_host_names_that_peers_cannot_reach_are_found_at_the_join(pods, pod_job):
    job = pod_job()
    pods.resolve({"pod0": "127.0.1.1"})
    job.start_all("python $PROGRAMS/count.py", WORLD_SIZE="3")
    job.await_roster(lambda roster: len(roster["findings"]) == 2, "two findings")
    found = findings(job)
    assert found["loopback_hostname"]["nodes"]["names"] == {"node-": "0"}
    assert "pod0 resolves to 127.0.1.1" in found["loopback_hostname"]["detail"]
    assert found["unresolvable_hostname"]["nodes"]["names"] == {"node-": "1"}


def test_a_mix_of_ipv4_and_ipv6_is_found_at_the_join(pods, pod_job):
    job = pod_job()
    pods.shell(1, "ip addr add fd77::2/64 dev eth0 nodad")
    pods.resolve({"pod0": pods.addresses[0], "pod1": "fd77::2"})
    job.start_all("python $PROGRAMS/count.py", WORLD_SIZE="3")
    job.await_roster(lambda roster: roster["findings"], "a finding")
    assert "node-1 is fd77::2 and node-0 is 10.77.0.1" in findings(job)["mixed_ip_families"]["detail"]


def test_a_namesake_elsewhere_is_not_this_pod_and_a_services_address_is_the_same_for_all(pods, pod_job):
    job = pod_job()
    pods.resolve({"pod0": pods.addresses[0], "pod0.other": "10.77.0.8", "pod0.service": "10.77.0.9"})
    code = (
        "from rallypoint_hook.master import Master; "
        "print(Master('pod0', False).is_named_by('pod0.other', 0), Master('pod0.service', True).scope())"
    )
    assert succeed([job.start(0, ["python", "-c", code])]) == "False 10.77.0.9\n"


def test_a_held_hosts_listener_is_not_taken_for_a_stock_server(pods, pod_job):
    job = pod_job()
    command = "torchrun --nnodes 2 --rdzv_backend c10d --rdzv_endpoint pod0:29400 --rdzv_id job "
    command += "--rdzv_conf read_timeout=200 $PROGRAMS/count.py"
    shard = pods.shards[0].tree()
    for process in shard:
        process.suspend()
    first = job.start(0, command, injected(job, 0))
    wait_until(lambda: subprocess.check_output([*pods.prefixes[0], "ss", "-Hltn", "sport = 29400"]))
    second = job.start(1, command, injected(job, 1), RALLYPOINT_LOG="1")
    second.await_output("the store at pod0:29400")
    for process in shard:
        process.resume()
    assert "left to PyTorch" not in second.output
    assert counts(succeed([first, second])) == ["2", "2"]
    assert findings(job) == {}
