"""Each known way in which a watcher can harm a healthy job is provoked, and the job ends well."""

import fcntl
import socket
import sys
import termios

import pytest

from rallypoint_hook import names
from support.forked_jobs import PROGRAMS, Forker, kill_tree
from support.processes import wait_until

HAZARDS = PROGRAMS / "hazards.py"
ON_EVERY_RELEASE = ("exiting", "reinits")


@pytest.fixture(scope="module")
def forker():
    with Forker() as forker:
        yield forker


@pytest.fixture
def job(forker):
    job = forker.job()
    yield job
    job.kill()


def check_harmless(job, hazard, **options):
    assert job.start([HAZARDS, hazard], size=2, **options).exit_statuses() == [0, 0]
    assert [line for line in job.log().splitlines() if "rallypoint" in line] == []


@pytest.mark.parametrize(
    "hazard",
    [
        *(*ON_EVERY_RELEASE, "collections", "forks"),
        *("signals_among_threads", "no_handler", "own_handler_first", "own_handler_later"),
        *("waits_for_its_signal", "loaders", "tensors_are_freed", "broken_torch", "unnoticed"),
        *("groups_of_one", "new_groups", "overtaken"),
        pytest.param("no_counter", marks=pytest.mark.needs_torch(2, 3)),
        pytest.param("compiled_traffic", marks=pytest.mark.needs_torch(2, 3)),
    ],
)
def test_the_job_ends_well(job, hazard):
    check_harmless(job, hazard)


@pytest.mark.old_torch
@pytest.mark.parametrize("hazard", ON_EVERY_RELEASE)
def test_it_does_on_other_releases(job, hazard):
    check_harmless(job, hazard)


def test_it_can_be_switched_off(job):
    check_harmless(job, "unnoticed", variables={0: {names.WATCH: "0"}})


def train_through(job, mishap):
    job.start([HAZARDS, "sleeps_in_c"], size=2)
    wait_until(lambda: job.log().count("training") == 2, "the ranks to train")
    mishap()
    (job.folder / "go").touch()
    assert job.exit_statuses() == [0, 0]


def test_a_sidecar_that_dies_brings_no_signal(job):
    def mishap():
        for _ in range(2):
            job.await_report(lambda report: report.watched == 2)
            kill_tree(job.sidecar)
            job.start_sidecar()

    train_through(job, mishap)


def take_the_socket_away(job):
    wait_until(lambda: "serving" in job.log("sidecar"), "the sidecar to have made its sockets")
    (path := job.hook_dir / names.WATCH_SOCKET).unlink()
    return path


def test_a_sidecar_that_reads_nothing_holds_up_neither_training_nor_the_exit(job):
    path = take_the_socket_away(job)
    with socket.create_server(str(path), family=socket.AF_UNIX) as deaf:

        def await_full_buffer():
            with deaf.accept()[0] as connection:
                sizes = [0]

                def is_full():
                    sizes.append(
                        int.from_bytes(fcntl.ioctl(connection, termios.FIONREAD, bytes(4)), sys.byteorder)
                    )
                    return sizes[-1] > 1000 and sizes[-25:] == [sizes[-1]] * 25

                wait_until(is_full)
                (job.folder / "go").touch()
                assert job.exit_statuses() == [0, 0]

        train_through(job, await_full_buffer)


def test_a_sidecar_that_knows_no_watchers_changes_nothing(job):
    take_the_socket_away(job)
    check_harmless(job, "unnoticed")


@pytest.mark.parametrize(
    "said",
    [
        b"nonsense\n",
        b'{"op":"beat","issued":1,"still":0}\n',
        b'{"op":"watcher"}\n{"op":"rank","space":"a","rank":0,"size":1000000000000}\n',
        b'{"op":"watcher"}\n{"op":"beat","issued":1,"still":NaN}\n',
        b"[" * 600_000,
    ],
    ids=["not JSON", "no greeting", "a huge world", "no number", "no end"],
)
def test_the_sidecar_hangs_up_on_a_bad_line_and_says_why(job, said):
    with socket.socket(socket.AF_UNIX) as connection:
        wait_until(lambda: connection.connect_ex(str(job.hook_dir / names.WATCH_SOCKET)) == 0)
        with pytest.raises(ConnectionError):
            connection.sendall(said)
            wait_until(lambda: not connection.send(b" "))
    assert "hanging up on a watcher: " in job.log("sidecar")
    assert "Traceback" not in job.log("sidecar")
