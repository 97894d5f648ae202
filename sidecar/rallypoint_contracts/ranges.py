"""Sets of ranks and of node names, written as ranges of bounded length."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from rallypoint_contracts.roster import NodeSet, RankSet

MAX_CHARACTERS = 24_000


def runs_of(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Ascending ranges, which leave out their second number."""
    ordered = sorted(numbers)
    start = 0
    for end, number in enumerate(ordered, 1):
        if end == len(ordered) or ordered[end] != number + 1:
            yield ordered[start], number + 1
            start = end


def _text_of(runs: Iterable[tuple[int, int]]) -> str:
    return ",".join(str(start) if stop - start == 1 else f"{start}-{stop - 1}" for start, stop in runs)


def rank_set(ranks: Collection[int], limit: int = MAX_CHARACTERS) -> RankSet:
    return runs_as_rank_set(runs_of(ranks), len(ranks), limit)


def runs_as_rank_set(runs: Iterable[tuple[int, int]], count: int, limit: int = MAX_CHARACTERS) -> RankSet:
    text = _text_of(runs)
    shown = text if len(text) <= limit else text[: limit + 1].rpartition(",")[0]
    return {"count": count, "ranges": shown, "truncated": shown != text}


def _split(node: str) -> tuple[str, int | None]:
    """The number is the longest ending of at most nine digits that has no leading zero."""
    digits = node[len(node.rstrip("0123456789")) :][-9:]
    number = digits.lstrip("0") or digits[-1:]
    return (node[: -len(number)], int(number)) if number else (node, None)


def node_set(nodes: Collection[str], limit: int = MAX_CHARACTERS) -> NodeSet:
    groups: dict[str, list[int]] = defaultdict(list)
    for prefix, number in map(_split, nodes):
        numbers = groups[prefix]
        if number is not None:
            numbers.append(number)
    result: NodeSet = {"count": len(nodes), "names": {}, "truncated": False}
    for prefix in sorted(groups):
        numbers = groups[prefix]
        limit -= len(ascii(prefix)) + len('": "", ')
        part = rank_set(numbers, max(limit, 0))
        if limit >= 0 and (part["ranges"] or not numbers):
            result["names"][prefix] = part["ranges"]
        if limit < 0 or part["truncated"]:
            result["truncated"] = True
            break
        limit -= len(part["ranges"])
    return result


def numbers_in(ranges: str) -> Iterator[int]:
    for run in filter(None, ranges.split(",")):
        first, _, last = run.partition("-")
        yield from range(int(first), int(last or first) + 1)


def node_names(nodes: NodeSet) -> Iterator[str]:
    for prefix, ranges in nodes["names"].items():
        if not ranges:
            yield prefix
        yield from (f"{prefix}{number}" for number in numbers_in(ranges))


def beyond_the_cut(written: NodeSet, nodes: Iterable[str]) -> set[str]:
    """Those of `nodes` that would stand after the last name that a truncated set lists."""
    last = max(written["names"], default="")
    cut = last, max(numbers_in(written["names"].get(last, "")), default=-1)
    places = ((node, *_split(node)) for node in nodes)
    return {node for node, prefix, number in places if (prefix, -1 if number is None else number) > cut}


def _bounds(ranges: str) -> Iterator[tuple[int, int]]:
    for run in filter(None, ranges.split(",")):
        first, _, last = run.partition("-")
        yield int(first), int(last or first)


def count_in(ranges: str) -> int:
    return sum(last - first + 1 for first, last in _bounds(ranges))


def ranges_of(numbers: Iterable[int]) -> str:
    """Never cut."""
    return _text_of(runs_of(numbers))


def union(parts: Iterable[str]) -> str:
    """Takes time by the runs, not by the numbers in them."""
    runs: list[list[int]] = []
    for first, last in sorted(_bounds(",".join(parts))):
        if runs and first <= runs[-1][1] + 1:
            runs[-1][1] = max(runs[-1][1], last)
        else:
            runs.append([first, last])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
