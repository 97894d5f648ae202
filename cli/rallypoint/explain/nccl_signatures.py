"""What NCCL, its watchdog and CUDA say. The first match counts."""

from rallypoint.explain.signature import Signature, Weight, echo
from rallypoint_contracts.victim_errors import VictimError

_FIND_THE_FIRST = "Find the rank that exited first, and read its exit status and the end of its log."
_NAME_THE_INTERFACE = "Set NCCL_SOCKET_IFNAME to the network interface over which the hosts reach each other."
_CHECK_THE_GPU = (
    "Look for Xid in that host's kernel log, take the node out of service, and resume without it."
)
_LARGER_SHM = (
    "Give /dev/shm more room: --shm-size for Docker, and in Kubernetes an emptyDir with medium: Memory."
)
_CONNECT = r"(?:[Cc]onnect(?:ion)? to|connect returned .{0,60} to) "
_ID_FROM = r"retrieving ncclUniqueId from \[(?P<culprit>\d{1,7})\]"

TIMEOUT = Signature(
    "nccl-timeout", "backend", Weight.SYMPTOM, "Watchdog caught",
    r"Watchdog caught collective operation timeout(?:: WorkNCCL\((?:SeqNum=(?P<seq>\d{1,18}), )?"
    r"OpType=(?P<op>\w+)(?:, NumelIn=(?P<size>\d+))?)?",
    "NCCL's watchdog timed out in a collective, since some rank did not take part: it is stuck, has died, or "
    "called a different one.",
    "Pass all ranks' logs together, and find the rank that does not report this timeout. "
    "TORCH_NCCL_TRACE_BUFFER_SIZE records the last collectives of each rank.",
    continues=True, ends_with=-6,
)  # fmt: skip
GROUP = Signature(
    "nccl-group", "backend", Weight.NOTE, "ast enqueued",
    r"\[PG (?:ID \d+ PG GUID )?(?P<group>\w+).*(?:detected by watchdog|Timeout at NCCL work)",
)  # fmt: skip
ENQUEUED = Signature(
    "nccl-enqueued", "backend", Weight.NOTE, "ast enqueued",
    r"Received a (?:global )?(?:dump|timeout) .*Last enqueued NCCL work: (?P<enqueued>-?\d{1,18})",
)  # fmt: skip
# The line after this one says what went wrong inside NCCL, whether or not a signature knows it.
LAST_ERROR = "Last error:"
UNKNOWN_LAST_ERROR = Signature(
    "nccl-last-error", "backend", Weight.SYMPTOM, "", r"\w+\W+\w",
    "NCCL failed, and gives this as the reason.",
    "Run with NCCL_DEBUG=INFO, and pass all ranks' logs together.",
    continues=True,
)  # fmt: skip

SIGNATURES = (
    TIMEOUT,
    GROUP,
    ENQUEUED,
    Signature(
        "absurd-allocation", "backend", Weight.SYMPTOM, "ut of memory", r"allocate more than 1EB",
        "A rank read a size from a collective that had failed or was mismatched, as in broadcast_object_list "
        "or all_gather_object. Memory is not the problem.",
        "Look for an earlier timeout, and check that all ranks call the same collectives in the same order.",
        vague=True,
    ),
    Signature(
        "nccl-out-of-memory", "backend", Weight.CAUSE, "ut of memory",
        r"Cuda failure (?:2 )?'out of memory'",
        "NCCL could not allocate GPU memory: the GPU is out of memory.",
        "Leave NCCL some room outside PyTorch's cache, and check that no other rank or process uses this "
        "GPU.",
        continues=True,
    ),
    Signature(
        "cuda-out-of-memory", "program", Weight.CAUSE, "ut of memory",
        r"(?:CUDA|HIP|XPU) out of memory\. Tried|Error: (?:CUDA|HIP|XPU) out of memory"
        r"|(?:CUDA|HIP) (?:driver )?error: out of memory",
        "CUDA out of memory: the rank needed more memory than its GPU had free.",
        "Use a smaller batch, activation checkpointing or sharding, and check that nothing else uses this "
        "GPU.",
        continues=True,
    ),
    Signature(
        "gpu-ecc", "hardware", Weight.CAUSE, "ncorrectable",
        r"[Uu]ncorrectable (?P<part>ECC|NVLink) error",
        "The GPU had an uncorrectable {part} error, which is a fault of the hardware.",
        _CHECK_THE_GPU, continues=True,
    ),
    Signature(
        "gpu-xid", "hardware", Weight.CAUSE, "NVRM: Xid",
        r"NVRM: Xid \([^)]*\): (?P<xid>48|64|74|79|94|95|119|120|140)\b",
        "The driver reports Xid {xid}, a fault of the GPU or of its link.", _CHECK_THE_GPU,
    ),
    Signature(
        "gpu-peer-memory", "hardware", Weight.SYMPTOM, "peer GPU memory",
        r"Invalid access of peer GPU memory",
        "A GPU could not reach another over NVLink. That one has failed, or its process has ended.",
        _CHECK_THE_GPU, continues=True, ends_with=-6,
    ),
    Signature(
        "cuda-error", "program", Weight.CAUSE, "rror",
        r"(?:Error|exception|what\(\)): +(?:\[.*\] )?(?:CUDA|HIP) (?:driver )?error: (?P<what>[^\n]{1,120})",
        "CUDA failed on this rank: {what}",
        "Kernels run later than their call, so run with CUDA_LAUNCH_BLOCKING=1 to find the line. If it is "
        "always the same GPU, look for Xid in its host's kernel log.",
        continues=True,
    ),
    Signature(
        "nccl-cuda-failure", "backend", Weight.CAUSE, "Cuda failure",
        r"Cuda failure (?:\d+ )?'(?P<what>[^']+)'",
        "A call of NCCL's to CUDA failed: {what}.",
        "Run with NCCL_DEBUG=INFO. Check the driver's version, and that the rank has set its own device.",
        continues=True,
    ),
    Signature(
        "nccl-duplicate-gpu", "backend", Weight.CAUSE, "Duplicate GPU detected", r"Duplicate GPU detected",
        "Two ranks use the same GPU.",
        "Call torch.cuda.set_device(LOCAL_RANK) before init, and start no more ranks than there are GPUs.",
        shared=True, continues=True,
    ),
    Signature(
        "shm-full", "host", Weight.CAUSE, "/dev/shm",
        r"(?:(?:creating|attaching to) shared memory segment|failed to extend) /dev/shm"
        r"|/dev/shm.*No space left on device",
        "/dev/shm is full, or too small for NCCL's shared memory.", _LARGER_SHM, shared=True, continues=True,
    ),
    Signature(
        "shm-full", "host", Weight.CAUSE, "rror",
        r"unable to (?:write to file|allocate shared memory\S* for file) </torch_|insufficient shared memory"
        r"|DataLoader worker \(pid \d+\) is killed by signal: Bus error",
        "/dev/shm is full, or too small for the DataLoader's workers.", _LARGER_SHM, shared=True,
    ),
    Signature(
        "infiniband-retries", "network", Weight.SYMPTOM, "NET/IB",
        r"Got completion (?:from peer (?P<peer>[\w.:%-]+)\S* )?with "
        r"(?:error |status=)(?:12\b|IBV_WC_RETRY_EXC_ERR)",
        "InfiniBand's retries to the peer {peer} ran out (status 12). The link or a switch has failed or is "
        "congested, or that host went down.",
        "Check that host and the ports between (ibstat, perfquery), and on RoCE the GID index. A higher "
        "NCCL_IB_TIMEOUT rides out congestion.",
        continues=True, ends_with=-6,
    ),
    Signature(
        "infiniband-error", "network", Weight.SYMPTOM, "NET/IB",
        r"Got completion (?:from peer (?P<peer>[\w.:%-]+)\S* )?with (?:error |status=)(?P<status>\w+)",
        "An InfiniBand transfer with the peer {peer} failed, with status {status}.",
        "Check that host and the ports between (ibstat, perfquery).", continues=True, vague=True,
        ends_with=-6,
    ),
    Signature(
        "infiniband-memory", "host", Weight.CAUSE, "Call to ibv_",
        r"Call to ibv_(?:reg_mr|create_[cq][qp])\w* failed",
        "NCCL could not pin memory for InfiniBand.",
        "Raise the limit on locked memory (ulimit -l unlimited).",
        shared=True, continues=True,
    ),
    Signature(
        "nccl-loopback", "network", Weight.CAUSE, "onnect",
        rf"{_CONNECT}(?P<address>127\.[\d.]+|::1|172\.17\.0\.1|169\.254\.[\d.]+|fe80:[\w:%]+)<\d+>",
        "NCCL offers its peers {address}, a loopback or local address that other hosts cannot reach.",
        _NAME_THE_INTERFACE, shared=True, continues=True,
    ),
    Signature(
        "nccl-no-interface", "network", Weight.CAUSE, "interface found",
        r"no (?:socket|usable listening) interface found",
        "NCCL found no network interface that NCCL_SOCKET_IFNAME allows.", _NAME_THE_INTERFACE,
        shared=True, continues=True,
    ),
    Signature(
        "nccl-unreachable", "network", Weight.SYMPTOM, "onnect",
        rf"{_CONNECT}(?P<address>[\w.:%-]+)<\d+> (?:failed|returned)",
        "NCCL cannot connect to {address}. It chose an interface that this host cannot reach, a firewall is "
        "in the way, or that peer has died.",
        _NAME_THE_INTERFACE, continues=True,
    ),
    Signature(
        "nccl-unreachable", "network", Weight.SYMPTOM, "onnect", r"socket\w+Connect: connect returned",
        "NCCL cannot connect to a peer. It chose an interface that this host cannot reach, a firewall is in "
        "the way, or that peer has died.",
        _NAME_THE_INTERFACE, continues=True,
    ),
    Signature(
        "nccl-id-late", "store", Weight.SYMPTOM, "ncclUniqueId",
        rf"{_ID_FROM}.*got error: .*(?i:timeout|timed out)",
        "Rank {culprit} did not publish NCCL's id in time: it is stuck or busy before its first collective, "
        "or "
        "has died.",
        "Read the log of rank {culprit}. If it only prepares data, raise the timeout of init_process_group.",
    ),
    Signature(
        "nccl-id-lost", "store", Weight.SYMPTOM, "ncclUniqueId", _ID_FROM,
        "Rank {culprit} died before it published NCCL's id, and the store went with it.",
        "Read the exit status of rank {culprit} and the end of its log.",
    ),
    Signature(
        "nccl-watchdog-stuck", "backend", Weight.SYMPTOM, "watchdog got stuck", r"watchdog got stuck for",
        "NCCL's watchdog itself hung, in a call to CUDA or waiting for the GIL.",
        "Look for an earlier timeout, and for Xid in the kernel's log.", vague=True, ends_with=-6,
    ),
    echo(
        VictimError.NCCL_PEER_CLOSED, "backend", "Another rank has exited.", _FIND_THE_FIRST, continues=True,
    ),
    echo(
        VictimError.NCCL_REMOTE, "backend", "Another rank has exited, or the network to it failed.",
        _FIND_THE_FIRST, continues=True,
    ),
    Signature(
        "nccl-cuda-unhandled", "backend", Weight.CRASH, "rror",
        r"ncclUnhandledCudaError|unhandled cuda error",
        "A call of NCCL's to CUDA failed on this rank, often for want of GPU memory.",
        "Run with NCCL_DEBUG=WARN, which shows the call.", vague=True, continues=True,
    ),
)  # fmt: skip
