"""The errors with which a rank says only that it has lost a peer or the store, and so is a victim.

`rallypoint run` and the operator never blame one, and `rallypoint explain` takes its echoes from here.
"""

import re
from enum import Enum
from typing import Literal

from rallypoint_contracts.endings import Excuse

_NOT_AT_SHUTDOWN = r"(?!.*this is expected to happen during shutdown)"
_GLOO_TIMEOUT = r"Timed out waiting \d+ms for (?:recv|send)"
_TIMEOUT = re.compile(r"[Tt]imed out|[Tt]imeout|monitoredBarrier")
_DEVICE_FAULT = re.compile(r"(?:CUDA|HIP) (?:driver )?error|Cuda failure|\bECC\b|\bXid\b|out of memory")
# Python's own OSError, as from a download. PyTorch raises none of these for a peer.
_OF_ANOTHER_SOCKET = re.compile(r"\[Errno \d+\]|Connection\w+Error\(\d+")
GLOO_KEY_TIMEOUT = r"wait timeout after \d+ ?ms, keys: \S*(?:/(?:cpu|cuda)/|/rpc_prefix_\d+)/\d+/"


class VictimError(Enum):
    """What was lost, literal text that every such message holds, and its pattern."""

    GLOO_PEER_CLOSED = "peer", "Connection closed by peer", r"Connection closed by peer \["
    GLOO_PEER_RESET = "peer", "gloo/", r"Connection reset by peer|Broken pipe|Socket (?:unexpectedly )?closed"
    NCCL_REMOTE = "peer", "rror", r"ncclRemoteError|remote process exited or there was a network error"
    NCCL_PEER_CLOSED = "peer", "remote peer", r"Connection closed by remote peer"
    RPC_FOLLOWERS_TIMEOUT = (
        "peer",
        "timed out in _all_gather",
        r"Followers (?P<who>.{1,200}?) timed out in _all_gather",
    )
    RPC_PEER_GONE = (
        "peer",
        "RPC agent for",
        r"error when reading incoming (?:request|response) from (?P<peer>[^\s:]+): (?:EOF|eof)"
        + _NOT_AT_SHUTDOWN,
    )
    RPC_SHM_LISTENER_GONE = (
        "peer",
        "tensorpipe/",
        r"async error on socket: Connection reset|sendmsg: Broken pipe|connect: Connection refused",
    )
    RPC_SHM_EOF = "peer", "tensorpipe/", r"\beof \(this error originated" + _NOT_AT_SHUTDOWN
    RPC_EOF = "peer", "tensorpipe/", r"EOF: end of file" + _NOT_AT_SHUTDOWN
    STORE_WAITING_FOR_RANK_0 = "store", "wait timeout after", GLOO_KEY_TIMEOUT + r"0(?![\w/])"
    # "recvValue failed on" is a mere note, which also comes before a retry that succeeds.
    STORE_GONE = "store", "got 0 bytes", r"^(?!.*recv\w+ failed on).*[Ff]ailed to recv, got 0 bytes"
    STORE_RESET = "store", "Error", r"(?:DistNetwork|Runtime)Error: (?:Connection reset by peer|Broken pipe)"
    TORCHRUN_CLOSED = "store", "Error", r"\.RendezvousClosedError\b"
    TORCHRUN_STORE_GONE = "store", "Error", r"RendezvousConnectionError\b(?!\()"

    # Whole families, for a rank's last words, which are cut short. `explain` tells their members apart.
    ANY_CLOSED = "peer", "", r"Connection (?:closed|reset) by peer|ECONNRESET|(?:of file|eof) \(this error"
    ANY_SILENT = (
        "peer",
        "",
        rf"collective operation timeout|{_GLOO_TIMEOUT}|connectFullMesh failed"
        r"|Application timeout caused pair|(?:failed to pass|successfully reached) monitoredBarrier"
        r"|Timed out initializing process|Socket Timeout|NCCL communicator was aborted|Operation timed out!",
    )
    ANY_OF_NCCL_ID = "peer", "ncclUniqueId", r"but store->get\(.*got error"
    ANY_OF_STORE = (
        "store",
        "Error",
        r"Dist(?:Store|Network)Error(?!: The server socket has failed)|Rendezvous\w+Error"
        r"|RuntimeError: rallypoint: the store (?:cannot serve|has been out of reach)",
    )

    def __init__(self, lost: Literal["peer", "store"], anchor: str, pattern: str) -> None:
        self.lost, self.anchor, self.pattern = lost, anchor, pattern

    def is_in(self, words: str) -> bool:
        return self.anchor in words and re.search(self.pattern, words) is not None


def excuse_in(words: str) -> Excuse | None:
    lost = {error.lost for error in VictimError if error.is_in(words)} if words else ()
    if not lost or _OF_ANOTHER_SOCKET.search(words):
        return None
    if _TIMEOUT.search(words):
        return "timeout"
    return "peer" if "peer" in lost and "DistNetworkError" not in words else "store"


def marks_live_peer(words: str) -> bool:
    """Gloo notices at once that a peer has gone, so one for which it timed out was still there."""
    return re.search(_GLOO_TIMEOUT, words) is not None


def marks_device_fault(words: str) -> bool:
    return _DEVICE_FAULT.search(words) is not None


def marks_lost_store(words: str) -> bool:
    return any(error.is_in(words) for error in VictimError if error.lost == "store")
