"""Reads from a function's bytecode what a frame does not tell: what it calls, and where it can go next."""

from __future__ import annotations

import bisect
import dis
import functools
from types import CodeType

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_DEAD_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_MAX_LINES = 200


class _Same:
    """A key for a cache. Code's own hash is slow, since it covers all the code within."""

    def __init__(self, code: CodeType) -> None:
        self.code = code

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.code is self.code


def callee(code: CodeType, offset: int) -> str:
    """The last name of what is being called, as "wait" for `work.wait()`."""
    return _callees(_Same(code)).get(offset, "")


def flow(code: CodeType, offset: int, line: int) -> tuple[list[int], list[int]]:
    """The loops that hold an instruction, and the later lines that cannot follow it."""
    return _flow(_Same(code), offset, line)


@functools.lru_cache(256)
def _callees(key: _Same) -> dict[int, str]:
    instructions = list(dis.get_instructions(key.code))
    names = {}
    for place, call in enumerate(instructions[:-1]):
        if call.opname.startswith(("CALL", "PRECALL")) and (name := _name_called(instructions, place)):
            # A running frame may point into the cache that follows its instruction.
            names.update(dict.fromkeys(range(call.offset, instructions[place + 1].offset, 2), name))
    return names


def _name_called(instructions: list[dis.Instruction], place: int) -> str:
    """Walks back over what pushed the arguments."""
    arguments = (instructions[place].arg or 0) + instructions[place].opname.endswith("_KW")
    place -= 1 + (instructions[place - 1].opname == "PRECALL")
    while place > 0 and (arguments > 0 or instructions[place].opname in ("PUSH_NULL", "KW_NAMES")):
        arguments -= dis.stack_effect(instructions[place].opcode, instructions[place].arg)
        place -= 1
    name = instructions[place].argval
    return name if isinstance(name, str) else ""


@functools.lru_cache(256)
def _flow(key: _Same, offset: int, line: int) -> tuple[list[int], list[int]]:
    instructions = list(dis.get_instructions(key.code))
    reached = _reached(instructions, offset)
    starts = dict(dis.findlinestarts(key.code))
    current, lines, lines_reached = 0, set(), set()
    for instruction in instructions:
        current = starts.get(instruction.offset) or current
        lines.add(current)
        if instruction.offset in reached:
            lines_reached.add(current)
    unreachable = sorted(later for later in lines - lines_reached if later > line)
    return _loops([one for one in instructions if one.offset in reached], offset), unreachable[:_MAX_LINES]


def _loops(instructions: list[dis.Instruction], offset: int) -> list[int]:
    """A loop is a jump backwards, and is known by where that lands."""
    jumps = sorted((one.argval, one.offset) for one in instructions if one.opcode in _JUMPS)
    spans = [(start, end) for start, end in jumps if start <= min(end, offset)]
    loops: set[int] = set()
    for start, end in reversed(spans):
        # An outer loop may jump back from the head of its last inner one.
        if end >= offset or any(start <= inner <= end for inner in loops):
            loops.add(start)
    return sorted(loops)


def _reached(instructions: list[dis.Instruction], offset: int) -> set[int]:
    """The offsets that can follow one, with no exception raised."""
    offsets = [instruction.offset for instruction in instructions]
    reached: set[int] = set()
    ahead = [offset]
    while ahead:
        for instruction in instructions[max(bisect.bisect(offsets, ahead.pop()) - 1, 0) :]:
            if instruction.offset in reached:
                break
            reached.add(instruction.offset)
            name = instruction.opname
            if instruction.opcode in _JUMPS and not name.startswith("SETUP"):
                ahead.append(instruction.argval)
            if name in _DEAD_ENDS or (name.startswith("JUMP") and "_IF_" not in name):
                break
    return reached
