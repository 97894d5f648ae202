"""Where things live on a shard. This is a stored format: a running job's shards outlive an upgrade.

    rp/attempt                       hash: the newest generation's number, epoch, place, format and loss
    rp/<generation>/links            hash: each link's last round number and its reply, in MessagePack
    rp/<generation>/receipts/<id>    hash: for a relay's flight, from the rounds in it to their results
    rp/<generation>/fences/<id>      set: the slots of a relay whose connections have ended
    rp/<generation>/mutable          set: prefixes of cached keys that were changed after all (see leases.py)
    rp/<generation>/journal/<name>   list, on shard 0; each entry is also published, after its number
    rp/<generation>/space/<name>/
        keys                         hash: a value, or for a long one BULK_MARK, its length and maybe GROWN
        bulk                         hash: the long values, apart so that no read fetches too much
        grown/<key>                  string: a long value that grew by appending, and is not in `bulk`
        queue/<key>                  list of items
        waiters/<key>                list of tokens, oldest first; one element may hold a relay's crowd
        older/<key>                  sorted set: the head of such a list, once it was too long to search

A key lives on shard crc32(key) mod the number of shards. A token is an address and a serial number, and an
address is the id of a link or a relay, and a slot.

Format 1 has no grown values, and its sidecars check no format. They call a function of a known name, and
load their own only if none has it. So a stand-in takes that name. Its greeting moves all grown values back
to `bulk`, and none grows while such a link is there.
"""

from pathlib import Path
from urllib.parse import quote
from zlib import crc32

FORMAT = 2
ROOT = b"rp/"
GENERATION_KEY = ROOT + b"attempt"
NOTICE_CHANNEL = ROOT + b"notices"
# Whoever subscribes to the notices subscribes to this too, unless it is of format 1.
MUTABLE_CHANNEL = ROOT + b"mutable"
WAKE_CHANNEL = ROOT + b"wake/"
BULK_MARK = b"\xffrp-bulk:"
GROWN = b"+"
MAX_INLINE = 8192
LINK_ID_SIZE = 16
SLOT_SIZE = 6
NO_SLOT = b"0" * SLOT_SIZE  # of a link that has its own connection
ADDRESS_SIZE = LINK_ID_SIZE + SLOT_SIZE
TOKEN_SIZE = ADDRESS_SIZE + 6
# What a shard may answer to a greeting, and then means for good.
OBSOLETE_VERDICTS = (b"lost", b"superseded")


def shard_of(key: bytes, shards: int) -> int:
    return crc32(key) % shards


def generation_prefix(generation: int) -> bytes:
    return b"%b%d/" % (ROOT, generation)


def links_key(generation: int) -> bytes:
    return generation_prefix(generation) + b"links"


def usage_channels(generation: int) -> tuple[bytes, bytes]:
    return generation_prefix(generation) + b"in-use", generation_prefix(generation) + b"waiting"


def space_prefix(generation: int, name: str) -> bytes:
    # Quoting keeps one name from being another's prefix, and from reading as a pattern.
    return generation_prefix(generation) + f"space/{quote(name, safe='')}/".encode()


def journal_key(generation: int, name: str) -> bytes:
    return generation_prefix(generation) + f"journal/{name}".encode()


def _lua_constant(name: str, value: bytes | int) -> str:
    literal = value if isinstance(value, int) else "'" + "".join(f"\\{byte:03d}" for byte in value) + "'"
    return f"local {name} = {literal}"


_SHARED = (
    *("FORMAT", "ROOT", "GENERATION_KEY", "NOTICE_CHANNEL", "MUTABLE_CHANNEL", "WAKE_CHANNEL"),
    *("BULK_MARK", "GROWN", "MAX_INLINE", "LINK_ID_SIZE", "NO_SLOT", "ADDRESS_SIZE", "TOKEN_SIZE"),
)
_SOURCE = "\n".join(
    [
        *(_lua_constant(name, globals()[name]) for name in _SHARED),
        Path(__file__).with_name("store.lua").read_text(),
    ]
)


def _library(name: bytes, function: bytes, caller_format: int) -> bytes:
    constants = _lua_constant("FUNCTION", function), _lua_constant("CALLER_FORMAT", caller_format)
    return "\n".join([f"#!lua name={name.decode()}", *constants, _SOURCE]).encode()


# Named after its text, so that sidecars of two releases can share a shard.
FUNCTION = b"rallypoint_%08x" % crc32(_SOURCE.encode())
LIBRARY = _library(FUNCTION, FUNCTION, FORMAT)
FCALL = (b"FCALL", FUNCTION, b"0")

_FORMAT_1_FUNCTION = b"rallypoint_cb012fee"
# One transaction. The stand-in's library has a name of its own, so loading the original over it fails.
INSTALLATION = (
    (b"FUNCTION", b"DELETE", _FORMAT_1_FUNCTION),
    (b"FUNCTION", b"LOAD", b"REPLACE", _library(b"rallypoint_stand_in", _FORMAT_1_FUNCTION, 1)),
    (b"FUNCTION", b"LOAD", b"REPLACE", LIBRARY),
)
