"""What a launcher's word of an exit adds: nothing, the rank of an error, or the only sign of the cause."""

import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rallypoint.explain.sighting import Sighting
from rallypoint.explain.signature import ErrorClass, Signature, Weight

_NAMES = {one.value: one.name for one in signal.Signals}
_NUMBERS = {
    **{one.name: one.value for one in signal.Signals},
    "Killed": signal.SIGKILL,
    "Out Of Memory": signal.SIGKILL,
    "Segmentation fault": signal.SIGSEGV,
    "Bus error": signal.SIGBUS,
    "Aborted": signal.SIGABRT,
    "Illegal instruction": signal.SIGILL,
    "Floating point exception": signal.SIGFPE,
    "Terminated": signal.SIGTERM,
}
_ASKED_TO_STOP = (-signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)
_AFTER_AN_ERROR = (None, 1, -signal.SIGABRT)
_SECONDS_APART = 5
_NATIVE = (
    "PYTHONFAULTHANDLER=1 prints the Python line. Suspect an extension built for another PyTorch or CUDA."
)
_MEANINGS: dict[int, tuple[ErrorClass, str, str]] = {
    signal.SIGKILL: (
        "host",
        "most likely from the host's OOM killer, when it ran out of memory",
        "Look for oom-kill in the kernel's log or OOMKilled in the pod's status. Raise the memory limit, or "
        "use fewer DataLoader workers.",
    ),
    signal.SIGBUS: (
        "host",
        "which mostly means that /dev/shm is too small",
        "Give /dev/shm more room: --shm-size for Docker, and in Kubernetes an emptyDir with medium: Memory.",
    ),
    signal.SIGABRT: (
        "program",
        "as after an error in native code, or when NCCL's watchdog gives up waiting",
        "Read what it printed before: this log does not hold that.",
    ),
    signal.SIGILL: ("host", "an instruction that this CPU lacks", "Use a build that suits this host's CPU."),
    signal.SIGTERM: ("launcher", "so something told it to stop", "Look for a time limit or an eviction."),
}


def code_of(exit: Sighting) -> int | None:
    """Minus the signal, however the launcher or a shell in between has written it."""
    facts = exit.facts
    if named := facts.get("signal") or facts.get("words"):
        return -(int(named) if named.isdecimal() else _NUMBERS.get(named, 0)) or None
    if "code" not in facts:
        return None
    code = int(facts["code"])
    return 128 - code if 128 < code <= 143 else code - 256 if 241 <= code <= 250 else code


def was_stopped(exit: Sighting) -> bool:
    code = code_of(exit)
    return code in _ASKED_TO_STOP or ("stopped" in exit.facts and code in (*_AFTER_AN_ERROR, -signal.SIGKILL))


def unexplained(exits: Sequence[Sighting], errors: Sequence[Sighting]) -> list[Sighting]:
    """The exits of processes that said nothing. An error of no known rank gets that of its exit."""
    by_rank, by_source = defaultdict(list), defaultdict(list)
    for error in errors:
        by_rank[error.rank].append(error)
        by_source[error.speaker.source].append(error)
    failed = [exit for exit in exits if not was_stopped(exit) and code_of(exit) != 0]
    inner = {
        code_of(exit) for exit in failed if exit.signature.name.startswith(("torchrun", "spawn", "deep"))
    }
    silent = []
    for exit in failed:
        if inner and exit.speaker.task is not None and code_of(exit) in (*_AFTER_AN_ERROR, *inner):
            continue  # that of a launcher, whose own word we have
        near = by_source.get(exit.speaker.source) or by_source.get(exit.file) or []
        if exit.speaker.source in ("", exit.file) and exit.speaker.local_rank is None:
            near = list(errors)  # one launcher for the whole job
        if not _is_explained(exit, by_rank.get(exit.rank, []) if exit.rank is not None else [], near):
            silent.append(exit)
    return silent


def _is_explained(exit: Sighting, its_own: Sequence[Sighting], near: Sequence[Sighting]) -> bool:
    code = code_of(exit)
    if its_own:
        return any(one.is_of_victim or one.fatal or _may_end(one, code) for one in its_own)
    possible = [one for one in near if _may_be_of(one, exit) and _may_end(one, code)]
    if possible and not any(one.is_of_victim or one.rank is not None for one in possible):
        last = max(possible, key=lambda one: (one.order < exit.order, one.order))
        last.speaker = last.speaker._replace(rank=exit.rank, local_rank=exit.speaker.local_rank)
        last.fatal = True
    return bool(possible)


def _may_be_of(error: Sighting, exit: Sighting) -> bool:
    if error.time is not None and exit.time is not None and error.time > exit.time + _SECONDS_APART:
        return False
    local_ranks = {error.speaker.local_rank, exit.speaker.local_rank} - {None}
    return len(local_ranks) < 2 and (error.rank is None or exit.rank is None)


def _may_end(error: Sighting, code: int | None) -> bool:
    usual = error.signature.ends_with
    return code in (usual, None) or (code in _AFTER_AN_ERROR and usual in _AFTER_AN_ERROR)


def worded(exit: Sighting) -> Sighting:
    """With a signature that says what this code or signal means."""
    code, who = code_of(exit), "A rank" if exit.rank is None else f"Rank {exit.rank}"
    error_class: ErrorClass = "program"
    if code is None:
        cause = f"{who} died without a word, as by SIGKILL from the OOM killer or by SIGSEGV."
        remedy = "Read the kernel's log on its host."
    elif code > 0:
        cause = f"{who} exited with code {code}, and this log holds no traceback of it."
        remedy = "Look for sys.exit in the program, and in that rank's own log if its output is redirected."
    else:
        error_class, meaning, remedy = _MEANINGS.get(-code, ("program", "a crash in native code", _NATIVE))
        cause = f"{who} died of {signal_name(str(-code))}, {meaning}."
    shared = code == -signal.SIGABRT or was_stopped(exit)  # it may be a victim
    return replace(
        exit, signature=Signature("exit", error_class, Weight.EXIT, "", "", cause, remedy, shared=shared)
    )


def signal_name(written: str) -> str:
    return _NAMES.get(int(written), f"signal {written}") if written.isdecimal() else written
