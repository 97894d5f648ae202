"""Where things live on a shard. This is a stored format: a running job's shards outlive an upgrade.

    rp/attempt                    hash: the newest attempt's number, epoch and place, and whether it is lost
    rp/<attempt>/links            hash: each link's last batch number and that batch's reply, in MessagePack
    rp/<attempt>/journal/<name>   list, on shard 0; each entry is also published there, after its number
    rp/<attempt>/space/<name>/
        keys                      hash: a value, or for a long one BULK_MARK and its length
        bulk                      hash: the long values, apart so that no read fetches more than it can hold
        queue/<key>               list of items
        waiters/<key>             list of tickets, oldest first; a ticket is a link's id and a serial number

A key lives on shard crc32(key) mod the number of shards.
"""

from pathlib import Path
from urllib.parse import quote
from zlib import crc32

FORMAT = 1
ROOT = b"rp/"
ATTEMPT_KEY = ROOT + b"attempt"
NOTICE_CHANNEL = ROOT + b"notices"
WAKE_CHANNEL = ROOT + b"wake/"
BULK_MARK = b"\xffrp-bulk:"
MAX_INLINE = 8192
LINK_ID_SIZE = 16
TICKET_SIZE = LINK_ID_SIZE + 12


def shard_of(key: bytes, shards: int) -> int:
    return crc32(key) % shards


def attempt_prefix(attempt: int) -> bytes:
    return b"%b%d/" % (ROOT, attempt)


def links_key(attempt: int) -> bytes:
    return attempt_prefix(attempt) + b"links"


def space_prefix(attempt: int, name: str) -> bytes:
    # Quoting keeps one name from being another's prefix, and from reading as a pattern.
    return attempt_prefix(attempt) + f"space/{quote(name, safe='')}/".encode()


def journal_key(attempt: int, name: str) -> bytes:
    return attempt_prefix(attempt) + f"journal/{name}".encode()


def _lua_constant(name: str, value: bytes | int) -> str:
    literal = value if isinstance(value, int) else "'" + "".join(f"\\{byte:03d}" for byte in value) + "'"
    return f"local {name} = {literal}"


_SHARED = (
    *("FORMAT", "ROOT", "ATTEMPT_KEY", "NOTICE_CHANNEL", "WAKE_CHANNEL"),
    *("BULK_MARK", "MAX_INLINE", "LINK_ID_SIZE", "TICKET_SIZE"),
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
