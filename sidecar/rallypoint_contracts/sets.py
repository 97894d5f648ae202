"""Writes and reads a roster's sets, so that one whose text is cut stays exact.

Such a set also gets a bitmap: over the ranks, or over the roster's `node_index`, which holds a digest of each
name. The reader knows the job's own names, so it needs no more. A set that is cut and has no bitmap, because
it is beyond the limits here or comes from a 0.1.0 shard, is read as partly unknown.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import blake2b

from rallypoint_contracts import ranges
from rallypoint_contracts.roster import NodeSet, RankSet, Roster

MAX_INDEXED_NODES = 1 << 16
MAX_MAPPED_RANKS = 1 << 18
_DIGEST_BYTES = 8
_FEW_NODES = 64


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES).digest()


def _bitmap(numbers: Collection[int]) -> str:
    bits = bytearray(max(numbers) // 8 + 1)
    for number in numbers:
        bits[number >> 3] |= 1 << (number & 7)
    return b64encode(bits).decode()


def _numbers_of(bitmap: str) -> Iterator[int]:
    for place, byte in enumerate(b64decode(bitmap)):
        if byte:
            yield from (place * 8 + bit for bit in range(8) if byte >> bit & 1)


def order_digest(nodes: Iterable[str]) -> str:
    return _digest("\n".join(nodes)).hex()


def exact_rank_set(ranks: Collection[int], limit: int = ranges.MAX_CHARACTERS) -> RankSet:
    written = ranges.rank_set(ranks, limit)
    if written["truncated"] and 0 <= min(ranks) <= max(ranks) < MAX_MAPPED_RANKS:
        written["bitmap"] = _bitmap(ranks)
    return written


def ranks_in(written: RankSet) -> Iterator[int]:
    """Ascending. Only the lowest, unless `is_whole`."""
    return _numbers_of(written["bitmap"]) if "bitmap" in written else ranges.numbers_in(written["ranges"])


def is_whole(written: RankSet | NodeSet) -> bool:
    return "bitmap" in written or not written.get("truncated")


@lru_cache(maxsize=4)
def _as_ranges(nodes: frozenset[str], limit: int) -> NodeSet:
    """The set of all a job's nodes comes up in roster after roster, and several times in each."""
    return ranges.node_set(nodes, limit)


class NodeIndexer:
    """Writes the node sets of one roster."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}

    def node_set(self, nodes: Collection[str], limit: int = ranges.MAX_CHARACTERS) -> NodeSet:
        known = _as_ranges(frozenset(nodes), limit) if len(nodes) > _FEW_NODES else None
        written, places = known.copy() if known else ranges.node_set(nodes, limit), self._places
        if written["truncated"] and len(places) + sum(n not in places for n in nodes) <= MAX_INDEXED_NODES:
            written["bitmap"] = _bitmap([places.setdefault(node, len(places)) for node in nodes])
        return written

    def index(self) -> str:
        return b64encode(b"".join(map(_digest, self._places))).decode()


@dataclass(frozen=True)
class Membership:
    """Of a job's nodes, those that are in a set, and those of which the set does not say."""

    known: Collection[str] = frozenset()
    unknown: Collection[str] = frozenset()

    def lacks(self, node: str) -> bool:
        return node not in self.known and node not in self.unknown


class NodeReader:
    def __init__(self, roster: Roster | None, nodes: Collection[str]) -> None:
        self._index, self._nodes = roster.get("node_index", "") if roster else "", nodes

    def read(self, written: NodeSet) -> Membership:
        known = set(ranges.node_names(written))
        if "bitmap" in written:
            names = self._names
            return Membership(known.union(names[at] for at in _numbers_of(written["bitmap"]) if at in names))
        if not written["truncated"]:
            return Membership(known)
        return Membership(known, ranges.beyond_the_cut(written, self._nodes))

    @cached_property
    def _names(self) -> dict[int, str]:
        index, by_digest = b64decode(self._index), {_digest(node): node for node in self._nodes}
        digests = (index[start : start + _DIGEST_BYTES] for start in range(0, len(index), _DIGEST_BYTES))
        return {place: by_digest[digest] for place, digest in enumerate(digests) if digest in by_digest}
