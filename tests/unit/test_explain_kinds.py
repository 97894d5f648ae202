"""Each kind of failure, under each launcher, in many orders. The logs are model-written."""

import io
import random
import re

import pytest
from click.testing import CliRunner

from rallypoint.commands.explain import command
from rallypoint.explain.report import as_text
from rallypoint.explain.scan import scan
from rallypoint.explain.verdict import judge
from support import job_logs
from support.job_logs import Rank, from_cpp, lost_peer, nccl_failed, raised, timed_out

SYSTEM, REMOTE = (
    ("unhandled system error", "ncclSystemError"),
    "remote process exited or there was a network error",
)


def job(odd, others=lambda rank: Rank()):
    """Eight ranks. The neighbours of one that fails are stopped before they can time out."""
    dead = {rank // job_logs.PER_NODE for rank, one in odd.items() if one.code and one.minute == 0}
    stopped = [rank // job_logs.PER_NODE in dead and others(rank).minute for rank in range(8)]
    return [odd.get(rank, Rank() if stopped[rank] else others(rank)) for rank in range(8)]


def saw_remote_error(rank):
    return nccl_failed(
        rank, REMOTE, "ncclRemoteError", "socketProgress: Connection closed by remote peer n1<42>"
    )


def watchdog_died(rank, error, *more):
    text = f"[PG ID 3 PG GUID 9 Rank 1] Process group watchdog thread terminated with exception: {error}"
    return Rank((from_cpp(rank, text, 0), *more), -6)


def lacks_id(rank):
    key = (
        "retrieving ncclUniqueId from [0] via c10d key-value store by key '0', but store->get('0') got error"
    )
    return raised(rank, f"DistBackendError: [{rank}] is setting up NCCL communicator and {key}: Broken pipe")


def with_dump_signal(one, rank, enqueued):
    text = f"Received a dump signal due to a timeout from rank 3. Last enqueued NCCL work: {enqueued},"
    return Rank((*one.lines, from_cpp(rank, text, 30)), one.code, one.minute)


def then_raises(rank, error):
    return Rank(timed_out(rank, code=None).lines + raised(rank, error).lines, 1, 30)


OF_CUDA = "unhandled cuda error", "ncclUnhandledCudaError"
ABSURD = "RuntimeError: CUDA out of memory. Tried to allocate more than 1EB memory."
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 224.00 MiB. GPU 1 has a total capacity"
IB = "NET/IB: Got completion from peer 10.9.8.7<5> with status=12 opcode=129 len=0 vendor err 129 (Recv)"
HANDLED = ("Traceback (most recent call last):", '  File "/work/up.py", line 3, in send', "OSError: retrying")
# The job, the rank at fault, and words of the first cause.
KINDS = {
    "cuda oom": (job({5: raised(5, OOM)}, timed_out), 5, "CUDA out of memory"),
    "exception": (job({6: raised(6, "KeyError: 'mask'")}, lost_peer), 6, "At:     pretrain.py:212"),
    "odd exception": (job({1: raised(1, "zipfile.BadZipFile: not a zip")}, timed_out), 1, "BadZipFile"),
    "bare exception": (job({1: raised(1, "StopIteration")}, lost_peer), 1, "StopIteration"),
    "own socket": (
        job({3: raised(3, "ConnectionResetError: [Errno 104] Connection reset by peer")}, lost_peer), 3,
        "Errno 104",
    ),
    "survived error": (job({0: Rank(HANDLED), 7: raised(7, "IndexError: 9")}, lost_peer), 7, "IndexError"),
    "ecc": (
        job({6: watchdog_died(6, "CUDA error: uncorrectable ECC error encountered")}, timed_out), 6, "ECC",
    ),
    "illegal access": (
        job({2: watchdog_died(2, "CUDA error: an illegal memory access was encountered")}, saw_remote_error),
        2, "illegal memory access",
    ),
    "nccl oom": (
        job({7: nccl_failed(7, *OF_CUDA, "Cuda failure 'out of memory'")}, saw_remote_error),
        7, "NCCL could not allocate",
    ),
    "other collective": (job({4: timed_out(4, "ALLREDUCE", size=1)}, timed_out), 4, "ALLREDUCE"),
    "other size": (job({2: timed_out(2, size=511)}, timed_out), 2, "511 elements"),
    "half and half": (job({}, lambda n: timed_out(n, ["BROADCAST", "ALLREDUCE"][n % 2])), None, "different"),
    "silent": (job({3: Rank()}, timed_out), 3, "only one"),
    "silent rank 0": (job({0: Rank()}, timed_out), 0, "only one"),
    "silent last": (job({7: Rank(("world_size=8",))}, timed_out), 7, "only one of 8"),
    "two silent": (job({2: Rank(), 5: Rank()}, timed_out), None, "timed out"),
    "behind": (
        job({7: with_dump_signal(Rank(), 7, 87)}, lambda n: with_dump_signal(timed_out(n), n, 90)), 7,
        "never called",
    ),
    "all time out": (job({}, timed_out), None, "timed out"),
    "all lose a peer": (job({}, lost_peer), None, "Another rank has exited"),
    "effect": (job({3: then_raises(3, "_pickle.UnpicklingError: key")}, timed_out), None, "timed out"),
    "absurd size": (job({3: then_raises(3, ABSURD)}, timed_out), None, "timed out"),
    "infiniband": (job({4: watchdog_died(4, f"NCCL error: {REMOTE}", "Last error:", IB)}), None, "10.9.8.7"),
    "interface": (
        job({5: nccl_failed(5, *SYSTEM, "socketStartConnect: Connect to 127.0.1.1<9> failed : refused")},
            saw_remote_error),
        None, "NCCL_SOCKET_IFNAME",
    ),
    "shm": (
        job({1: nccl_failed(1, *SYSTEM, "Error while creating shared memory segment /dev/shm/nccl-x")}),
        None, "/dev/shm is full",
    ),
    "nccl id": (job({0: Rank()}, lacks_id), 0, "NCCL's id"),
}  # fmt: skip
# Only the launcher speaks of these: its code, and words of the first cause.
EXITS = {-9: "SIGKILL", -11: "SIGSEGV", -7: "/dev/shm", 42: "code 42", 1: "code 1,"}
each_launcher = pytest.mark.parametrize("launcher", job_logs.LAUNCHERS, ids=lambda one: one.__name__)


def first_cause(lines):
    report = as_text(judge(scan(io.BytesIO("\n".join(lines).encode()))), None).partition("\n\n")[0]
    assert report.startswith("First cause")
    return report


def blamed(report):
    named = re.search(r", ranks? ([\d,-]+)[,)]", report.splitlines()[0])
    return named and (int(named[1]) if named[1].isdigit() else named[1])


@each_launcher
@pytest.mark.parametrize("kind", KINDS)
def test_finds_the_kind_and_names_no_victim(kind, launcher):
    ranks, rank, words = KINDS[kind]
    for seed in range(4):
        lines = launcher(ranks, random.Random(seed))
        report = first_cause(lines)
        assert (blamed(report), words in report) == (rank, True), "\n".join([*lines, report])


@each_launcher
@pytest.mark.parametrize("code", EXITS)
@pytest.mark.parametrize("others", [timed_out, lambda rank: Rank()], ids=["others time out", "alone"])
def test_a_rank_that_ends_without_a_word(code, others, launcher):
    if launcher is job_logs.ray and code == 1:
        return  # an actor has no exit code
    lines = launcher(job({6: Rank(code=code)}, others), random.Random(code))
    report = first_cause(lines)
    assert blamed(report) == (None if launcher is job_logs.deepspeed else 6), "\n".join([*lines, report])
    assert ("without a word" if launcher is job_logs.ray else EXITS[code]) in report


def test_the_rank_that_torchrun_had_to_kill_is_no_cause():
    log = [
        *lost_peer(0).lines,
        "Sending process 41 closing signal SIGTERM",
        "  rank      : 1 (local_rank: 1)",
        "  exitcode  : -9 (pid: 41)",
    ]
    assert blamed(first_cause(log)) is None


@pytest.mark.parametrize(("minute", "words"), [(0, "got SIGTERM from outside"), (45, "timed out")])
def test_a_signal_is_the_cause_only_if_it_came_first(minute, words):
    stop = f"W1109 08:{minute:02}:00.000000 7 torch/api.py:1] Received Signals.SIGTERM death signal"
    assert words in first_cause([*timed_out(1).lines, stop])


def test_slurms_reason_says_more_than_the_signal():
    log = [
        "torch.distributed.elastic.multiprocessing.api.SignalException: Process 8 got signal: 15",
        "slurmstepd: error: *** STEP 5.0 ON n1 CANCELLED AT 2026-11-09T08:00:00 DUE TO TIME LIMIT ***",
        *lost_peer(2).lines,
    ]
    assert "TIME LIMIT" in first_cause(log)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("subprocess.CalledProcessError: Command '['python']' died with <Signals.SIGKILL: 9>.", "SIGKILL"),
        ("ProcessExitedException: process 3 terminated with signal SIGSEGV", "local rank 3"),
        ("[rank: 2] Child process with PID 71 terminated with code -9. Forcefully terminating", "rank 2"),
        ("run.sh: line 12:  9051 Killed                  python a.py", "SIGKILL"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=5.0.", "OOM killer"),
    ],
)  # fmt: skip
def test_other_launchers_last_words(ending, words):
    assert words in first_cause([*lost_peer(0).lines, ending])


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ([*timed_out(1).lines, "Killed"], "timed out"),
        (["JOB 4 CANCELLED AT 2026-11-09T08:00:00", "srun: error: n1: task 2: Killed"], "cancelled"),
        ([*lost_peer(0).lines, "gpu-b: free(): invalid pointer"], "aborted the process"),
        ([*lost_peer(0).lines, "[rank3]: FATAL: shard 7 is corrupt"], "rank 3)"),
        (["ERROR [fit] the loss is NaN", "failed (exitcode: 3) local_rank: 0"], "the loss is NaN"),
        (nccl_failed(1, *SYSTEM, "a reason never seen").lines, "Log:    a reason never seen"),
    ],
)  # fmt: skip
def test_what_no_signature_knows_and_what_only_clears_up(log, words):
    assert words in first_cause(log)


def test_an_old_pytorchs_traceback_gets_its_rank_from_torchrun():
    ranks = job({6: Rank((*HANDLED[:2], "TypeError: no"), 1)})
    report = first_cause(job_logs.kubectl(ranks, random.Random(0)))
    assert (blamed(report), "TypeError: no" in report) == (6, True)


def test_what_a_loaders_worker_raised_is_shown_and_not_its_wrapper():
    inner = (
        "Original Traceback (most recent call last):",
        '  File "/work/data.py", line 7, in get',
        "OSError: bad",
    )
    report = first_cause(raised(2, "OSError: Caught OSError in DataLoader worker process 0.", *inner).lines)
    assert "Log:    OSError: bad\n  At:     data.py:7" in report


def test_an_exception_that_python_ignored_is_none():
    log = ["Exception ignored in: <function Loader.__del__>", *HANDLED, *timed_out(0).lines]
    assert "timed out" in first_cause(log)


def test_ranks_of_different_groups_are_not_compared():
    def in_group(rank, group, op):
        status = f"[PG ID 2 PG GUID {group} Rank 0]  failure detected by watchdog: last enqueued work: 88"
        return [*timed_out(rank, op).lines, from_cpp(rank, status, 30)]

    log = [*in_group(0, 5, "ALLREDUCE"), *in_group(1, 5, "ALLREDUCE"), *in_group(2, 6, "BROADCAST")]
    assert blamed(first_cause(log)) is None


@pytest.mark.parametrize("kind", ["exception", "odd exception", "nccl oom", "other collective"])
@pytest.mark.parametrize("margin", ["    ", "> ", "Nov  9 08:00:00 gpu python[7]: "])
def test_a_log_that_was_quoted(kind, margin):
    ranks, rank, words = KINDS[kind]
    report = first_cause([margin + line for line in job_logs.joined(ranks, random.Random(0))])
    assert (blamed(report), words in report) == (rank, True)


def test_several_files_or_their_folder(tmp_path):
    for rank, one in enumerate(KINDS["exception"][0]):
        (tmp_path / f"rank{rank}.log").write_text("\n".join(line.partition(": ")[2] for line in one.lines))
    for arguments in [str(tmp_path)], [str(file) for file in tmp_path.iterdir()]:
        output = CliRunner().invoke(command, arguments).output
        assert output.startswith(f"First cause (line 6 of {tmp_path}/rank6.log, rank 6)")


def test_no_text_makes_it_fail():
    chance = random.Random(0)
    lines = [
        line for ranks, _, _ in KINDS.values() for one in job_logs.LAUNCHERS for line in one(ranks, chance)
    ]
    for _ in range(300):
        cut = [line[chance.randrange(30) :][: chance.randrange(300)] for line in chance.sample(lines, 12)]
        assert as_text(judge(scan(io.BytesIO("\n".join(cut).encode()))), None)
