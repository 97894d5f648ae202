"""What we know about the keys that PyTorch itself uses."""

import re

CLIENT_COUNTER = b"init/"
# Every NCCL rank checks this key once a second. It appears when some rank fails.
NCCL_DUMP_SIGNAL = b"/exception_dump"

# Keys that PyTorch writes once in a key space. Only these are ever cached.
_WRITE_ONCE = re.compile(
    rb"""
      //(?: (?:cpu|cuda)//\d+/\d+                   # a Gloo address
          | cuda//(?:UniqueNCCLID:|\d+:)?\d+        # an NCCL id: of a group, a root or a pair
        )\Z
    | /default_pg/(?:\d+/)+(?:rank_)?\d+\Z          # a Gloo address or host name, in PyTorch 1.13
    | /rpc_prefix_\d+/(?:(?:\d+|names)/\d+\Z|addrs/) # RPC's Gloo addresses, worker names and addresses
    """,
    re.VERBOSE,
)
is_write_once = _WRITE_ONCE.search


def successors(key: bytes, count: int) -> list[bytes]:
    """The keys of the next ranks, which a rank that reads `key` is about to read too."""
    stem = key.rstrip(b"0123456789")
    digits = key[len(stem) :]
    if not 0 < len(digits) < 10:
        return []
    first = int(digits) + 1
    return [b"%b%d" % (stem, rank) for rank in range(first, first + count)]
