"""Shards, sidecars and whole pods that die around a join."""

import re
import shutil

import pytest

from support.processes import wait_until
from support.puppets import INIT, Raised, together

DIRECT = "direct = dist.TCPStore(os.environ['MASTER_ADDR'], int(os.environ['MASTER_PORT']), is_master={})"


def replace_pod(job, index):
    job.start_sidecar(index)
    job.sidecars[index].ready()


@pytest.mark.parametrize("victim", [0, 1], ids=["with the registrar", "another"])
def test_a_shard_killed_in_the_middle_of_a_join_is_a_pause(new_job, rank_of, services, victim):
    job = new_job(2, 2, shards=services.shards(2))
    ranks = [rank_of(job, rank) for rank in range(4)]
    together(ranks, f"{INIT}; old = store; old.add('count', 1); total(); dist.destroy_process_group()")
    for rank in ranks[:2]:
        rank.begin(INIT)
    job.await_held(2)
    job.shards[victim].kill()
    for rank in ranks[2:]:
        rank.begin(INIT)
    job.shards[victim].start()
    for rank in ranks:
        rank.result()
    assert together(ranks, "total()") == [4] * 4
    assert ranks[3].do("[old.add('count', 0), store.add('count', 0)]") == [4, 0]
    assert job.roster()["errors"] == []


def test_an_outage_past_the_timeout_ends_a_held_join(new_job, rank_of, services):
    job = new_job(shards=services.shards(1), flags=["--outage-timeout", 2])
    rank = rank_of(job, 1).begin(INIT)
    job.await_held(1)
    job.shards[0].kill()
    with pytest.raises(Raised, match=f"out of reach for 2 s.*{job.shards[0].port}"):
        rank.result()


def test_a_lost_log_fails_new_joins_but_not_training(new_job, rank_of, services):
    job = new_job(shards=services.shards(1))
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, f"{INIT}; total()")
    job.shards[0].kill()
    shutil.rmtree(job.shards[0].data)
    job.shards[0].start().ready()
    assert together(ranks, "total()") == [2, 2]
    with pytest.raises(Raised, match="lost"):
        ranks[1].do("dist.destroy_process_group(); init()")


def test_a_held_rank_outlasts_the_restart_of_its_sidecar(new_job, rank_of):
    job = new_job()
    held = rank_of(job, 1).begin(INIT)
    job.await_held(1)
    job.sidecars[1].kill()
    replace_pod(job, 1)
    job.await_roster(lambda roster: roster["deaths"] and roster["joins"], "the second join")
    late = rank_of(job, 0)
    late.do(INIT)
    held.result()
    assert together([late, held], "total()") == [2, 2]


@pytest.mark.parametrize("first", [0, 1])
def test_a_recreated_workload_never_sees_earlier_keys(new_job, rank_of, first):
    """Injected pods keep their attempt, and killed pods say no goodbye."""
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, "store = lazy_init()")
    ranks[0].do(f"{DIRECT.format(True)}; direct.add('count', 10); store.add('count', 10)")
    for index in 0, 1:
        job.sidecars[index].kill()
        ranks[index].kill()

    start = "{}; store = lazy_init(); [direct.add('count', 1), store.add('count', 1)]"
    replace_pod(job, first)
    early = rank_of(job, first).begin(start.format(DIRECT.format(first == 0)))
    wait_until(lambda: "is captured" in job.sidecars[first].log(), "the first pod's request")
    replace_pod(job, 1 - first)
    counts = rank_of(job, 1 - first).do(start.format(DIRECT.format(first == 1))) + early.result()
    assert sorted(counts) == [1, 1, 2, 2]


def test_a_replaced_pod_finds_the_host_that_still_lives(new_job, rank_of):
    job = new_job()
    rank_of(job, 0).do(f"{DIRECT.format(True)}; direct.set('note', 'still here')")
    job.sidecars[1].kill()
    replace_pod(job, 1)
    assert rank_of(job, 1).do(f"{DIRECT.format(False)}; direct.get('note')") == "still here"


def test_a_timeout_without_an_answer_names_the_part_that_is_silent(new_job, rank_of, services):
    jobs = [new_job(shards=[shard]) for shard in services.shards(3)]
    frozen = [jobs[0].sidecars[1].tree(), jobs[1].shards[0].tree(), jobs[2].shards[0].tree()[:1]]
    ranks = [rank_of(job, 1) for job in jobs]
    for job, rank, processes in zip(jobs, ranks, frozen, strict=True):
        rank.begin("init(timeout=TIMEOUT / 50)")
        job.await_held(1)
        for process in processes:
            process.suspend()
    for rank, silent in zip(ranks, ["sidecar", "store is out of reach", "registrar"], strict=True):
        with pytest.raises(Raised) as raised:
            rank.result()
        assert re.findall("sidecar|store is out of reach|registrar", str(raised.value)) == [silent]
