"""Makes the store requests that ProcessGroupNCCL makes, without NCCL. Usage: nccl_replay.py RANKS_PER_NODE

Gloo stands in for the GPUs' own links, to compare what the ranks have read.
"""

import contextlib
import os
import sys
import threading

import torch.distributed as dist
import torch.multiprocessing
from checks import everyones, passed

ID_BYTES = 128
RANKS_PER_ROOT = 2  # NCCL's is 128.
DUMP_KEY = "exception_dump"
# Up to PyTorch 2.7, a Gloo group's destructor can deadlock right after a collective.
KEPT = []


def broadcast_id(store, key, is_root):
    if not is_root:
        return store.get(key)
    unique_id = os.urandom(ID_BYTES)
    store.set(key, unique_id)
    return unique_id


def exchange_ids(store, rank, world_size):
    """A first communicator, a later one, one for each pair, and one too large for a single root."""
    group = dist.PrefixStore("default_pg/0//cuda/", store)
    for sequence_number in "01":
        assert len(set(everyones(broadcast_id(group, sequence_number, rank == 0)))) == 1

    low = rank % (world_size // 2)
    high = low + world_size // 2
    pair_ids = everyones(broadcast_id(group, f"{low}:{high}", rank == low))
    assert pair_ids[low] == pair_ids[high]
    assert len(set(pair_ids)) == world_size // 2

    root, place = divmod(rank, RANKS_PER_ROOT)
    mine = None if place else broadcast_id(group, f"UniqueNCCLID:{root}", is_root=True)
    root_ids = group.multi_get([f"UniqueNCCLID:{index}" for index in range(world_size // RANKS_PER_ROOT)])
    assert root_ids == everyones(mine)[::RANKS_PER_ROOT]


@contextlib.contextmanager
def heartbeat_monitor(store):
    """Polls until a rank signals its failure, and yields a list that then holds that rank."""
    failed_ranks, polled, pause = [], threading.Event(), threading.Event()

    def poll():
        while not store.check([DUMP_KEY]):
            polled.set()
            pause.wait(0.02)
        failed_ranks.append(int.from_bytes(store.get(DUMP_KEY), "little"))

    monitor = threading.Thread(target=poll, daemon=True)
    monitor.start()
    assert polled.wait(60), "the signal of an earlier group is still there"
    yield failed_ranks
    monitor.join(60)


def run_rank(local_rank, ranks_per_node):
    rank = int(os.environ["NODE_RANK"]) * ranks_per_node + local_rank
    world_size = int(os.environ["WORLD_SIZE"])
    # The second group uses the same keys, and must see none of the first one's values.
    for failing_rank in (world_size - 1, 1):
        dist.init_process_group("gloo", rank=rank, world_size=world_size)
        KEPT.append(dist.group.WORLD)
        store = dist.distributed_c10d._get_default_store()
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        with heartbeat_monitor(store.clone() if hasattr(store, "clone") else store) as failed_ranks:
            exchange_ids(store, rank, world_size)
            assert not any(everyones(failed_ranks))
            if rank == failing_rank:
                store.set(DUMP_KEY, rank.to_bytes(4, "little"))
        assert everyones(failed_ranks) == [[failing_rank]] * world_size
        passed(f"nccl-{failing_rank}")
        dist.destroy_process_group()


count = int(sys.argv[1])
torch.multiprocessing.start_processes(run_rank, (count,), nprocs=count, start_method="fork")
