"""Every message that `explain` knows, in the order in which they are tried."""

from rallypoint.explain import (
    collective_signatures,
    launcher_signatures,
    nccl_signatures,
    rpc_signatures,
    store_signatures,
)
from rallypoint.explain.signature import Signature, Weight
from rallypoint.explain.tracebacks import IGNORED, TRACEBACK
from rallypoint_contracts.victim_errors import VictimError

__all__ = ["ANY_RAISED", "LOGGED_ERROR", "NEED_TRACEBACK", "SIGNATURES", "TRACEBACK"]

_RAISED = "The program itself raised an exception.", "Fix that exception. Its traceback ends at this line."
_LAUNCHERS = r"ChildFailed|ProcessRaised|ProcessExited|Signal|RayTask"
_OF_DISTRIBUTED = (
    r"(?:Error|what\(\)|exception): .*(?:NCCL (?:[Ee]rror|communicator)|gloo/|Gloo connect|tensorpipe/)"
    r"|\b(?:Dist[A-Z]\w*|Rendezvous\w*|nccl[A-Z]\w+)(?:Error|Usage)\b(?:: |$)"
)
_MEMORY = "Raise the memory limit or use less: fewer DataLoader workers, or a checkpoint loaded by one rank."

_PASSED_ON = Signature(
    "program-raised", "program", Weight.CRASH, "Caught ", r"\w: Caught \w+ in (?:DataLoader|replica|pin mem)",
    *_RAISED, vague=True,
)  # fmt: skip
_PROGRAM_RAISED = tuple(
    Signature(
        "program-raised", "program", Weight.CRASH, word,
        rf"(?<!raise )\b(?!{_LAUNCHERS})(?:[A-Z]\w{{0,60}}|{bare}){word}(?:: |$)", *_RAISED,
    )
    for word, bare in (("Error", r"(?<=\w\.)"), ("Exception", ""))
)  # fmt: skip
NEED_TRACEBACK = (_PASSED_ON, *_PROGRAM_RAISED)
# The line that ends a traceback, whatever the exception is called.
ANY_RAISED = Signature(
    "program-raised", "program", Weight.CRASH, "",
    rf"(?!.*(?:{_LAUNCHERS})E|SystemExit)(?:(?:[\w<>]+\.)+[A-Za-z_]\w*[a-z]|[A-Z]+[a-z]+[A-Z]\w+)(?:: |:?$)",
    *_RAISED,
)  # fmt: skip

_OF_THE_PROCESS = (
    Signature("ignored", "program", Weight.NOTE, IGNORED, IGNORED, introduces=True),
    Signature(
        "out-of-descriptors", "program", Weight.CAUSE, "oo many open files", r"[Tt]oo many open files",
        "The process ran out of file descriptors.", "Raise its soft RLIMIT_NOFILE (ulimit -n).",
    ),
    Signature(
        "oom-killer", "host", Weight.CAUSE, "ill",
        r"Detected \d+ oom.kill event|ut of memory: Kill(?:ed)? process"
        r"|was killed due to the node running low"
        r"|Workers \(tasks / actors\) killed due to memory pressure",
        "The host or the container ran out of memory, and the OOM killer ended a process with SIGKILL.",
        _MEMORY, ends_with=-9,
    ),
    Signature(
        "loader-killed", "host", Weight.CAUSE, "rror",
        r"DataLoader worker \(pid \d+\) is killed by signal: Killed",
        "A DataLoader's worker got SIGKILL, most likely from the host's OOM killer.", _MEMORY,
    ),
    Signature(
        "loader-stopped", "launcher", Weight.OUTSIDE, "rror",
        r"DataLoader worker \(pid \d+\) is killed by signal: (?:Terminated|Hangup|Interrupt)",
        "The rank was told to stop.", "Find out who stopped the job.", vague=True,
    ),
    Signature(
        "bus-error", "host", Weight.CAUSE, "Bus error",
        r"Caught signal 7 \(|Fatal Python error: Bus error|Signal: Bus error",
        "A rank died of SIGBUS, which mostly means that /dev/shm is too small.",
        "Give /dev/shm more room: --shm-size for Docker, and in Kubernetes an emptyDir with medium: Memory.",
        ends_with=-7,
    ),
    *(
        Signature(
            "segfault", "program", Weight.CRASH, anchor, pattern,
            "A rank died of SIGSEGV, a crash in native code.",
            "PYTHONFAULTHANDLER=1 prints the Python line. Suspect an extension built for another PyTorch or "
            "CUDA.",
            ends_with=-11,
        )
        for anchor, pattern in (
            ("Segmentation fault", r"Caught signal 11 \(|(?:Fatal Python error|Signal): Segmentation fault"),
            ("SIGSEGV", r"\*\*\* SIGSEGV received"),
        )
    ),
)  # fmt: skip

# What no other signature knows, but is plainly of torch.distributed. It is seldom its rank's fault.
_UNKNOWN = (
    *(
        Signature(
            "distributed-error", "backend", Weight.SYMPTOM, "rror", pattern,
            "torch.distributed failed, in a way that does not say why.",
            "Pass all ranks' logs together. NCCL_DEBUG=WARN and TORCH_DISTRIBUTED_DEBUG=DETAIL make it say "
            "more.",
            vague=True, continues=True,
        )
        for pattern in (
            _OF_DISTRIBUTED,
            rf"RuntimeError: .*(?:{VictimError.ANY_SILENT.pattern}|{VictimError.ANY_CLOSED.pattern})",
        )
    ),
    Signature(
        "native-exception", "program", Weight.CRASH, "what():", r"what\(\): +\S(?!.*(?:NCCL|gloo/))",
        "Native code threw an exception that nothing caught, and the process aborted.",
        "Fix that error. PYTHONFAULTHANDLER=1 prints the Python line.", continues=True, ends_with=-6,
    ),
)  # fmt: skip
LOGGED_ERROR = Signature(
    "logged-error", "program", Weight.NOTE, "ERROR", r"\bERROR\b(?!.*(?:torch[./]|\.py:))"
)
_LOGGED = (
    *(
        Signature(
            "native-abort", "program", Weight.CRASH, anchor, pattern,
            "Native code found something wrong, and aborted the process.",
            "PYTHONFAULTHANDLER=1 prints the Python line.", ends_with=-6,
        )
        for anchor, pattern in (
            ("(): ", r"^(?:free|malloc|realloc|munmap_chunk)\(\): "),
            ("corrupt", r"^(?:double free or corruption|corrupted (?:size|double-linked))"),
            ("Check failed: ", r"Check failed: "),
            ("' failed.", r"^(?!.*\bthread: \[).*: Assertion .*' failed\."),
        )
    ),
    Signature(
        "logged-fatal", "program", Weight.CRASH, "FATAL", r"\bFATAL[]: ]+\S",
        "The program logged a fatal error.",
        "Read what it says.",
    ),
    LOGGED_ERROR,
)  # fmt: skip

SIGNATURES = (
    *launcher_signatures.SIGNATURES,
    *nccl_signatures.SIGNATURES,
    *rpc_signatures.SIGNATURES,
    *store_signatures.SIGNATURES,
    *collective_signatures.SIGNATURES,
    *_OF_THE_PROCESS,
    *_UNKNOWN,
    *NEED_TRACEBACK,
    *_LOGGED,
    *launcher_signatures.WORLD_SIZES,
)
