"""Every common way of starting PyTorch, unchanged, through a sidecar for each node and two shards."""

import re

import pytest

from support.jobs import succeed, torch_release
from support.processes import free_port, wait_until

old_torch = pytest.mark.old_torch
C10D = "--rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:{} --rdzv_id job --rdzv_conf last_call_timeout=1"
QUICK = {"PET_MONITOR_INTERVAL": "0.1"}


@pytest.fixture
def new_job(new_job):
    return lambda *shape, **options: new_job(*shape, env=QUICK, **options)


def counted(output):
    return sorted((int(rank), int(count)) for rank, count in re.findall(r"rank (\d+) counted (\d+)", output))


def everyone(world, times=1):
    return sorted([(rank, world) for rank in range(world)] * times)


def sealed_worlds(job):
    return sorted(join["expected"] for join in job.roster()["joins"] if join["sealed_at"])


@old_torch
def test_static_torchrun_with_private_groups_beside_the_jobs(new_job):
    job = new_job(2, 2)
    assert counted(job.run("torchrun $PROGRAMS/private_groups.py")) == everyone(4)
    assert sealed_worlds(job) == [1, 4]


@old_torch
def test_a_script_run_twice_with_rank_0_late(new_job):
    job = new_job()
    early = job.start(1, "python $PROGRAMS/private_groups.py && python $PROGRAMS/count.py")
    first = succeed([job.start(0, "python $PROGRAMS/private_groups.py")])
    job.await_held(1)
    assert counted(first + succeed([early, job.start(0, "python $PROGRAMS/count.py")])) == everyone(
        2, times=2
    )


@old_torch
def test_spawn_with_tcp_on_a_port_of_its_own(new_job):
    job, port = new_job(2, 2), free_port()
    output = job.run(f"python $PROGRAMS/spawned.py tcp://localhost:{port} tcp://$MASTER_ADDR:{port}")
    assert counted(output) == everyone(4)
    assert [join["port"] for join in job.roster()["joins"]] == [port]


@old_torch
def test_a_smaller_process_group_and_then_rpc_on_a_second_port(new_job):
    job = new_job(2, 2)
    assert counted(job.run(f"torchrun $PROGRAMS/group_then_rpc.py {free_port()}")) == everyone(4)
    assert sealed_worlds(job) == [3, 4]


def test_only_the_node_restarts_whose_rank_died_beside_a_held_sibling(new_job):
    job = new_job(2, 2)
    nodes = job.start_all("torchrun --max_restarts 1 $PROGRAMS/dies_before_init.py")
    job.await_held(3)
    (job.folder / "die").touch()
    output = succeed(nodes)
    assert counted(output) == everyone(4)
    assert sorted(re.findall(r"rank (\d) had (\d) restarts", output)) == list(
        zip("0123", "0011", strict=True)
    )


@old_torch
@pytest.mark.parametrize("backend", ["static", pytest.param("c10d", marks=pytest.mark.needs_torch(2, 4))])
def test_a_restart_never_sees_what_stragglers_write(new_job, backend):
    job = new_job()
    flags = C10D.format(free_port()) if backend == "c10d" else ""
    nodes = job.start_all(f"torchrun --max_restarts 3 {flags} $PROGRAMS/straggles.py")
    nodes[1].await_output("exitcode: 3")
    if backend == "static":  # under c10d, node 0's launcher ends its stragglers by itself
        job.await_held(1)
        (job.folder / "notice").touch()
    output = succeed(nodes)
    assert counted(output) == everyone(2)
    assert re.findall("stale writes: (.*)", output) == ["0 and 0"] * 2


@pytest.mark.full
def test_a_restart_through_deputies_gets_fresh_keys(new_job, services):
    tier = services.tier(2)
    job = new_job(shards=tier, flags=["--relays", ",".join(shard.relay.address for shard in tier)])
    nodes = job.start_all("torchrun --max_restarts 3 $PROGRAMS/straggles.py")
    nodes[1].await_output("exitcode: 3")
    job.await_held(1)
    (job.folder / "notice").touch()
    output = succeed(nodes)
    assert counted(output) == everyone(2)
    assert re.findall("stale writes: (.*)", output) == ["0 and 0"] * 2
    assert [shard.metric("shard_relayed_sidecars") for shard in tier] == [1, 1]


@old_torch
@pytest.mark.not_on_torch(2, 3)  # its launcher closes the rendezvous whenever it restarts workers
def test_c10d_takes_in_a_late_node(new_job):
    job = new_job()
    command = f"torchrun --nnodes 1:2 --max_restarts 3 {C10D.format(free_port())} $PROGRAMS/grows.py"
    first = job.start(0, command)
    first.await_output("alone")
    assert counted(succeed([first, job.start(1, command)])) == everyone(2)
    assert 2 in sealed_worlds(job)


def test_a_store_that_the_program_builds_keeps_its_keys_across_a_static_restart(new_job):
    assert counted(new_job().run("torchrun --max_restarts 1 $PROGRAMS/own_store.py")) == everyone(2)


@pytest.mark.needs_torch(2, 3)  # the launcher of 1.13 waits for the other nodes even after a failure
def test_torchrun_after_a_failed_one_and_after_a_good_one(new_job):
    """Node 1's second launcher arrives while node 0's first is still there."""
    job = new_job()
    first, then = "torchrun --max_restarts 0 $PROGRAMS/fails_in_turn.py", "torchrun $PROGRAMS/count.py"
    nodes = job.start_all(f"{first} || {then} && {then}")
    wait_until(
        lambda: job.sidecars[1].log().count("names the job's first node") == 2, "a second launcher", 240
    )
    (job.folder / "fail").touch()
    assert counted(succeed(nodes)) == everyone(2, times=2)


@old_torch
def test_standalone_on_several_nodes_is_explained(new_job):
    job = new_job()
    node = job.start(0, "torchrun --standalone $PROGRAMS/count.py")
    assert node.wait() == 1
    assert re.search("rallypoint: .*would wait for 2 nodes.*PET_NNODES.*--nnodes 1", node.output)


@pytest.mark.needs_torch(2, 3)
def test_standalone_on_one_node_is_left_to_pytorch(new_job):
    job = new_job(1, 2)
    assert counted(job.run("torchrun --standalone $PROGRAMS/count.py")) == everyone(2)
    assert job.roster()["first_arrival_at"] is None


def test_nodes_that_each_launch_a_whole_job_are_told_so(new_job):
    job = new_job(2, 2)
    alone = "torchrun --nnodes 1 --node_rank 0 --no_python sleep 600"
    job.start(0, alone)
    job.await_roster(lambda roster: roster["launches"], "the first launcher")
    second = job.start(1, alone)
    assert second.wait() == 1
    assert re.search("duplicate node rank 0: .*node-0 and .*node-1.*accelerate launch", second.output)


@pytest.mark.parametrize(
    "launcher",
    [pytest.param("python", marks=old_torch), pytest.param("torchrun", marks=pytest.mark.needs_torch(2, 7))],
)
def test_connect_environment_needs_no_hook(new_job, launcher):
    job = new_job(connect="Environment")
    assert counted(job.run(f"{launcher} $PROGRAMS/count.py")) == everyone(2)
    assert job.roster()["hooks"]["nodes"]["count"] == 0
    assert all(sidecar.metric("sidecar_requests_total", op="set") for sidecar in job.sidecars.values())


def test_connect_environment_serves_init_rpc(new_job):
    program = (
        "import os; from torch.distributed import rpc; rank = int(os.environ['RANK']); "
        "rpc.init_rpc(f'w{rank}', rank=rank, world_size=2); "
        "print('sum', rpc.rpc_sync('w0', sum, ([1, 2],))); rpc.shutdown()"
    )
    job = new_job(connect="Environment")
    assert job.run(["python", "-c", program]).count("sum 3") == 2
    assert all(sidecar.metric("sidecar_requests_total", op="set") for sidecar in job.sidecars.values())


@old_torch
def test_each_shard_has_keys_and_one_connection_for_each_node(new_job, rank_of, services):
    job = new_job(2, 4, shards=services.shards(2))
    for rank in [rank_of(job, rank).begin("init(); total()") for rank in range(8)]:
        assert rank.result() == 8
    for shard in job.shards:
        assert shard.metric("shard_open_connections") == 2
        assert job.stored_spaces([shard])
    # The Gloo of 2.7 and earlier has no variable that turns multi-get on.
    gets = sum(sidecar.metric("sidecar_requests_total", op="get") for sidecar in job.sidecars.values())
    assert gets == 0 or torch_release() <= (2, 7)


@pytest.mark.needs_torch(2, 7)
def test_an_async_checkpoint_in_a_world_of_one(new_job):
    assert counted(new_job(1).run("python $PROGRAMS/saves_alone.py")) == everyone(1)
