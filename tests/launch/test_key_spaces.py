"""Which key space a process gets: real ranks, moved step by step, through two sidecars and two shards."""

import re

import pytest

from support.processes import free_port, wait_until
from support.puppets import INIT, Raised, together

pytestmark = pytest.mark.old_torch

DESTROY = "del store; dist.destroy_process_group()"
DIRECT = "direct = dist.TCPStore(os.environ['MASTER_ADDR'], int(os.environ['MASTER_PORT']), timeout=TIMEOUT)"
RENDEZVOUS = "bare = next(dist.rendezvous('env://', timeout=TIMEOUT))[0]"
RPC_OPTIONS = "rpc.TensorPipeRpcBackendOptions(rpc_timeout=200, _transports=['uv'], _channels=['basic'])"


def await_deaths(job, count):
    job.await_roster(lambda roster: len(roster["deaths"]) == count)


def test_every_rank_is_held_until_the_last_has_come(new_job, rank_of):
    job = new_job(2, 2)
    early = [rank_of(job, rank).begin(INIT) for rank in (0, 1, 3)]
    job.await_held(3)
    join = job.roster()["joins"][0]
    assert (join["expected"], join["missing"]["ranges"]) == (4, "2")
    assert join["short_nodes"]["names"] == {"node-": "0"}
    assert all(rank.busy for rank in early)

    ranks = [*early, rank_of(job, 2).begin(INIT)]
    for rank in ranks:
        rank.result()
    assert together(ranks, "total()") == [4] * 4
    assert ranks[0].do("os.environ['GLOO_ENABLE_STORE_V2_API']") == "1"


def test_each_init_starts_empty_with_rank_0_late(new_job, rank_of):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    for _ in range(4):
        ranks[1].begin(INIT)
        job.await_held(1)
        ranks[0].do(INIT)
        ranks[1].result()
        assert sorted(together(ranks, "store.add('visits', 1)")) == [1, 2]
        assert together(ranks, "total()") == [2, 2]
        together(ranks, DESTROY)


def test_a_store_kept_from_an_earlier_init_cannot_touch_the_next(new_job, rank_of):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, f"{INIT}; old = store; total(); {DESTROY}")
    together(ranks, INIT)
    assert ranks[1].do("old.add('count', 5)") == 5
    assert ranks[0].do("store.add('count', 1)") == 1


def test_old_key_spaces_are_freed(new_job, rank_of):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    spaces = set()
    for _ in range(3):
        together(ranks, f"{INIT}; [store.set(str(key), 'x') for key in range(20)]; total()")
        spaces |= job.stored_spaces(job.shards)
        together(ranks, DESTROY)
    assert len(spaces) == 3
    wait_until(lambda: not spaces & job.stored_spaces(job.shards), "the key spaces to be freed")


def test_a_direct_clients_key_survives_into_init_rpc(new_job, rank_of):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, INIT)
    ranks[1].do(f"{DIRECT}; direct.set('note', 'kept')")
    name = "rank = dist.get_rank()"
    together(
        ranks,
        f"{name}; rpc.init_rpc(f'w{{rank}}', rank=rank, world_size=2, rpc_backend_options={RPC_OPTIONS})",
    )
    assert ranks[0].do(f"{DIRECT}; direct.get('note')") == "kept"
    assert ranks[0].do("[direct.host, direct.port]") == ["127.0.0.1", job.gang.master_port]
    together(ranks, "rpc.shutdown()")


def test_dynamic_rpc_is_never_held(new_job, rank_of):
    job = new_job(2, 2)
    enter = "rank = int(os.environ['RANK']); "
    enter += f"rpc.init_rpc(f'w{{rank}}', rank=rank, rpc_backend_options={RPC_OPTIONS})"
    rank_of(job, 0).do(enter)
    for rank in 1, 2, 3:
        visitor = rank_of(job, rank)
        visitor.do(enter)
        assert visitor.do("rpc.rpc_sync('w0', torch.add, (torch.ones(1), rank)).item()") == rank + 1
        visitor.do("rpc.shutdown()")
        visitor.kill()
    assert job.roster()["joins"] == []


@pytest.mark.parametrize("caller", [0, 1])
@pytest.mark.parametrize("when", ["before", "after"])
def test_one_ranks_bare_rendezvous_shares_the_jobs_keys(new_job, rank_of, caller, when):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    other = ranks[1 - caller].begin(INIT)
    steps = [f"{RENDEZVOUS}; bare.set('note', 'shared')", INIT]
    ranks[caller].do("; ".join(steps if when == "before" else reversed(steps)))
    other.result()
    assert other.do(f"{DIRECT}; direct.get('note')") == "shared"


def test_side_stores_work_as_on_stock(new_job, rank_of):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, INIT)
    chosen = free_port()
    ranks[1].begin(f"side = dist.TCPStore('127.0.0.1', {chosen}, timeout=TIMEOUT); side.get('where')")
    ranks[0].do(f"side = dist.TCPStore('localhost', {chosen}, is_master=True); side.set('where', 'own port')")
    assert ranks[1].result() == "own port"

    port = ranks[0].do("anon = dist.TCPStore('127.0.0.1', 0, is_master=True); anon.set('k', 'v'); anon.port")
    assert ranks[1].do(f"dist.TCPStore('127.0.0.1', {port}).get('k')") == "v"
    listening = {one.laddr.port for one in ranks[0].process.net_connections() if one.status == "LISTEN"}
    assert {chosen, port} <= listening
    assert job.gang.master_port not in listening


def test_the_store_outlives_rank_0(new_job, rank_of):
    job = new_job(2, 2)
    ranks = [rank_of(job, rank) for rank in range(4)]
    together(ranks, INIT)
    ranks[0].do("store.set('will', 'read me')")
    ranks[0].kill()
    await_deaths(job, 1)
    assert together(ranks[1:], "store.get('will')") == ["read me"] * 3
    assert sorted(together(ranks[1:], "store.add('heirs', 1)")) == [1, 2, 3]


def test_a_write_before_a_barrier_is_read_after_it(new_job, rank_of):
    job = new_job()
    writer, reader = ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, f"{INIT}; store.set('value', 'old'); dist.barrier()")
    job.sidecars[0].tree()[0].suspend()
    writer.begin("store.set('value', 'new'); dist.barrier()")
    with pytest.raises(Raised, match=r"(?i)timed out"):
        reader.do("work = dist.barrier(async_op=True); work.wait(TIMEOUT / 200)")
    job.sidecars[0].tree()[0].resume()
    assert reader.do("work.wait(); store.get('value')") == "new"
    writer.result()

    writer.begin(
        "[(store.set('value', str(n)), dist.barrier(), dist.barrier()) for n in range(300)] and None"
    )
    seen = reader.do("[(dist.barrier(), int(store.get('value')), dist.barrier())[1] for n in range(300)]")
    assert seen == list(range(300))


@pytest.mark.parametrize("first", [0, 1])
def test_ranks_that_die_before_and_inside_init_come_back_in_any_order(new_job, rank_of, first):
    job = new_job()
    doomed = rank_of(job, 0).begin(INIT)
    job.await_held(1)
    doomed.kill()
    await_deaths(job, 1)
    early = rank_of(job, first).begin(INIT)
    job.await_held(1)
    late = rank_of(job, 1 - first)
    late.do(INIT)
    early.result()
    assert together([early, late], "total()") == [2, 2]


@pytest.mark.parametrize("dead", [0, 1])
def test_a_rank_that_dies_after_a_lazy_init_leaves_its_seat(new_job, rank_of, dead):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, "store = lazy_init()")
    peer = ranks[1 - dead]
    peer.do("store.set('id', 'from the peer')")
    ranks[dead].kill()
    assert rank_of(job, dead).do("store = lazy_init(); store.get('id')") == "from the peer"
    assert job.roster()["deaths"] == []


def test_a_rank_that_dies_after_using_the_store_leaves_no_seat(new_job, rank_of):
    job = new_job()
    ranks = [rank_of(job, 0), rank_of(job, 1)]
    together(ranks, "store = lazy_init(); store.add('visits', 1)")
    ranks[1].kill()
    second = rank_of(job, 1).begin("store = lazy_init(); store.add('visits', 1)")
    job.await_held(1)
    ranks[0].do("store.add('visits', 10)")
    ranks[0].kill()
    assert rank_of(job, 0).do("store = lazy_init(); store.add('visits', 1)") + second.result() == 3


def test_restarts_under_static_launchers(new_job, rank_of):
    """Real launchers, whose workers only hand over their variables. No worker is the host here."""
    job = new_job()
    nodes = job.start_all("torchrun --no_python sh -c 'env; echo handed over; exec sleep 600'")
    told = []
    for node in nodes:
        node.await_output("handed over")
        told.append(dict(re.findall("^(RALLYPOINT_LAUNCH.*?|TORCHELASTIC_.*?)=(.*)", node.output, re.M)))
    assert told[0]["RALLYPOINT_LAUNCH"] == told[1]["RALLYPOINT_LAUNCH"] != "uncaptured"

    def worker(rank):
        return rank_of(job, rank, **told[rank])

    start = "store = lazy_init(); store.add('visits', 1)"
    for first in 0, 1:
        doomed = worker(0).begin(start)
        job.await_held(1)
        doomed.kill()
        job.await_roster(lambda roster: all(join["sealed_at"] for join in roster["joins"]))
        early = worker(first).begin(start)
        job.await_held(1)
        late = worker(1 - first)
        assert {late.do(start), early.result()} == {1, 2}
        early.kill(), late.kill()
        await_deaths(job, 2)

    ranks = [worker(0), worker(1)]
    together(ranks, "store = lazy_init()")
    ranks[0].kill()
    assert [worker(0).do(start), ranks[1].do("store.add('visits', 1)")] == [1, 2]


@pytest.mark.needs_torch(2, 2)
def test_a_host_that_brings_its_own_socket_on_the_jobs_port_meets_its_clients(new_job, rank_of):
    job = new_job()
    address = "127.0.0.1", job.gang.master_port
    rank_of(job, 0).do(
        f"import socket; fd = socket.create_server({address}).detach(); "
        f"host = dist.TCPStore(*{address}, is_master=True, master_listen_fd=fd); host.set('k', 'v')"
    )
    assert rank_of(job, 1).do(f"{DIRECT}; direct.get('k')") == "v"
