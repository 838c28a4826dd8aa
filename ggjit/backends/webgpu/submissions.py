"""Cuts a split's dispatches into submissions that are short, as drivers reset a GPU whose job takes 2 seconds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ggjit.backends import costs
from ggjit.backends.split import Step
from ggjit.graph.dims import Sizes, evaluate
from ggjit.kernels.gpu.ir import I32, Immediate, Instruction, KernelProgram, Memory, Register, walk
from ggjit.kernels.gpu.launch import MAX_GROUPS

MOST_SECONDS = 0.25
"""For one submission, by `slowest_seconds`. That leaves a margin of 8 times for the estimate's error."""

# Guesses at what our kernels reach on a weak integrated GPU. A fast card ends such a submission in about a millisecond,
# which is still far longer than it takes to queue one.
_SLOWEST_FLOPS = 50e9
_SLOWEST_BYTES_PER_SECOND = 5e9

FIRST_GROUP = Memory("sizes", 1, I32, 1)
"""The uniform that tells a part of a dispatch the number of its first workgroup."""


class WorkgroupRange(NamedTuple):
    """A range of the workgroups of one dispatch, which is given by its number."""

    dispatch: int
    first: int
    groups: int


def slowest_seconds(step: Step, sizes: Sizes) -> float:
    flops: int = sum(evaluate(node.flops, sizes) for node in step.nodes)
    moved = sum(costs.moved_bytes(node, sizes) for node in step.nodes if not node.is_view)
    return flops / _SLOWEST_FLOPS + moved / _SLOWEST_BYTES_PER_SECOND


def cut(dispatches: Sequence[tuple[int, float]]) -> list[list[WorkgroupRange]]:
    """The submissions for dispatches that are given as their workgroups and their seconds. There is at least one.

    A dispatch that is too long for one submission is divided by workgroups. Each of its parts starts a submission,
    because `FIRST_GROUP` is set once for each submission.
    """
    submissions: list[list[WorkgroupRange]] = [[]]
    filled = 0.0
    for number, (groups, seconds) in enumerate(dispatches):
        parts = list(_parts(number, groups, seconds))
        for part in parts:
            share = seconds * part.groups / groups
            if submissions[-1] and (len(parts) > 1 or filled + share > MOST_SECONDS):
                submissions.append([])
                filled = 0
            submissions[-1].append(part)
            filled += share
    return submissions


def _parts(number: int, groups: int, seconds: float) -> Iterator[WorkgroupRange]:
    most = groups
    if seconds > MOST_SECONDS:
        most = max(1, int(groups * MOST_SECONDS / seconds))
        most = min(most, MAX_GROUPS)  # a grid of several rows has surplus workgroups, which would repeat work
    return (WorkgroupRange(number, first, min(most, groups - first)) for first in range(0, groups, most))


def in_parts(program: KernelProgram) -> KernelProgram:
    """The same kernel, with its workgroups numbered from `FIRST_GROUP`."""
    numbers = itertools.count(1 + max((x.number for each in walk(program.body) for x in each.results), default=0))
    body = []
    for instruction in program.body:
        if instruction.op == "group":
            own, first = Register(I32, next(numbers)), Register(I32, next(numbers))
            body += [
                replace(instruction, results=(own,)),
                Instruction("load", (Immediate(I32, 0),), (first,), FIRST_GROUP),
            ]
            instruction = Instruction("add", (first, own), instruction.results)
        body.append(instruction)
    return replace(program, body=body)
