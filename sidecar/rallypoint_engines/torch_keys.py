"""What we know about the keys that PyTorch itself uses. A launcher may put any prefix before them."""

import re

CLIENT_COUNTER = b"init/"
NCCL_DUMP_SIGNAL = b"/exception_dump"

_GROUP = rb"(?:\d+|[0-9a-f]{40})"  # its serial number, or a hash of its ranks
_WRITE_ONCE = rb"""
      %b//(?: (?:cpu|cuda)//\d+/\d+                          # a Gloo address
            | cuda//\d+ )                                    # the id of a group's nth NCCL communicator
    | default_pg/\d+/\d+/(?:rank_)?\d+                       # a Gloo address or host name, in PyTorch 1.13
    | rpc_prefix_\d+/(?:(?:\d+|names)/\d+|addrs/[^/]+)       # RPC's Gloo addresses, names and addresses
    | (?:CUDA|NVSHMEM|XPU)SymmetricMemory/\d+/\d+            # a rank's part in the nth exchange
""" % (_GROUP,)

# Keys that PyTorch writes once in a key space. Only these are ever cached.
is_write_once = re.compile(rb"/(?:%b)\Z" % _WRITE_ONCE, re.VERBOSE).search
# Also the ids of NCCL's roots, which each further communicator of a group writes again.
is_never_deleted = re.compile(
    rb"/(?:%b|%b//cuda//UniqueNCCLID:\d+)\Z" % (_WRITE_ONCE, _GROUP), re.VERBOSE
).search

# Keys that NCCL's threads check for as long as a job trains, and that appear when a rank fails: the dump
# signal, and under TORCH_NCCL_PROPAGATE_ERROR one for each group. A split group's follows its name.
is_polled = re.compile(
    rb"\A%b\Z|//cuda//remote_error:[^/]*\Z|/([^/]+)//remote_error:\1\Z" % NCCL_DUMP_SIGNAL
).search

# One quick test that most keys fail. It covers all the above, and all that sidecars of format 1 cache.
resembles_pytorchs = re.compile(
    rb"""
    /(?: /(?: (?:cpu|cuda)//\d+/\d+\Z | cuda//(?:UniqueNCCLID:|\d+:)?\d+\Z | remote_error: )
       | default_pg/(?:\d+/)+(?:rank_)?\d+\Z
       | rpc_prefix_\d+/(?:(?:\d+|names)/\d+\Z|addrs/)
       | CUDASymmetricMemory/ | NVSHMEMSymmetricMemory/ | XPUSymmetricMemory/
       | exception_dump\Z )
    """,
    re.VERBOSE,
).search


def successors(key: bytes, count: int) -> list[bytes]:
    """The keys of the next ranks, which a rank that reads `key` is about to read too."""
    stem = key.rstrip(b"0123456789")
    digits = key[len(stem) :]
    if not 0 < len(digits) < 10:
        return []
    first = int(digits) + 1
    return [b"%b%d" % (stem, rank) for rank in range(first, first + count)]
