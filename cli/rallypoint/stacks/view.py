"""Stacks as `rallypoint stacks` prints them. Names are the program's own, so each goes through `plain`."""

from collections.abc import Iterator, Mapping
from typing import NotRequired, TypedDict

from rallypoint_contracts.stacks import NODES_KEPT, JobStacks, StackGroup
from rallypoint_contracts.status import Whereabouts
from rallypoint_operator.diagnosis.text import plain

_LONGEST_NAME = 1000


class ShownFrame(TypedDict):
    file: str
    line: int
    function: str


class ShownGroup(TypedDict):
    ranks: str
    rankCount: int
    pods: list[Whereabouts]
    """The first few."""
    silence: NotRequired[str]
    frames: list[ShownFrame]


class ShownStacks(TypedDict):
    name: NotRequired[str]
    world: int
    groups: list[ShownGroup]
    unheard: str
    leftOut: str


def document(stacks: JobStacks) -> ShownStacks:
    groups = [_group(group) for group in stacks.groups]
    return {"world": stacks.world, "groups": groups, "unheard": stacks.unheard, "leftOut": stacks.left_out}


def _group(group: StackGroup) -> ShownGroup:
    written: ShownGroup = {
        "ranks": group.ranks,
        "rankCount": group.count,
        "pods": [{"pod": node} for node in group.nodes],
        "frames": [{"file": file, "line": line, "function": name} for file, line, name in group.frames],
    }
    if group.silence:
        written["silence"] = group.silence
    return written


def shown(stacks: ShownStacks, name: str, pods: Mapping[str, tuple[str, str | None]]) -> ShownStacks:
    """With Kubernetes' names. `pods` has each pod and its node, by the name that its sidecar goes by."""

    def placed(place: Whereabouts) -> Whereabouts:
        pod, node = pods.get(place["pod"], (place["pod"], None))
        return {"pod": pod, "node": node} if node else {"pod": pod}

    groups: list[ShownGroup] = [{**one, "pods": list(map(placed, one["pods"]))} for one in stacks["groups"]]
    return {"name": name, **stacks, "groups": groups}


def as_text(stacks: ShownStacks) -> str:
    return "\n\n".join(_paragraphs(stacks))


def _paragraphs(stacks: ShownStacks) -> Iterator[str]:
    if name := stacks.get("name"):
        yield f"{plain(name)}: a world of {stacks['world']}"
    if unheard := stacks["unheard"]:
        yield (
            f"{_ranks(unheard)}: silent. No sidecar answered for them: they have ended, are cut off, "
            "or run without the watcher."
        )
    for group in stacks["groups"]:
        yield "\n".join([_heading(group), *map(_frame, group["frames"])])
    if left_out := stacks["leftOut"]:
        yield f"{_ranks(left_out)}: left out, since there are too many different stacks."


def _heading(group: ShownGroup) -> str:
    places = [" on ".join(plain(str(name)) for name in place.values()) for place in group["pods"]]
    count = group["rankCount"]
    where = f"pod {places[0]}" if count == 1 and places else f"{count} ranks, in {', '.join(places)}"
    more = ", ..." if len(places) == NODES_KEPT < count else ""
    silence = f" silent, {plain(group['silence'])}" if "silence" in group else ""
    return f"{_ranks(group['ranks'])} ({where}{more}):{silence}"


def _frame(frame: ShownFrame) -> str:
    return f"    {plain(frame['file'], _LONGEST_NAME)}:{frame['line']} in {plain(frame['function'])}"


def _ranks(ranges: str) -> str:
    return f"rank {ranges}" if ranges.isdigit() else f"ranks {plain(ranges, len(ranges) + 1)}"
