"""How many file descriptors the leader of an RPC group needs, and what to say when it may not have them.

The counts are TensorPipe's for CPU tensors. CUDA channels add to them.
"""

from __future__ import annotations

import os
import resource
from typing import NamedTuple, Sequence

# Some runtimes allow a billion, and programs that close every possible descriptor then take minutes.
_HIGHEST_USEFUL_LIMIT = 1 << 20

_DEFAULT_TRANSPORTS = ("shm", "uv")
_DEFAULT_CHANNELS = ("cma", "mpt_uv", "basic")
_SAME_HOST_ONLY = ("shm", "cma")

_PIPES_PER_PEER = 2
_CONNECTIONS_PER_PIPE = 2
_CONNECTIONS_PER_CHANNEL = {"cma": 2, "mpt_uv": 1, "basic": 1}
_PER_SHM_CONNECTION = 7
_MPT_LANES = 16
_GLOO_PER_PEER = 1
_PER_MPT_LANE_LISTENER = 7
_PER_AGENT = 30


class Wiring(NamedTuple):
    """Transports and channels, best first. None is PyTorch's own choice."""

    transports: Sequence[str] | None
    channels: Sequence[str] | None


class Peers(NamedTuple):
    on_this_host: int
    elsewhere: int


_LEANEST = Wiring(["uv"], ["basic"])


def soft_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_soft_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _HIGHEST_USEFUL_LIMIT if hard == resource.RLIM_INFINITY else min(hard, _HIGHEST_USEFUL_LIMIT)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def count_open() -> int:
    return len(os.listdir("/dev/fd"))


def needed(wiring: Wiring, peers: Peers) -> int:
    """By the leader, beyond what it had open before."""
    transports, channels = wiring.transports or _DEFAULT_TRANSPORTS, wiring.channels or _DEFAULT_CHANNELS
    listeners = _MPT_LANES * _PER_MPT_LANE_LISTENER if "mpt_uv" in channels else 0
    nearby = _per_peer(transports, channels)
    distant = _per_peer((), [name for name in channels if name not in _SAME_HOST_ONLY])
    return _PER_AGENT + listeners + peers.on_this_host * nearby + peers.elsewhere * distant


def _per_peer(transports: Sequence[str], channels: Sequence[str]) -> int:
    channel = next((name for name in channels if name in _CONNECTIONS_PER_CHANNEL), "basic")
    connections = _CONNECTIONS_PER_PIPE + _CONNECTIONS_PER_CHANNEL[channel]
    per_connection = _PER_SHM_CONNECTION if transports and transports[0] == "shm" else 1
    lanes = _MPT_LANES if channel == "mpt_uv" else 0
    return _PIPES_PER_PEER * (connections * per_connection + lanes) + _GLOO_PER_PEER


def shortage(who: str, wiring: Wiring, peers: Peers, already_open: int, limit: int) -> str | None:
    """The warning to give, if `limit` is too low."""
    need, least = already_open + needed(wiring, peers), already_open + needed(_LEANEST, peers)
    if need <= limit:
        return None
    text = (
        f"{who} needs about {need} file descriptors for {sum(peers) + 1} ranks, but its hard limit is "
        f"{limit}, so expect 'too many open files'. Raise the limit (ulimit -Hn)"
    )
    if least == need:
        return f"{text}: no spec.rpc setting needs fewer."
    setting = "spec.rpc to {transports: [uv], channels: [basic]}"
    if least > limit:
        return f"{text}: even setting {setting} needs about {least}."
    return f"{text}, or set {setting}, which needs about {least}, and choose neither in the program."
