"""What torchrun, srun, mpirun, DeepSpeed, Accelerate, Lightning and Ray say. The first match counts.

An exit gives `code`, `signal` or `words`, and says who by `rank`, `local_rank`, `task` or `worker`.
"""

from rallypoint.explain.signature import Signature, Weight

_RANK, _CODE = r"\d{1,7}", r"(?P<code>-?\d{1,4})"
_DEATH = r"Killed|Segmentation fault|Bus error|Aborted|Illegal instruction|Floating point exception"


def _exit(name: str, anchor: str, pattern: str) -> Signature:
    return Signature(name, "launcher", Weight.EXIT, anchor, pattern)


def _note(name: str, anchor: str, pattern: str, introduces: bool = False) -> Signature:
    return Signature(name, "launcher", Weight.NOTE, anchor, pattern, introduces=introduces)


STOPPING = _note("stopping", " closing signal", r"Sending process (?P<pid>\d+) closing signal")
WORLD_SIZES = (
    _note("world-size", "orld", r"(?i:(?<!local.)world.size)\W{1,4}(?:(?:is|of) )?(?P<world>\d{1,7})\b"),
    _note("world-size", "WORLD_SIZE", r"(?<!LOCAL_)WORLD_SIZE\W{1,4}(?P<world>\d{1,7})\b"),
    _note("world-size", " nranks ", r" nranks (?P<world>\d{1,7}) "),
    _note("world-size", "Starting with ", r"registered\. Starting with (?P<world>\d{1,7}) processes"),
)  # fmt: skip
RAY_RANK = _note("ray-rank", "orld", rf"pid=(?P<worker>\d+)[^()]*\) world_rank=(?P<rank>{_RANK})")

SIGNATURES = (
    STOPPING,
    RAY_RANK,
    _exit(
        "torchrun-exit", "(pid: ",
        rf"failed \(exitcode: {_CODE}\) local_rank: (?P<local_rank>{_RANK}) \(pid: (?P<pid>\d+)",
    ),
    _exit("torchrun-exit", "failed (exitcode", rf"exitcode: {_CODE}\) local_rank: (?P<local_rank>{_RANK})"),
    _note("torchrun-time", "time      :", r"time +: (?P<time>\S+)", introduces=True),
    _note(
        "torchrun-rank", "(local_rank: ",
        rf"rank\s*: (?P<rank>{_RANK}) \(local_rank: (?P<local_rank>{_RANK})\)", introduces=True,
    ),
    _exit("torchrun-table", "(pid: ", rf"exitcode\s*: {_CODE} \(pid: (?P<pid>\d+)\)"),
    _note(
        "spawn-raised", "terminated with",
        rf"-- Process (?P<local_rank>{_RANK}) terminated with the following error", introduces=True,
    ),
    _exit(
        "spawn-exit", "terminated with",
        rf"process (?P<local_rank>{_RANK}) terminated with (?:signal (?P<signal>\w+)|exit code {_CODE})",
    ),
    _exit(
        "lightning-exit", "terminated with",
        rf"(?:\[rank: (?P<rank>{_RANK})\] )?Child process with PID \d+ terminated with code {_CODE}",
    ),
    # The command in this line is that of the last process started, and not of the one that failed.
    _exit("deepspeed-exit", "exits with return code", rf"exits with return code = {_CODE}"),
    _exit(
        "accelerate-exit", "Error",
        r"CalledProcessError: Command '\[[^\]]*(?:python|torchrun|deepspeed).*"
        rf"(?:exit status {_CODE}|died with <Signals\.(?P<signal>\w+))",
    ),
    _exit(
        "srun-exit", "srun: error",
        rf"srun: error: (?P<host>\S+): (?:task (?P<task>{_RANK})|tasks [\d,-]+): "
        rf"(?:Exited with exit code {_CODE}|(?P<words>{_DEATH}|Out Of Memory|Terminated))",
    ),
    _exit(
        "mpirun-signal", "exited on",
        rf"process rank (?P<task>{_RANK}) with PID \d+ on node (?P<host>\S+) exited on(?: signal "
        r"(?P<signal>\d+))?",
    ),
    _note("mpirun-rank", "Process name: ", rf"Process name: \[[^ ]*,(?P<task>{_RANK})\]$", introduces=True),
    _exit("mpirun-exit", "Exit code:  ", rf"^\s*Exit code:\s+{_CODE}$"),
    _note("mpich-rank", " RUNNING AT ", rf"= +RANK (?P<task>{_RANK}) PID \d+ RUNNING AT", introduces=True),
    _exit("mpich-signal", "=   ", r"^= +(?:KILLED BY SIGNAL: |EXIT CODE: (?=(?:[4679]|11)$))(?P<signal>\d+)"),
    _exit("mpich-exit", "=   ", rf"^= +EXIT (?:CODE|STATUS): {_CODE}"),
    _exit("ray-exit", "A worker died", r"A worker died or was killed(?:.*Worker PID: (?P<worker>\d+))?"),
    _exit(
        "ray-exit", "Error",
        r"\b(?:ActorDied|RayActor|WorkerCrashed|TrainingFailed|WorkerGroup|WorkerHealthCheckFailed)Error\b:",
    ),
    _exit("shell-exit", ": line ", rf": line \d+: +\d+ (?P<words>{_DEATH})"),
    _exit("shell-exit", "(core dumped)", rf"^(?P<words>{_DEATH}) \(core dumped\)"),
    _exit("shell-exit", "Killed", r"^(?P<words>Killed)$"),
    Signature(
        "slurm-ended", "launcher", Weight.OUTSIDE, "CANCELLED AT",
        r"CANCELLED AT \S+ DUE (?:TO|to) (?P<why>TIME LIMIT|PREEMPTION|NODE FAILURE|JOB REQUEUE)",
        "Slurm ended the job, for this reason: {why}.",
        "Resume from the last checkpoint. For the time limit, ask for more with --time.",
    ),
    Signature(
        "launcher-signalled", "launcher", Weight.OUTSIDE, "signal",
        r"Received (?:Signals\.)?(?P<signal>\w+) death signal"
        r"|SignalException: Process \d+ got signal: (?P<also>\d+)",
        "torchrun itself got {signal} from outside, and stopped its ranks. SIGHUP means that "
        "its terminal closed, SIGINT is Ctrl-C, and SIGTERM comes from a scheduler or a person.",
        "Against SIGHUP, start it under tmux or setsid: nohup is not enough, since torchrun handles that "
        "signal "
        "itself. Otherwise look for a time limit, a preemption or an eviction.",
        vague=True,
    ),
    Signature(
        "slurm-cancelled", "launcher", Weight.OUTSIDE, "CANCELLED AT", r"CANCELLED AT",
        "The job was cancelled, by scancel or because one of its tasks had failed.",
        "`sacct -j JOB` shows who cancelled it.", vague=True,
    ),
    Signature(
        "interrupted", "launcher", Weight.OUTSIDE, "KeyboardInterrupt", r"^KeyboardInterrupt\b",
        "The program got SIGINT, as from Ctrl-C.",
        "If you interrupted it because it hung, the traceback shows where it was.", vague=True,
    ),
)  # fmt: skip
