"""Binds the windows of a launch that overlap in memory as one range.

WebGPU forbids a bind group in which two writable ranges overlap. Every range here is writable, because one dispatch
may not use a buffer as both writable and read-only, and a plan's tensors share buffers. Windows overlap when a kernel
works in place, or reads two views of one tensor.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ggjit.kernels.gpu.ir import I32, U32, Immediate, Instruction, KernelProgram, Memory, Register, walk

_INDEX_BYTES = {"store8": 1, "store16": 2}  # the index of any other access counts words


class Extent(NamedTuple):
    """Where a window lies, in bytes."""

    buffer: Hashable
    start: int
    size: int


class WindowPlace(NamedTuple):
    """A window lies `offset` bytes into a range of `size` bytes, which starts where the window `first` does."""

    first: int
    offset: int
    size: int


def placements(extents: Sequence[Extent]) -> tuple[WindowPlace, ...]:
    """For each window, its place in the smallest ranges that do not overlap."""
    found: dict[int, WindowPlace] = {}
    for buffer in {extent.buffer for extent in extents}:
        starts = sorted((extent.start, number) for number, extent in enumerate(extents) if extent.buffer == buffer)
        ranges: list[list[int]] = []
        ends: list[int] = []
        for start, number in starts:
            if not ends or start >= ends[-1]:
                ranges.append([])
                ends.append(start)
            ranges[-1].append(number)
            ends[-1] = max(ends[-1], start + extents[number].size)
        for numbers, end in zip(ranges, ends, strict=True):
            origin = extents[numbers[0]].start
            found |= {
                number: WindowPlace(numbers[0], extents[number].start - origin, end - origin) for number in numbers
            }
    return tuple(found[number] for number in range(len(extents)))


def relocated(program: KernelProgram, places: Sequence[WindowPlace]) -> KernelProgram:
    """The same kernel, reaching each window through the range that holds it."""
    ranges = {place.first: Memory("global", place.first, U32, place.size // 4) for place in places}
    numbers = itertools.count(1 + max((x.number for each in walk(program.body) for x in each.results), default=0))

    def moved(body: Sequence[Instruction]) -> list[Instruction]:
        instructions = []
        for instruction in body:
            memory, operands = instruction.detail, instruction.operands
            if isinstance(memory, Memory) and memory.space == "global":
                place = places[memory.number]
                if shift := place.offset // _INDEX_BYTES.get(instruction.op, 4):
                    index = Register(I32, next(numbers))
                    instructions.append(Instruction("add", (operands[0], Immediate(I32, shift)), (index,)))
                    operands = index, *operands[1:]
                instruction = replace(instruction, operands=operands, detail=ranges[place.first])
            instructions.append(replace(instruction, body=moved(instruction.body)))
        return instructions

    return replace(program, body=moved(program.body))
