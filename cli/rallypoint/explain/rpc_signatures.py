"""What TensorPipe, the transport of torch.distributed.rpc, says. The first match counts."""

from rallypoint.explain.signature import Signature, Weight, echo
from rallypoint_contracts.victim_errors import VictimError

NAME_THE_INTERFACE = (
    "Set GLOO_SOCKET_IFNAME and TP_SOCKET_IFNAME to the network interface over which the hosts reach "
    "each other."
)
_PACE_DIALS = (
    "Limit how many ranks make their first call to one worker at a time (Rallypoint does), choose "
    "_transports=['uv'], or raise the listen backlog."
)
_MORE_DESCRIPTORS = (
    "Raise the soft RLIMIT_NOFILE (ulimit -n) before init_rpc, as Rallypoint does. With _channels=['basic'] "
    "far fewer descriptors are needed."
)
_READ_THE_PEER = "Find the rank that exited first, and read its exit status and the end of its log."
_LOOPBACK_ERRORS = ("rpc-refused", "rpc-followers-timeout", "rpc-peer-gone", "rpc-eof")
_SOURCE = "tensorpipe/"

SIGNATURES = (
    Signature(
        "rpc-out-of-descriptors", "backend", Weight.CAUSE, _SOURCE,
        r"(?i:too many open files)|fstat: Bad file descriptor",
        "The process ran out of file descriptors. An RPC leader needs about 39 for each rank on another "
        "host and 57 for each on its own, so a limit of 1024 ends at 24 or 17 ranks.",
        _MORE_DESCRIPTORS,
    ),
    Signature(
        "rpc-shm-backlog", "backend", Weight.CAUSE, _SOURCE,
        r"connect: Resource temporarily unavailable",
        "Too many ranks on one host dialled the RPC leader at once, and the backlog of its shm listener "
        "(a Unix socket, 128 places) overflowed. The kernel's ListenOverflows does not count this.",
        _PACE_DIALS,
    ),
    Signature(
        "rpc-no-such-interface", "backend", Weight.WARNING, "Failed to look up the IP",
        r"IP address for interface (?P<interface>\S+)",
        "TP_SOCKET_IFNAME names {interface}, an interface that does not exist or has no address. TensorPipe "
        "only warns, and offers its peers a loopback address.",
        "Set TP_SOCKET_IFNAME to an interface that exists where the rank runs (see `ip address`).",
        leads_to=_LOOPBACK_ERRORS,
    ),
    Signature(
        "rpc-hostname-unresolved", "backend", Weight.WARNING, "Failed to look up the IP",
        r"IP address for the hostname",
        "The host name does not resolve, so TensorPipe offers its peers a loopback address, which other "
        "hosts cannot reach.",
        NAME_THE_INTERFACE,
        leads_to=_LOOPBACK_ERRORS,
    ),
    echo(
        VictimError.RPC_FOLLOWERS_TIMEOUT, "backend",
        "The followers {who} never answered the leader. Usually they could not reach it and exited long "
        "before this message.",
        "Read those followers' own errors. If they could not connect: " + NAME_THE_INTERFACE,
    ),
    Signature(
        "rpc-listener-probed", "backend", Weight.SYMPTOM, "accepting incoming pipe",
        r"error when accepting incoming pipe: (?:EOF|eof|ECONNRESET)",
        "Something connected to the TensorPipe port and closed again, such as a health check or a port scan. "
        "After that the listener refuses every connection.",
        "Keep TCP probes and reachability tests away from TensorPipe's ports, and restart the job.",
    ),
    echo(
        VictimError.RPC_PEER_GONE, "backend",
        "The worker {peer} died or closed its end of the pipe.",
        "Read the exit status of {peer} and the end of its log.",
    ),
    Signature(
        "rpc-unreachable", "backend", Weight.CAUSE, _SOURCE,
        r"E(?:HOST|NET)UNREACH",
        "A peer's host name resolves to an interface that this host cannot reach.",
        NAME_THE_INTERFACE,
    ),
    Signature(
        "rpc-refused", "backend", Weight.SYMPTOM, _SOURCE,
        r"ECONNREFUSED",
        "A peer offered a loopback address, or its listener has shut down after an overflow or a TCP probe.",
        "Look at the peer's addrs/<name> key in the store. If it is a loopback address, set "
        "TP_SOCKET_IFNAME. If not, read the peer's log.",
    ),
    Signature(
        "rpc-reset", "backend", Weight.SYMPTOM, _SOURCE,
        r"ECONNRESET",
        "The TCP accept queue of the RPC leader overflowed (ListenOverflows rises on its host), or the "
        "leader died.",
        "If the leader lives, limit how many ranks make their first call to it at a time (Rallypoint does). "
        "If not, read its exit status.",
    ),
    echo(
        VictimError.RPC_SHM_LISTENER_GONE, "backend",
        "The RPC leader's shm listener has shut down, after its backlog overflowed or the leader ran out of "
        "file descriptors.",
        "Look for an earlier error in the other ranks' logs. For an overflow: " + _PACE_DIALS,
    ),
    echo(
        VictimError.RPC_SHM_EOF, "backend",
        "A peer on the same host died or closed its pipe, as happens after a listener overflow and when it "
        "runs out of file descriptors.",
        _READ_THE_PEER,
    ),
    echo(
        VictimError.RPC_EOF, "backend",
        "A peer aborted, was killed, or exited without calling rpc.shutdown(). A wrong address does not "
        "cause this.",
        _READ_THE_PEER,
    ),
    Signature(
        "rpc-timeout", "backend", Weight.SYMPTOM, "RPC ran for more",
        r"RPC ran for more than set timeout",
        "A call outlasted rpc_timeout. During init_rpc this means that the ranks reached the leader too "
        "slowly, for example because they were paced.",
        "Let all ranks through well within rpc_timeout (60 s by default), or raise it.",
    ),
)  # fmt: skip
