"""Mistakes are found as a rank joins, and the roster says who is missing, who died and who waits."""

import re

import pytest

from support.processes import free_port
from support.puppets import INIT, Raised, together

pytestmark = pytest.mark.old_torch


def finding(job, kind):
    return job.await_roster(
        lambda roster: next((f for f in roster["findings"] if f["kind"] == kind), None), kind
    )


@pytest.mark.parametrize("when", ["early", "late"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_duplicate_fails_at_once_and_names_both(new_job, rank_of, rank, when):
    job = new_job()
    first, other = rank_of(job, rank).begin(INIT), rank_of(job, 1 - rank)
    if when == "late":
        other.begin(INIT)
    job.await_roster(lambda roster: roster["first_sealed_at" if when == "late" else "joins"])
    second = rank_of(job, rank, node=1 - rank)
    both = f"pid {first.process.pid} on node-{rank} and pid {second.process.pid} on node-{1 - rank}"
    with pytest.raises(Raised, match=f"duplicate rank {rank}: claimed by both {both}"):
        second.do(INIT)
    assert [(error["kind"], error["rank"]) for error in job.roster()["errors"]] == [("duplicate", rank)]

    if when == "early":
        other.begin(INIT)
    first.result(), other.result()
    assert together([first, other], "total()") == [2, 2]


def test_a_whole_second_set_fails(new_job, rank_of):
    job = new_job()
    together([rank_of(job, 0), rank_of(job, 1)], INIT)
    for rank, second in enumerate([rank_of(job, 0).begin(INIT), rank_of(job, 1).begin(INIT)]):
        with pytest.raises(Raised, match=f"duplicate rank {rank}"):
            second.result()


def test_a_members_children_are_not_its_duplicates(new_job, rank_of):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, "store = lazy_init(); store.set('count', '10')")
    child = "os.fork() or os._exit(lazy_init().add('count', 1)); os.WEXITSTATUS(os.wait()[1])"
    assert sorted(together(ranks, child)) == [1, 2]
    assert job.roster()["deaths"] == []


def test_ranks_that_disagree_on_the_world_size_are_named(new_job, rank_of):
    job = new_job(2, 2)
    rank_of(job, 0).begin(INIT)
    job.await_held(1)
    with pytest.raises(Raised, match=r"rank 3 \(pid \d+ on node-1\) says 5, but rank 0 \(.*node-0\) says 4"):
        rank_of(job, 3, WORLD_SIZE=5).do(INIT)
    assert job.roster()["errors"][0]["kind"] == "world_size"


def test_a_rank_out_of_range_is_named(new_job, rank_of):
    job = new_job()
    with pytest.raises(Raised, match=r"rank 2 \(pid \d+ on node-0\) is out of range for a world size of 2"):
        rank_of(job, 2).do(INIT)
    assert job.roster()["errors"][0]["kind"] == "out_of_range"


def test_a_timeout_names_the_missing_ranks_and_not_those_that_gave_up_first(new_job, rank_of):
    job = new_job(2, 3)
    patient = rank_of(job, 0).begin("init(timeout=TIMEOUT / 40)")
    job.await_held(1)
    hasty = rank_of(job, 2).begin("init(timeout=TIMEOUT / 200)")
    for rank in hasty, patient:
        with pytest.raises(Raised, match="waiting for ranks 1,3-5: 2 of 6 ranks joined"):
            rank.result()


def test_a_long_wait_names_the_one_key_that_is_lacking(new_job, rank_of):
    job = new_job(2, 2)
    ranks = [rank_of(job, rank) for rank in range(4)]
    together(ranks, INIT)
    ranks[0].do("[store.set(f'part/{n}', 'x') for n in range(40) if n != 27]")
    for rank in ranks[1:]:
        rank.begin("store.wait([f'part/{n}' for n in range(40)])")
    job.await_roster(lambda roster: roster["waits"] and roster["waits"][0]["ranks"]["count"] == 3)
    [wait] = job.roster()["waits"]
    assert wait["key"].endswith("/part/27")
    assert (wait["ranks"]["ranges"], wait["nodes"]["names"]) == ("1-3", {"node-": "0-1"})
    ranks[0].do("store.set('part/27', 'x')")
    job.await_roster(lambda roster: not roster["waits"], "the wait to end")


def test_the_first_to_die_is_listed_before_its_victim(new_job):
    job = new_job()
    nodes = job.start_all("python $PROGRAMS/one_raises.py")
    assert [node.wait() for node in nodes] == [1, 1]
    culprit, victim = job.await_roster(lambda roster: len(roster["deaths"]) == 2 and roster["deaths"])
    assert (culprit["rank"], culprit["how"], culprit["detail"]) == (1, "raised", "ValueError: a bad batch")
    assert (victim["rank"], victim["node"]) == (0, "node-0")


def test_an_interface_that_does_not_exist_is_found_while_the_rank_waits(new_job, rank_of):
    job = new_job(2, 2)
    rank_of(job, 0, NCCL_SOCKET_IFNAME="^docker,nosuch").begin("init('nccl')")
    rank_of(job, 2, NCCL_SOCKET_IFNAME="l,nosuch").begin("init('nccl')")
    job.await_held(2)
    rank_of(job, 1, GLOO_SOCKET_IFNAME="nosuch0").begin(INIT)
    found = finding(job, "unknown_interface")
    assert found["nodes"]["names"] == {"node-": "1"}
    assert re.match(r"GLOO_SOCKET_IFNAME=nosuch0 .* It has .*lo", found["detail"])


@pytest.mark.parametrize(
    ("backend", "variables", "kinds"),
    [
        ("gloo", ["GLOO"], ["unknown_interface", "descriptor_limit"]),
        ("nccl", ["NCCL"], ["unknown_interface"]),
        pytest.param(
            "cpu:gloo,cuda:nccl",
            ["GLOO", "NCCL"],
            ["unknown_interface", "descriptor_limit"],
            marks=pytest.mark.needs_torch(2, 2),
        ),
    ],
)
def test_only_the_jobs_own_backend_is_checked(new_job, rank_of, backend, variables, kinds):
    job = new_job()
    wrong = {f"{library}_SOCKET_IFNAME": "nosuch" for library in ("GLOO", "TP", "NCCL")}
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))"
    rank = rank_of(job, 1, WORLD_SIZE=1000, **wrong)
    with pytest.raises(Raised, match="timed out"):
        rank.do(f"{limit}; init('{backend}', timeout=TIMEOUT / 400)")
    said = rank.do("import rallypoint_hook.gateway as gateway; sorted(gateway._said)")
    assert [line.split("_")[0] for line in said if "IFNAME" in line] == variables
    assert [found["kind"] for found in job.roster()["findings"]] == kinds


def test_a_descriptor_limit_is_raised_and_reported_if_still_too_low(new_job, rank_of):
    job = new_job()
    rank = rank_of(job, 1, WORLD_SIZE=1000)
    rank.begin("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 500)); init()")
    assert (
        "needs about 1064 file descriptors in each, but the limit is 500"
        in finding(job, "descriptor_limit")["detail"]
    )


@pytest.mark.parametrize("unhooked", [0, 1])
def test_a_peer_without_the_hook_is_found(new_job, rank_of, unhooked):
    job = new_job()
    rank_of(job, 1 - unhooked).begin(INIT)
    job.await_held(1)
    rank_of(job, unhooked, RALLYPOINT_CAPTURE="never").begin(INIT)
    assert finding(job, "stock_client")["nodes"]["names"] == {"node-": str(1 - unhooked)}


def test_only_a_stock_server_counts_as_one(new_job, rank_of):
    rank, served, silent = rank_of(new_job(1), 0), free_port(), free_port()
    rank.do(f"import socket; listener = socket.create_server(('127.0.0.1', {silent}))")
    rank.do(f"server = dist.TCPStore('127.0.0.1', {served}, is_master=True)")
    probe = "from rallypoint_hook.strangers import is_served; is_served('127.0.0.1', {})"
    assert [rank.do(probe.format(port)) for port in (served, silent, free_port())] == [True, False, False]
    assert rank.do("server.add('unharmed', 1)") == 1
