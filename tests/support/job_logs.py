"""Logs of failing jobs, as each launcher would show them. The texts are model-written.

A job is a list of what its ranks print and how they end. A launcher adds its prefixes and its own last words,
and the nodes' streams are then interleaved at random.
"""

import json
import signal
from dataclasses import dataclass

PER_NODE = 4


@dataclass(frozen=True)
class Rank:
    lines: tuple[str, ...] = ()
    code: int | None = None  # minus the signal; None is still running
    minute: int = 0


def raised(rank, *error, minute=0):
    frames = ['  File "/work/pretrain.py", line 212, in step', "    out = model(batch)"]
    frames += ['  File "/venv/lib/python3.12/site-packages/torch/nn/modules/module.py", line 1751, in _call']
    lines = ["Traceback (most recent call last):", *frames, "    raise RuntimeError(message)", *error]
    return Rank(tuple(f"[rank{rank}]: {line}" for line in lines), 1, minute)


def from_cpp(rank, text, minute):
    return f"[rank{rank}]:[E1109 08:{minute:02}:31.{rank * 7919:09} ProcessGroupNCCL.cpp:685] {text}"


def timed_out(rank, op="_ALLGATHER_BASE", number=88, size=512, code=-6):
    work = f"WorkNCCL(SeqNum={number}, OpType={op}, NumelIn={size}, NumelOut=4096, Timeout(ms)=1800000)"
    text = f"[Rank {rank}] Watchdog caught collective operation timeout: {work} ran for 1800012 milliseconds"
    last = (
        "terminate called after throwing an instance of 'c10::DistBackendError'",
        f"  what():  [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Process group watchdog thread terminated "
        "with "
        f"exception: {text}",
    )
    return Rank((from_cpp(rank, text, 30), *(last if code else ())), code, 30)


def nccl_failed(rank, summary, kind, *last_error):
    first = (
        f"torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:268, {summary}, NCCL version 2.27"
    )
    return raised(rank, first, f"{kind}: A call failed.", "Last error:", *last_error)


def lost_peer(rank):
    return raised(
        rank, "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.1.2.3]:80"
    )


def _stamp(one):
    return f"2026-11-09T08:{one.minute:02}:33"


def _failed(ranks):
    """The first to end, with its rank."""
    ended = [(one.minute, rank, one) for rank, one in ranks.items() if one.code]
    return min(ended, key=lambda end: end[:2])[1:] if ended else (None, None)


def _torchrun_on(ranks, tee=False):
    streams = [
        [f"[default{rank % PER_NODE}]:" * tee + line for line in one.lines] for rank, one in ranks.items()
    ]
    rank, first = _failed(ranks)
    if first is None:
        return streams, []
    head = f"1109 08:{first.minute:02}:33.250000 7 torch/distributed/elastic/multiprocessing/api.py:882]"
    stopped = [other for other, one in ranks.items() if not one.code]
    words = [f"W{head} Sending process {40 + other % PER_NODE} closing signal SIGTERM" for other in stopped]
    words += [
        f"E{head} failed (exitcode: {first.code}) local_rank: {rank % PER_NODE} (pid: "
        f"{40 + rank % PER_NODE}) of",
        "Traceback (most recent call last):",
        '  File "/venv/bin/torchrun", line 8, in <module>',
        "    sys.exit(main())",
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
        "Failures:",
    ]
    for other in [*(one for one in ranks if one != rank and ranks[one].code), *stopped, rank]:
        words += [
            "Root Cause (first observed failure):" if other == rank else "[1]:",
            f"  time      : {_stamp(first).replace('T', '_')}",
            f"  rank      : {other} (local_rank: {other % PER_NODE})",
            f"  exitcode  : {ranks[other].code or -15} (pid: {40 + other % PER_NODE})",
        ]
    return streams, words


def _nodes(job, chance, tee=False):
    for first in range(0, len(job), PER_NODE):
        streams, words = _torchrun_on(dict(list(enumerate(job))[first : first + PER_NODE]), tee)
        yield interleaved(streams, chance) + words


def interleaved(streams, chance):
    turns = [number for number, stream in enumerate(streams) for _ in stream]
    chance.shuffle(turns)
    streams = [iter(stream) for stream in streams]
    return [next(streams[number]) for number in turns]


def _labelled(streams, label, chance):
    return interleaved([[label(n, line) for line in stream] for n, stream in enumerate(streams)], chance)


def joined(job, chance):
    nodes = list(_nodes(job, chance))
    chance.shuffle(nodes)
    return [line for node in nodes for line in node]


def kubectl(job, chance):
    return _labelled(_nodes(job, chance), lambda node, line: f"[pod/big-{node}-q2w/main] {line}", chance)


def collector(job, chance):
    return _labelled(_nodes(job, chance), lambda n, line: json.dumps({"pod": f"w{n}", "log": line}), chance)


def pdsh_with_tee(job, chance):
    return _labelled(_nodes(job, chance, tee=True), lambda node, line: f"gpu-{node}.lan: {line}", chance)


def srun_of_torchrun(job, chance):
    lines = _labelled(_nodes(job, chance), lambda node, line: f"{node}: {line}", chance)
    failed = {rank // PER_NODE for rank, one in enumerate(job) if one.code}
    return lines + [f"srun: error: n{node}: task {node}: Exited with exit code 1" for node in failed]


def srun(job, chance):
    lines = _labelled([one.lines for one in job], lambda task, line: f"{task:2}: {line}", chance)
    for task, one in sorted(enumerate(job), key=lambda pair: pair[1].minute):
        if one.code:
            how = f"Exited with exit code {one.code}" if one.code > 0 else signal.strsignal(-one.code)
            lines.append(f"srun: error: n{task // PER_NODE}: task {task}: {how}")
    return lines


def mpirun(job, chance):
    lines = _labelled([one.lines for one in job], lambda rank, line: f"[1,{rank}]<stderr>:{line}", chance)
    rank, first = _failed(dict(enumerate(job)))
    if first and first.code < 0:
        lines.append(
            f"mpirun noticed that process rank {rank} with PID 0 on node n1 exited on signal {-first.code}"
        )
    elif first:
        lines += [f"  Process name: [[4821,1],{rank}]", f"  Exit code:    {first.code}"]
    return lines


def deepspeed(job, chance):
    lines = interleaved([one.lines for one in job], chance)
    if first := _failed(dict(enumerate(job)))[1]:
        head = f"[{_stamp(first).replace('T', ' ')},120] [ERROR] [launch.py:341:sigkill_handler]"
        lines.append(
            f"{head} ['python', 'pretrain.py', '--local_rank=7'] exits with return code = {first.code}"
        )
    return lines


def ray(job, chance):
    begun = [f"(TorchTrainer pid=9) - (ip=10.0.0.1, pid={300 + n}) world_rank={n}" for n in range(len(job))]
    label = "\x1b[36m(RayTrainWorker pid={}, ip=10.0.0.1)\x1b[0m {}".format
    lines = begun + _labelled([one.lines for one in job], lambda n, line: label(300 + n, line), chance)
    rank, first = _failed(dict(enumerate(job)))
    if first and first.code != 1:
        lines.append(
            f"(raylet) A worker died or was killed while executing a task. Worker PID: {300 + rank} Worker"
        )
    return lines


LAUNCHERS = (joined, kubectl, collector, pdsh_with_tee, srun_of_torchrun, srun, mpirun, deepspeed, ray)
