"""What sidecars and the registrar tell each other, through journals.

An entry of EVENTS is the JSON list [sidecar id, event, ...]. An entry of a sidecar's verdict journal is a
list of verdicts. Both are lists that begin with their kind. A ticket is a sidecar's number for one request.

    up        at, node, host
    down      at
    join      at, Call, members               each is [ticket, rank, family, pid]
    attach    at, Attach
    released  tickets                         their last TCP connection has closed
    ended     at, how, detail, used, tickets  their process is gone; `how` is empty if that is no rank's death
    used      space                           a rank of this sidecar has used the space
    expired   ticket                          its timeout has passed: refuse it, and say who is missing
    fact      at, node, kind, detail          "hook", "ipv4", "ipv6" or a roster.FindingKind
    waits     Waits                           replaces this sidecar's earlier list

    grant     space, tickets
    refuse    message, tickets
    call                                      asks for any entry, as a sign of life
    drop      space
    dismiss   message                         a newer sidecar has taken over the node
"""

import json
from typing import Any, Literal, NamedTuple, TypeAlias

EVENTS = "events"
Message: TypeAlias = list[Any]
Function: TypeAlias = Literal["init_process_group", "init_rpc"]


def verdict_journal(sidecar: str) -> str:
    return f"verdicts/{sidecar}"


def encode(messages: list[Any]) -> bytes:
    return json.dumps(messages, separators=(",", ":")).encode()


class Call(NamedTuple):
    """What the ranks of one `join` event have in common."""

    node: str
    launch: str  # the launchers' space, if a captured launcher started the process
    scope: str  # otherwise, the address of a master that the hook had to guess
    port: int
    standing: bool  # a launcher's MASTER_PORT, where no worker is the host
    function: Function
    world: int


class Attach(NamedTuple):
    ticket: int
    node: str
    launch: str
    scope: str
    port: int
    standing: bool
    family: str  # shared by a member and its descendants
    pid: int
    host: bool  # on stock PyTorch, it would run the server
    workers: int  # the world size of a store that waits for workers, or 0
    launchers: int  # for a launcher, how many it needs; otherwise 0
    node_rank: int | None  # of a static launcher


class ReportedWait(NamedTuple):
    key: str
    since: float
    ranks: list[int]
    nodes: list[str]
