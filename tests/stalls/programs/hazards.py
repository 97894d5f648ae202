"""Provokes one way in which a watcher could harm a healthy job, named by the first argument. Ends with 0."""

import ctypes
import faulthandler
import gc
import os
import random
import signal
import sys
import threading
import time
import weakref

import torch
import torch.distributed as dist

from rallypoint_hook import watcher

caught = []


def reduce(group=None):
    total = torch.ones(1)
    dist.all_reduce(total, group=group)
    assert total == dist.get_world_size()


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


def await_samples(count, work):
    """Does the work until the watcher has looked at this thread so often."""
    seen, look = [], watcher._watcher._frame
    watcher._watcher._frame = lambda: seen.append(1) or look()
    while len(seen) < count:
        work()


def ring():
    os.write(watcher._watcher._bell.shared["rope"], b"!")


def dumped():
    try:
        return os.read(watcher._watcher._bell.shared["dump"], 1 << 16)
    except BlockingIOError:
        return b""


def come_and_go():
    threads = [threading.Thread(target=sum, args=[range(100)]) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def signals_among_threads():
    def churn():
        while rounds:
            come_and_go()

    rounds = list(range(100))
    (thread := threading.Thread(target=churn)).start()
    while rounds:
        ring()
        dump = dumped()
        assert b"signals_among_threads" in dump and b"churn" not in dump
        rounds.pop()
        time.sleep(0.001)
    thread.join()


def collections():
    """Freeing a threading.local takes the lock that sys._current_frames holds while it allocates."""

    def look():
        watcher.watch_frames.current_frames()

    gc.freeze()
    for allocations in range(1, 200):  # one of these puts the collection inside the call
        gc.collect()
        gc.set_threshold(allocations)
        cycle = [threading.local()]
        cycle.append(cycle)
        del cycle
        look()
        assert gc.isenabled()
    gc.disable()
    await_samples(50, lambda: time.sleep(0.001))
    assert not gc.isenabled()


def exiting():
    """It ends at once, with the watcher reading its groups' counters."""
    issued, inside = watcher.watch_groups.issued, threading.Event()

    def keep_reading():
        inside.set()
        while not watcher._watcher._stopped:
            issued()
        return 0

    await_samples(3, lambda: time.sleep(0.001))
    dist.barrier()
    watcher.watch_groups.issued = keep_reading
    inside.wait()


def forks():
    await_samples(3, lambda: time.sleep(0.001))
    ours = {*watcher._watcher._bell.shared.values(), watcher._watcher._link._socket.fileno()}
    for _ in range(10):
        if (pid := os.fork()) == 0:
            assert not any(os.path.exists(f"/proc/self/fd/{number}") for number in ours)
            os.kill(os.getpid(), signal.SIGURG)
            watcher._stop()  # what its exit would run: Gloo's own destructors hang in a fork
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
    ring()
    assert b"in forks" in dumped()


def loaders():
    for context, epochs in ("fork", 3), ("spawn", 1):
        batches = torch.utils.data.DataLoader(range(8), num_workers=1, multiprocessing_context=context)
        for _ in range(epochs):
            assert sum(batches) == 28


def no_handler():
    faulthandler.unregister(signal.SIGURG)
    ring()


def own_handler_first():
    assert "rope" not in watcher._watcher._bell.shared
    os.kill(os.getpid(), signal.SIGURG)
    wait_for(lambda: caught)


def own_handler_later():
    signal.signal(signal.SIGURG, lambda *_: caught.append(1))
    await_samples(5, lambda: time.sleep(0.001))
    ring()
    assert not caught


def waits_for_its_signal():
    """The kernel gives a signal to any thread that has not blocked it. Only the watcher's is tried here."""
    await_samples(1, lambda: time.sleep(0.001))
    (thread,) = set(sys._current_frames()) - {threading.get_ident()}
    signal.pthread_kill(thread, signal.SIGUSR1)
    await_samples(5, lambda: time.sleep(0.001))


def reinits():
    for _ in range(10):
        reduce(group := dist.new_group())
        await_samples(3, lambda: time.sleep(0.001))
        groups = [weakref.ref(group), weakref.ref(dist.group.WORLD)]
        del group
        reduce()
        gc.disable()
        dist.destroy_process_group()
        wait_for(lambda groups=groups: not any(group() for group in groups))
        gc.enable()
        dist.init_process_group("gloo")
    await_samples(3, lambda: time.sleep(0.001))


def tensors_are_freed():
    def step():
        tensor = torch.ones(1)
        time.sleep(0.002)
        return weakref.ref(tensor)

    gc.disable()
    kept = []
    await_samples(30, lambda: kept.append(step()))
    wait_for(lambda: not any(tensor() for tensor in kept))


def broken_torch():
    await_samples(3, lambda: time.sleep(0.001))
    watcher.watch_groups.issued = None
    wait_for(lambda: len(sys._current_frames()) == 1)


def unnoticed():
    if os.environ.get("RALLYPOINT_WATCH") != "0":
        wait_for(lambda: len(sys._current_frames()) > 1)  # a thread has none until it first runs
    assert threading.enumerate() == [threading.main_thread()]
    assert random.random() == random.Random(0).random()
    assert (len(sys._current_frames()) == 1) == (os.environ.get("RALLYPOINT_WATCH") == "0")


def compiled_traffic():
    from torch._dynamo.utils import counters

    @torch.compile(backend="eager")
    def exchange(tensor):
        (dist.recv if dist.get_rank() else dist.send)(tensor, 1 - dist.get_rank())
        return tensor + 1

    for step in range(12):
        assert exchange(torch.full([1], step * (1 - dist.get_rank()))) == step + 1
    assert watcher.watch_groups.traffic()[0][1:] in [(12, 0), (0, 12)]
    assert "watch_groups" not in str(dict(counters)), counters


def is_a_move(work):
    """Whatever keeps a rank in PyTorch's calls without being one looks like a stall, which a timeout ends."""
    rank = watcher.WatchedRank("", dist.get_rank(), dist.get_world_size(), bool, dist.group.WORLD)
    rank.beat()
    before = rank._moved_at
    work()
    rank.beat()
    return rank._moved_at > before


def groups_of_one():
    alone, _ = dist.new_subgroups(1)
    assert not is_a_move(dist.get_rank)
    assert is_a_move(lambda: dist.all_reduce(torch.ones(1), group=alone))


def new_groups():
    assert is_a_move(dist.new_group)


def no_counter():
    class Plain(dist.ProcessGroup):
        def getBackendName(self):
            return "plain"

    def register(name):
        dist.Backend.register_backend(name, lambda _, rank, size, timeout: Plain(rank, size), devices=["cpu"])
        return name

    dist.new_group(backend=register("fake"))
    assert not is_a_move(dist.get_rank)
    dist.new_group(backend=register("plain"))
    assert is_a_move(dist.get_rank)


def overtaken():
    """Gloo's status names the collective that finished last, which need not be the last one issued."""
    rank = watcher.WatchedRank("", dist.get_rank(), dist.get_world_size(), bool, dist.group.WORLD)
    rank.introduction()
    for _ in range(3):
        for work in [dist.all_reduce(torch.ones(size), async_op=True) for size in (4_000_000, 1)]:
            work.wait()
        wait_for(lambda: rank.beat()["still"] > 1)
        sight = rank.sight(eval("sys._getframe()", {"sys": sys, "__name__": "torch.serialization"}), False)
        assert not sight["pending"], sight


def sleeps_in_c():
    """The test does things to the sidecar meanwhile."""
    reduce()
    print("training", flush=True)
    done = torch.zeros(1)
    while not done:
        assert ctypes.CDLL(None).usleep(100_000) == 0
        done += os.path.exists(os.path.join(os.environ["FOLDER"], "go"))
        dist.all_reduce(done)


if __name__ == "__main__":
    hazard = sys.argv[1]
    # Hundreds of samples and beats a second, so that rare races become likely.
    watcher._SAMPLE_SECONDS, watcher._BEAT_SECONDS = (0.0001, 0.001), 0.0
    if hazard == "own_handler_first":
        signal.signal(signal.SIGURG, lambda *_: caught.append(1))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    random.seed(0)
    dist.init_process_group("gloo")
    globals()[hazard]()
    if hazard != "exiting":
        reduce()
        dist.destroy_process_group()
