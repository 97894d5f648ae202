"""Every message that `explain` knows, in the order in which they are tried."""

from rallypoint.explain import collective_signatures, rpc_signatures, store_signatures
from rallypoint.explain.signature import Signature, Weight

TRACEBACK = "Traceback (most recent call last)"
CHAINED = "above exception"
_EXCEPTION_NAMES = {
    "Error": r"(?!ChildFailed|Dist[A-Z]|Rendezvous)(?:[A-Z]\w{0,60}|(?<=\w\.))Error",
    "Exception": r"(?!Signal|ProcessRaised|ProcessExited)(?:[A-Z]\w{0,60})?Exception",
}
# These count only at the end of a traceback, and not where they merely wrap an error of torch.distributed.
PROGRAM_RAISED = tuple(
    Signature(
        "program-raised", "program", Weight.CRASH, anchor,
        rf"(?<!raise )\b{name}(?:: |$)(?!.*(?i:gloo|tensorpipe|nccl))",
        "The program itself raised an exception on one rank, and the others then lost that rank.",
        "Fix that exception. Its traceback ends at this line.",
    )
    for anchor, name in _EXCEPTION_NAMES.items()
)  # fmt: skip

# These say nothing about torch.distributed, and count only beside an error that they account for.
_PROGRAM = (
    Signature(
        "out-of-descriptors", "program", Weight.CAUSE, "oo many open files",
        r"[Tt]oo many open files",
        "The process ran out of file descriptors.",
        "Raise its soft RLIMIT_NOFILE (ulimit -n).",
    ),
    Signature(
        "rank-killed", "program", Weight.CRASH, "failed (exitcode: -",
        r"failed \(exitcode: -(?P<signal>[479]|11)\) local_rank: (?P<local_rank>\d+)",
        "Local rank {local_rank} was ended by signal {signal}. Signal 9 mostly comes from the out-of-memory "
        "killer, 7 from a full /dev/shm, and 4 or 11 from native code.",
        "Check the memory limit, the size of /dev/shm and the kernel's log on that host.",
    ),
    *PROGRAM_RAISED,
)  # fmt: skip

SIGNATURES = (
    *rpc_signatures.SIGNATURES,
    *store_signatures.SIGNATURES,
    *collective_signatures.SIGNATURES,
    *_PROGRAM,
)
