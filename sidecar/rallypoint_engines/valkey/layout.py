"""Where things live on a shard. This is a stored format: a running job's shards outlive an upgrade.

    rp/attempt                       hash: the newest generation's number, epoch, place, format and loss
    rp/<generation>/links            hash: each link's last round number and its reply, in MessagePack
    rp/<generation>/journal/<name>   list, on shard 0; each entry is also published, after its number
    rp/<generation>/space/<name>/
        keys                         hash: a value, or for a long one BULK_MARK and its length
        bulk                         hash: the long values, apart so that no read fetches too much
        queue/<key>                  list of items
        waiters/<key>                list of tokens, oldest first; a token is a link's id and a serial number

A key lives on shard crc32(key) mod the number of shards.
"""

from pathlib import Path
from urllib.parse import quote
from zlib import crc32

FORMAT = 1
ROOT = b"rp/"
GENERATION_KEY = ROOT + b"attempt"
NOTICE_CHANNEL = ROOT + b"notices"
WAKE_CHANNEL = ROOT + b"wake/"
BULK_MARK = b"\xffrp-bulk:"
MAX_INLINE = 8192
LINK_ID_SIZE = 16
TOKEN_SIZE = LINK_ID_SIZE + 12


def shard_of(key: bytes, shards: int) -> int:
    return crc32(key) % shards


def generation_prefix(generation: int) -> bytes:
    return b"%b%d/" % (ROOT, generation)


def links_key(generation: int) -> bytes:
    return generation_prefix(generation) + b"links"


def space_prefix(generation: int, name: str) -> bytes:
    # Quoting keeps one name from being another's prefix, and from reading as a pattern.
    return generation_prefix(generation) + f"space/{quote(name, safe='')}/".encode()


def journal_key(generation: int, name: str) -> bytes:
    return generation_prefix(generation) + f"journal/{name}".encode()


def _lua_constant(name: str, value: bytes | int) -> str:
    literal = value if isinstance(value, int) else "'" + "".join(f"\\{byte:03d}" for byte in value) + "'"
    return f"local {name} = {literal}"


_SHARED = (
    *("FORMAT", "ROOT", "GENERATION_KEY", "NOTICE_CHANNEL", "WAKE_CHANNEL"),
    *("BULK_MARK", "MAX_INLINE", "LINK_ID_SIZE", "TOKEN_SIZE"),
)
_SOURCE = "\n".join(
    [
        *(_lua_constant(name, globals()[name]) for name in _SHARED),
        Path(__file__).with_name("store.lua").read_text(),
    ]
)
# Named after its text, so that sidecars of two releases can share a shard.
FUNCTION = b"rallypoint_%08x" % crc32(_SOURCE.encode())
LIBRARY = f"#!lua name={FUNCTION.decode()}\n{_lua_constant('FUNCTION', FUNCTION)}\n{_SOURCE}".encode()
FCALL = (b"FCALL", FUNCTION, b"0")
