"""A gang that restarts in place loses touch with a pod, or with its store."""

import contextlib
import socket

import psutil

from support.processes import free_port, wait_until
from support.supervised import SupervisedGang

SLEEPS = ["sh", "-c", 'echo "attempt $RALLYPOINT_ATTEMPT rank $RANK of $WORLD_SIZE"; exec sleep 600']


def program_in(gang, pod, attempt):
    gang.pods[pod].await_output(f"attempt {attempt} rank")
    (program,) = psutil.Process(gang.pods[pod].process.pid).children()
    return program


@contextlib.contextmanager
def no_answer_at(address):
    """A listener with a full queue drops what comes, as a dead machine does."""
    with socket.create_server(address, backlog=0), socket.create_connection(address):
        yield


def test_a_pod_that_is_only_silent_holds_a_restart_up_and_a_dead_one_does_not():
    port = free_port()
    with SupervisedGang(SLEEPS, spares=1, shards=2, relayed=True, probe_port=port) as gang:
        first, second = gang.running(0)
        unheard = program_in(gang, first, 0)
        gang.sidecars[first].kill()
        program_in(gang, second, 0).kill()
        wait_until(lambda: gang.ledger().attempt == 1)
        with socket.create_server(("127.0.0.1", port)) as kernel:
            kernel.settimeout(60)
            for _ in range(2):
                kernel.accept()[0].close()
        assert gang.ledger().step == "prepare"
        assert unheard.is_running()
        gang.sidecars[first].start()
        assert gang.running(1) == [first, second]
        assert not unheard.is_running()

        program_in(gang, first, 1)
        with no_answer_at(("127.0.0.1", port)):
            gang.kill(first, replace=False)
            program_in(gang, second, 1).kill()
            spare, _ = gang.running(2)
        gang.pods[spare].await_output("attempt 2 rank 0 of 2")


def test_a_failure_while_shard_0_is_down_is_dealt_with_when_it_is_back():
    with SupervisedGang(SLEEPS) as gang:
        first, second = gang.running(0)
        survivor, crashing = program_in(gang, first, 0), program_in(gang, second, 0)
        gang.shards[0].kill()
        crashing.kill()
        wait_until(lambda: not crashing.is_running())
        assert survivor.is_running()
        gang.shards[0].start()
        for pod in gang.running(1):
            program_in(gang, pod, 1)
        assert gang.ledger().tally.restarts == 1


def test_once_shard_0_has_lost_its_data_a_programs_end_is_its_pods():
    with SupervisedGang(SLEEPS) as gang:
        first, second = gang.running(0)
        survivor, crashing = program_in(gang, first, 0), program_in(gang, second, 0)
        gang.shards[0].wipe()
        crashing.kill()
        wait_until(lambda: gang.pods[second].code == 137)
        assert survivor.is_running()
