"""'Connection refused': a rank advertises loopback, because that is what its host name resolves to."""

import pytest

from support.jobs import Job, torch_release
from support.pods import Pods
from support.processes import wait_until
from support.rpc_groups import findings, group, leader_of, output_of_failure

LOOPBACK_NAMES = {"pod0": "127.0.1.1", "pod1": "127.0.1.1"}


@pytest.fixture(scope="module")
def pods():
    with Pods(2) as made:
        yield made


@pytest.mark.parametrize(
    ("names", "env"),
    [
        pytest.param(LOOPBACK_NAMES, {}, id="loopback"),
        pytest.param({}, {"GLOO_SOCKET_IFNAME": "eth0"}, id="unresolvable-and-only-gloo-is-told"),
    ],
)
def test_ranks_reach_each_other_whatever_their_host_names_resolve_to(pods, names, env):
    pods.resolve(names)
    gloo_forgets_why = (2, 3) <= torch_release() <= (2, 7) and not env
    symptom = "connectfullmesh failed" if gloo_forgets_why else "connection refused"
    with Job(None, **pods.job_options) as stock:
        assert symptom in output_of_failure(stock, group(1), **env).lower()
    with Job(pods.shards, **pods.job_options) as job:
        output = job.run(group(1), **env)
    leader_of(output, world_size=2)
    assert output.count("TP_SOCKET_IFNAME") == 2


def test_the_cause_is_named_where_the_interface_is_in_doubt(pods):
    pods.resolve(LOOPBACK_NAMES)
    pods.shell(1, "ip link add net1 up type veth peer name spare; ip addr add 10.78.0.2/24 dev net1")
    try:
        with Job(pods.shards, **pods.job_options) as job:
            _, leader = job.start_all(group(1))
            (finding,) = findings(job, "loopback_address")
            wait_until(lambda: finding["detail"] in leader.output, "the same words in the rank's log")
    finally:
        pods.shell(1, "ip link delete net1")
    assert "'pod1' resolves to the loopback address 127.0.1.1" in finding["detail"]
    assert "Set GLOO_SOCKET_IFNAME and TP_SOCKET_IFNAME" in finding["detail"]


def test_a_group_on_one_host_keeps_listening_on_loopback(pods):
    pods.resolve(LOOPBACK_NAMES)
    with Job(pods.shards, nodes=1, procs=2, **pods.job_options) as job:
        assert leader_of(job.run(group(2)), world_size=2)["listens_on"] == ["127.0.1.1"]


def test_a_dynamic_group_is_warned_of_its_loopback_address(pods):
    pods.resolve(LOOPBACK_NAMES)
    program = "from torch.distributed import rpc; rpc.init_rpc('ps', rank=0); rpc.shutdown()"
    with Job(pods.shards, nodes=1, **pods.job_options) as job:
        output = job.run(["env", "-u", "WORLD_SIZE", "python", "-c", program])
    assert "'pod0' resolves to the loopback address 127.0.1.1" in output
    assert "Set TP_SOCKET_IFNAME" in output
