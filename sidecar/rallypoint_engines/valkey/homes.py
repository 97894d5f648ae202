"""Which shard pod a node turns to first: for its relay, and for whatever is merged on the way to shard 0."""

from zlib import crc32


def home_of(node: str, shards: int, neighbours: int = 1) -> int:
    """Runs of `neighbours` numbered nodes share a home, so that their ranks merge into one range."""
    stem = node.rstrip("0123456789")
    number = int(node[len(stem) :][-9:] or 0)
    return (crc32(stem.encode(errors="surrogateescape")) + number // neighbours) % shards
