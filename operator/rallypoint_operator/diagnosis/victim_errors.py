"""The errors with which a rank says only that it has lost a peer or the store, and so is a victim.

`rallypoint run` and the operator blame such a rank last, and `rallypoint explain` takes its echoes from here.
"""

import re
from enum import Enum
from typing import Literal

_NOT_AT_SHUTDOWN = r"(?!.*this is expected to happen during shutdown)"
GLOO_KEY_TIMEOUT = r"wait timeout after \d+ ?ms, keys: \S*(?:/(?:cpu|cuda)/|/rpc_prefix_\d+)/\d+/"


class VictimError(Enum):
    """What was lost, literal text that every such message holds, and its pattern."""

    GLOO_PEER_CLOSED = "peer", "Connection closed by peer", r"Connection closed by peer \["
    GLOO_PEER_RESET = "peer", "gloo/", r"Connection reset by peer|Broken pipe|Socket (?:unexpectedly )?closed"
    NCCL_REMOTE = "peer", "ncclRemoteError", r"ncclRemoteError"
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
        r"collective operation timeout|Timed out waiting \d+ms for (?:recv|send)|connectFullMesh failed",
    )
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


def marks_victim(words: str) -> bool:
    return bool(words) and any(error.is_in(words) for error in VictimError)


def marks_lost_store(words: str) -> bool:
    return any(error.is_in(words) for error in VictimError if error.lost == "store")
